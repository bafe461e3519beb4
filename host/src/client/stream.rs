//! The values that a flow sends to its caller.

use std::fmt;
use std::future::poll_fn;
use std::marker::PhantomData;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Instant;

use bytemuck::Pod;

use super::connection::Connection;
use super::request::{Request, TrySubmitError};
use super::ticket::Ticket;
use crate::endpoint::StreamRing;
use crate::memory::Memory;
use crate::{Error, Result};

/// The memory for a stream of `T`, before its request is made.
pub struct TypedRing<T>(StreamRing, PhantomData<fn() -> T>);

impl<T> TypedRing<T> {
    pub(super) fn new(connection: &Connection) -> Result<Self> {
        let device = &connection.live_service()?.device;
        Ok(Self(StreamRing::new(device, size_of::<T>(), connection.allocation_timeout())?, PhantomData))
    }
}

impl<T> AsRef<Memory> for TypedRing<T> {
    fn as_ref(&self) -> &Memory {
        self.0.memory()
    }
}

enum StreamStage<R> {
    /// The request has found no room. A task has been trying to send it since this time.
    Unsent(Request<R>, Option<Instant>),
    Open(Ticket<R>),
    Ended(Result<R>),
}

/// The values that a flow sends through its `Sender<T>`, and then its reply `R`.
///
/// It ends after the flow's last value, or with one error. The flow runs up to 64 values ahead, and dropping the stream cancels it.
/// The client's timeout applies to each value. If all the service's places for flows are taken, the request is sent by the first
/// read.
///
/// ```
#[doc = start_counter!()]
/// let values: Vec<u64> = counter.count_to(3)?.collect::<dwell::Result<_>>()?;
/// assert_eq!(values, [1, 2, 3]);
/// # Ok::<_, dwell::Error>(())
/// ```
#[must_use = "dropping it cancels the flow"]
pub struct Stream<T, R = ()> {
    /// It is `None` while it changes, and once it has been cancelled.
    stage: Option<StreamStage<R>>,
    ring: Arc<StreamRing>,
    item: PhantomData<fn() -> T>,
}

impl<T: Pod, R> Stream<T, R> {
    pub(super) fn new(request: Request<R>, ring: TypedRing<T>) -> Result<Self> {
        let stage = match request.try_submit() {
            Ok(ticket) => StreamStage::Open(ticket),
            Err(TrySubmitError::Full(request)) => StreamStage::Unsent(request, None),
            Err(TrySubmitError::Failed(error)) => return Err(error),
        };
        Ok(Self { stage: Some(stage), ring: Arc::new(ring.0), item: PhantomData })
    }

    /// Waits for the flow's end, and gives its reply. Values that have not been read are dropped.
    ///
    /// # Errors
    ///
    /// The error that ended the stream, which is one of [`Request::submit`] or [`Ticket::wait`].
    pub fn finish(mut self) -> Result<R> {
        self.by_ref().for_each(drop);
        self.into_reply()
    }

    /// Cancels the flow, and waits until it and its children have ended, which a drop does not.
    ///
    /// # Errors
    ///
    /// [`Error::Timeout`] if that takes longer than the client's timeout, or an error that ends the flow meanwhile.
    pub fn cancel(mut self) -> Result<()> {
        self.begin_cancelling().map_or(Ok(()), |ticket| unless_cancelled(ticket.wait()))
    }

    /// The same values for async code, under any executor. They need no thread of their own.
    pub fn into_async(self) -> AsyncStream<T, R> {
        AsyncStream(self)
    }

    fn into_reply(mut self) -> Result<R> {
        match self.stage.take() {
            Some(StreamStage::Ended(reply)) => reply,
            _ => unreachable!("the stream has been read to its end"),
        }
    }

    /// Ends the stream, and gives its last item, which is an error if it has one.
    fn end(&mut self, reply: Result<R>) -> Option<Result<T>> {
        let error = reply.as_ref().err().cloned();
        self.stage = Some(StreamStage::Ended(reply));
        error.map(Err)
    }

    /// Makes an item of what a read of the open stream has found.
    fn conclude(&mut self, has_value: Result<bool>, value: T) -> Option<Result<T>> {
        let Some(StreamStage::Open(ticket)) = &self.stage else { return None };
        match has_value {
            Ok(true) => Some(Ok(value)),
            Ok(false) => self.end(ticket.outcome()),
            Err(error) => self.end(Err(error)),
        }
    }

    fn poll_item(&mut self, context: &mut Context<'_>) -> Poll<Option<Result<T>>> {
        if let Some(StreamStage::Unsent(request, since)) = self.stage.take_if(|stage| stage.is_unsent()) {
            let since = since.unwrap_or_else(Instant::now);
            match request.try_submit_since(since) {
                Ok(ticket) => self.stage = Some(StreamStage::Open(ticket)),
                Err(TrySubmitError::Failed(error)) => return Poll::Ready(self.end(Err(error))),
                Err(TrySubmitError::Full(request)) => {
                    self.stage = Some(StreamStage::Unsent(request, Some(since)));
                    context.waker().wake_by_ref();
                    return Poll::Pending;
                }
            }
        }
        let Some(StreamStage::Open(ticket)) = &self.stage else { return Poll::Ready(None) };
        let mut value = T::zeroed();
        let mut poll = || {
            // The end is checked first, so that a value which came before it still counts.
            let may_go_on = ticket.connection.live_service()?.check_for_caller();
            if let Some(has_value) = ticket.try_take_item(&self.ring, bytemuck::bytes_of_mut(&mut value))? {
                return Poll::Ready(ticket.forget_task().map(|()| has_value));
            }
            may_go_on.map_err(|error| ticket.explain(error))?;
            ticket.wake_later(context, Some(self.ring.clone()))?;
            Poll::<Result<bool, Error>>::Pending
        };
        let has_value = ready!(poll());
        Poll::Ready(self.conclude(has_value, value))
    }
}

impl<R> StreamStage<R> {
    fn is_unsent(&self) -> bool {
        matches!(self, Self::Unsent(..))
    }
}

impl<T: Pod, R> Iterator for Stream<T, R> {
    type Item = Result<T>;

    fn next(&mut self) -> Option<Result<T>> {
        if let Some(StreamStage::Unsent(request, _)) = self.stage.take_if(|stage| stage.is_unsent()) {
            match request.submit() {
                Ok(ticket) => self.stage = Some(StreamStage::Open(ticket)),
                Err(error) => return self.end(Err(error)),
            }
        }
        let Some(StreamStage::Open(ticket)) = &self.stage else { return None };
        let mut value = T::zeroed();
        let has_value = ticket.await_item(&self.ring, bytemuck::bytes_of_mut(&mut value), ticket.connection.timeout());
        let has_value = has_value.map_err(|error| ticket.explain(error));
        self.conclude(has_value, value)
    }
}

impl<T, R> Stream<T, R> {
    /// Gives the ticket of the flow, if there was one to cancel. A cancelled flow needs no room in the ring to end.
    fn begin_cancelling(&mut self) -> Option<Ticket<R>> {
        let Some(StreamStage::Open(ticket)) = self.stage.take() else { return None };
        ticket.cancel();
        // The wait for the end gets a whole timeout. This fails only in a forked child, where that wait does too.
        let _ = ticket.forget_task();
        Some(ticket)
    }
}

fn unless_cancelled<R>(reply: Result<R>) -> Result<()> {
    match reply {
        Ok(_) | Err(Error::Cancelled { .. }) => Ok(()),
        Err(error) => Err(error),
    }
}

impl<T, R> Drop for Stream<T, R> {
    fn drop(&mut self) {
        self.begin_cancelling();
    }
}

impl<T, R> fmt::Debug for Stream<T, R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Stream").finish_non_exhaustive()
    }
}

/// A [`Stream`] for async code. It implements the `Stream` trait of `futures`.
///
/// ```
#[doc = start_counter!()]
/// # use service::Counter;
/// async fn total(counter: &dwell::Client<Counter>) -> dwell::Result<u64> {
///     let mut values = counter.count_to(3)?.into_async();
///     let mut total = 0;
///     while let Some(value) = values.next().await {
///         total += value?;
///     }
///     Ok(total)
/// }
/// # Ok::<_, dwell::Error>(())
/// ```
#[derive(Debug)]
#[must_use = "dropping it cancels the flow"]
pub struct AsyncStream<T, R = ()>(Stream<T, R>);

impl<T, R> Unpin for AsyncStream<T, R> {}

impl<T: Pod, R> AsyncStream<T, R> {
    /// The next value, as the iterator gives it. Dropping the future loses none.
    pub async fn next(&mut self) -> Option<Result<T>> {
        poll_fn(|context| self.0.poll_item(context)).await
    }

    /// As [`Stream::finish`].
    ///
    /// # Errors
    ///
    /// The error that ended the stream.
    pub async fn finish(mut self) -> Result<R> {
        while self.next().await.is_some() {}
        self.0.into_reply()
    }

    /// As [`Stream::cancel`].
    ///
    /// # Errors
    ///
    /// As for that.
    pub async fn cancel(mut self) -> Result<()> {
        let Some(ticket) = self.0.begin_cancelling() else { return Ok(()) };
        unless_cancelled(ticket.await)
    }
}

impl<T: Pod, R> futures_core::Stream for AsyncStream<T, R> {
    type Item = Result<T>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Result<T>>> {
        self.0.poll_item(context)
    }
}
