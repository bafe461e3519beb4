//! Requests that have not been sent yet.

use std::fmt;
use std::mem::MaybeUninit;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use bytemuck::Pod;
use dwell_shared::fallible::{Failure, Fallible};
use dwell_shared::manifest::{Kind, Method};
use dwell_shared::transport::Route;
use smallvec::SmallVec;

use super::connection::Connection;
use super::ticket::Ticket;
use crate::endpoint::{CallArguments, Decode, PackedRequest, PackingSpace, RequestId};
use crate::memory::Memory;
use crate::{Buffer, Error, Result};

/// Reads a handler's own `Result`.
#[inline]
pub fn open<T: Pod, E: Failure>(reply: Fallible<T, E>) -> Result<Result<T, E>> {
    reply.open().ok_or_else(|| Error::InvalidReply { ty: std::any::type_name::<E>() })
}

/// A request that is ready to send. It has its buffers on loan already.
///
/// A client's [`request`](crate::Handle::request) makes one. A client's requests run in the order in
/// which they are submitted.
#[must_use = "nothing happens until it is submitted"]
pub struct Request<R> {
    connection: Arc<Connection>,
    /// A fault in the arguments is reported at submission.
    packed: Result<PackedRequest>,
    decode: Decode<R>,
}

/// Why [`Request::try_submit`] sent nothing.
#[derive(thiserror::Error)]
#[non_exhaustive]
pub enum TrySubmitError<R> {
    /// The ring has no room until some replies have come. Here is the request, unchanged.
    #[error("the ring is full")]
    Full(Request<R>),
    /// It cannot be sent at all.
    #[error(transparent)]
    Failed(Error),
}

impl<R: Pod> Request<R> {
    #[inline(always)]
    pub(super) fn for_value(connection: &Arc<Connection>, route: Route, arguments: CallArguments<'_>) -> Self {
        Self::new(connection, route, arguments, |reply| Ok(reply.value()))
    }
}

impl<T: Pod, E: Failure> Request<Result<T, E>> {
    #[inline(always)]
    pub(super) fn for_result(connection: &Arc<Connection>, route: Route, arguments: CallArguments<'_>) -> Self {
        Self::new(connection, route, arguments, |reply| open(reply.value()))
    }
}

impl<T: Pod> Request<Buffer<T>> {
    pub(super) fn for_buffer(connection: &Arc<Connection>, route: Route, arguments: CallArguments<'_>) -> Self {
        Self::new(connection, route, arguments, |reply| reply.take_buffer().map(Buffer::new))
    }
}

impl Request<Memory> {
    pub(crate) fn for_memory(connection: &Arc<Connection>, route: Route, arguments: CallArguments<'_>) -> Self {
        Self::new(connection, route, arguments, |reply| reply.take_buffer())
    }
}

impl Request<SmallVec<[u8; 128]>> {
    pub(super) fn for_bytes(connection: &Arc<Connection>, route: Route, arguments: CallArguments<'_>) -> Self {
        Self::new(connection, route, arguments, |reply| Ok(SmallVec::from_slice(reply.bytes())))
    }
}

impl<R> Request<R> {
    #[inline(always)]
    pub(crate) fn new(
        connection: &Arc<Connection>,
        route: Route,
        arguments: CallArguments<'_>,
        decode: Decode<R>,
    ) -> Self {
        let mut space: PackingSpace = [MaybeUninit::uninit(); _];
        // An attached process's memory goes with it, and the service's own is out of its reach.
        let bytes = match connection.service.is_attached() && hands_over_buffer(route.1) {
            true => Err(Error::NotOwner { what: "call a method that takes or returns a `Kept`" }),
            false => connection.service.endpoint.pack(connection.client, route.1, arguments, &mut space),
        };
        let packed = bytes.map(|bytes| PackedRequest::new(route, bytes, arguments));
        Self { connection: connection.clone(), packed, decode }
    }

    /// Has it fail with [`Error::Expired`], and never run, unless it starts within this time from now.
    ///
    /// The device reads the host's clock for such a request, which takes about 2 µs. If nobody waits for the
    /// reply, that clock lags by up to half a lease, or 10 ms.
    ///
    /// ```
    #[doc = start_counter!()]
    /// # use std::time::Duration;
    /// counter.pause()?;
    /// let request = counter.request().add(1).expire_after(Duration::from_millis(5));
    /// let error = request.submit().and_then(|ticket| ticket.wait()).unwrap_err();
    /// assert!(error.never_ran());
    /// # Ok::<_, dwell::Error>(())
    /// ```
    pub fn expire_after(mut self, time: Duration) -> Self {
        if let Ok(packed) = &mut self.packed {
            packed.expiry = Some(self.connection.service.endpoint.clock_after(time));
        }
        self
    }

    /// Sends it. If the ring is full this waits for room.
    ///
    /// ```
    #[doc = start_counter!()]
    /// let first = counter.request().add(1).submit()?;
    /// let second = counter.request().add(2).submit()?;
    /// assert_eq!((second.wait()?, first.wait()?), (3, 1));
    /// # Ok::<_, dwell::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// The request was not sent:
    ///
    /// - [`Error::TooLarge`], [`Error::BufferBusy`] or [`Error::WrongDevice`], for its arguments.
    /// - [`Error::Timeout`] if it found no room within the client's timeout, or [`Error::Expired`].
    /// - The error that ended the service.
    #[inline(always)]
    pub fn submit(self) -> Result<Ticket<R>> {
        if let Some((id, method)) = self.try_join() {
            return Ok(Ticket::new(self.connection, id, method, self.decode));
        }
        let timeout = self.connection.timeout();
        self.submit_within(timeout)
    }

    /// Adds a lane request to the batch that is gathering, if there is one for it.
    #[inline(always)]
    fn try_join(&self) -> Option<(RequestId, &'static Method)> {
        let packed = self.packed.as_ref().ok().filter(|packed| packed.can_gather())?;
        let Route(number, method) = packed.route;
        Some((self.connection.channel().ok()?.try_join(number, &packed.bytes)?, method))
    }

    /// As `submit`, with another timeout than the client's.
    pub(crate) fn submit_within(self, timeout: Duration) -> Result<Ticket<R>> {
        let Self { connection, packed, decode } = self;
        let mut packed = packed?;
        let method = packed.route.1;
        let id =
            connection.send(method, timeout, |channel| channel.submit(&mut packed, connection.allocation_timeout()))?;
        Ok(Ticket::new(connection, id, method, decode))
    }

    /// Sends it, or hands it back if the ring is full.
    ///
    /// ```
    #[doc = start_counter!()]
    /// # use dwell::TrySubmitError;
    /// counter.pause()?;
    /// let mut tickets = Vec::new();
    /// let unsent = loop {
    ///     match counter.request().add(1).try_submit() {
    ///         Ok(ticket) => tickets.push(ticket),
    ///         Err(TrySubmitError::Full(request)) => break request,
    ///         Err(error) => panic!("{error}"),
    ///     }
    /// };
    /// counter.resume()?;
    /// assert_eq!(unsent.submit()?.wait()?, tickets.len() as u64 + 1);
    /// # Ok::<_, dwell::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// [`TrySubmitError::Full`], or [`TrySubmitError::Failed`] with an error as for [`submit`](Self::submit).
    pub fn try_submit(mut self) -> Result<Ticket<R>, TrySubmitError<R>> {
        let packed = self.packed.as_mut().map_err(|error| TrySubmitError::Failed(error.clone()))?;
        let timeout = self.connection.allocation_timeout();
        let submitted = self.connection.try_send(|channel| channel.submit(packed, timeout));
        match submitted.map_err(|error| TrySubmitError::Failed(error.with_never_ran(true)))? {
            Some(id) => Ok(Ticket::new(self.connection, id, packed.route.1, self.decode)),
            None => Err(TrySubmitError::Full(self)),
        }
    }

    /// Sends it and awaits the reply, under any executor. If the ring is full it yields to other tasks.
    ///
    /// ```
    #[doc = start_counter!()]
    /// # use service::Counter;
    /// async fn add_twice(counter: &dwell::Client<Counter>) -> dwell::Result<u64> {
    ///     counter.request().add(1).reply().await?;
    ///     counter.request().add(1).reply().await
    /// }
    /// # Ok::<_, dwell::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// Those of [`submit`](Self::submit) and of [`Ticket::wait`].
    pub async fn reply(mut self) -> Result<R> {
        let start = Instant::now();
        loop {
            self = match self.try_submit_since(start) {
                Ok(ticket) => return ticket.await,
                Err(TrySubmitError::Failed(error)) => return Err(error),
                Err(TrySubmitError::Full(request)) => request,
            };
            yield_now().await;
        }
    }

    /// As `try_submit`, for a caller that has been trying since `start`. It fails once the client's timeout is up.
    pub(super) fn try_submit_since(self, start: Instant) -> Result<Ticket<R>, TrySubmitError<R>> {
        match self.try_submit() {
            Err(TrySubmitError::Full(Self { connection, packed: Ok(packed), .. }))
                if start.elapsed() >= connection.timeout() =>
            {
                let error = Error::timeout(connection.describe(packed.route.1), connection.timeout());
                Err(TrySubmitError::Failed(connection.explain_unsent(packed.route.1, error)))
            }
            other => other,
        }
    }
}

#[inline(always)]
fn hands_over_buffer(method: &Method) -> bool {
    method.arguments.iter().chain([&method.reply]).any(|field| field.kind == Kind::Keep)
}

/// Lets the executor run its other tasks once.
async fn yield_now() {
    let mut has_yielded = false;
    let yield_once = |context: &mut Context<'_>| match std::mem::replace(&mut has_yielded, true) {
        true => Poll::Ready(()),
        false => {
            context.waker().wake_by_ref();
            Poll::Pending
        }
    };
    std::future::poll_fn(yield_once).await
}

impl<R> fmt::Debug for Request<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Request").field(&self.packed.as_ref().map(|packed| packed.route.1.name)).finish()
    }
}

impl<R> fmt::Debug for TrySubmitError<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Full(request) => f.debug_tuple("Full").field(request).finish(),
            Self::Failed(error) => f.debug_tuple("Failed").field(error).finish(),
        }
    }
}
