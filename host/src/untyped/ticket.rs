//! Requests in flight whose replies are bytes.

use std::time::Duration;

use dwell_shared::control_block::MAX_MESSAGE;
use dwell_shared::manifest::Kind;
use dwell_shared::transport::Route;
use smallvec::SmallVec;

use super::client::Untyped;
use crate::endpoint::{CallArguments, Decode, HostCallback, StreamRing};
use crate::memory::Memory;
use crate::mutex::Mutex;
use crate::{Error, Request, Result, Ticket, TrySubmitError};

/// How long a request may wait.
#[derive(Clone, Copy)]
pub struct Patience {
    /// For room in the ring.
    pub for_room: Duration,
    /// For its start on the device, as in [`Request::expire_after`].
    pub for_start: Option<Duration>,
}

/// What a method has returned.
pub enum UntypedReply {
    /// A value, or a `Result` as it travels.
    Bytes(SmallVec<[u8; 128]>),
    /// A `Kept`.
    Buffer(Memory),
}

/// A closure for a flow, which any thread may run.
pub struct UntypedCallback(HostCallback<'static>);

// SAFETY: only its closure could be tied to a thread, and `Untyped::callback` takes one that is `Send`.
unsafe impl Send for UntypedCallback {}

impl AsRef<Memory> for UntypedCallback {
    fn as_ref(&self) -> &Memory {
        self.0.as_ref()
    }
}

/// The memory of a flow's stream.
pub struct UntypedStream(StreamRing);

impl AsRef<Memory> for UntypedStream {
    fn as_ref(&self) -> &Memory {
        self.0.memory()
    }
}

/// A [`Ticket`] that threads can share. It keeps its slot until it is dropped.
pub struct UntypedTicket {
    ticket: Ticket<UntypedReply>,
    /// Whoever waits or polls runs them.
    callbacks: Mutex<Vec<UntypedCallback>>,
    /// One thread at a time reads it.
    stream: Option<Mutex<StreamRing>>,
}

/// A flow would wait for the reader of its stream for ever.
impl Drop for UntypedTicket {
    fn drop(&mut self) {
        if self.stream.is_some() {
            self.cancel();
        }
    }
}

impl Untyped {
    /// Prepares a closure that turns a question's bytes into an answer's, in place, or fails with a code.
    pub fn callback(
        &self,
        question_bytes: usize,
        answer_bytes: usize,
        closure: impl FnMut(&mut [u8]) -> Result<(), u32> + Send + 'static,
    ) -> Result<UntypedCallback> {
        let device = &self.connection.service.device;
        let timeout = self.connection.allocation_timeout();
        HostCallback::of_bytes(device, timeout, question_bytes, answer_bytes, closure).map(UntypedCallback)
    }

    /// Prepares the memory for a stream whose items have this size.
    pub fn stream(&self, item_bytes: usize) -> Result<UntypedStream> {
        let device = &self.connection.live_service()?.device;
        StreamRing::new(device, item_bytes, self.connection.allocation_timeout()).map(UntypedStream)
    }

    /// Sends a request. It gives `None` if the ring is full and there is no time to wait for room.
    ///
    /// # Safety
    ///
    /// As for the methods of [`Transport`](dwell_shared::transport::Transport).
    pub unsafe fn submit(
        &self,
        route: Route,
        arguments: CallArguments<'_>,
        patience: Patience,
    ) -> Result<Option<UntypedTicket>> {
        let decode: Decode<UntypedReply> = match route.1.reply.kind {
            Kind::Keep => |reply| reply.take_buffer().map(UntypedReply::Buffer),
            _ => |reply| Ok(UntypedReply::Bytes(SmallVec::from_slice(reply.bytes()))),
        };
        let mut request = Request::new(&self.connection, route, arguments, decode);
        if let Some(time) = patience.for_start {
            request = request.expire_after(time);
        }
        let ticket = match request.try_submit() {
            Ok(ticket) => ticket,
            Err(TrySubmitError::Failed(error)) => return Err(error),
            Err(TrySubmitError::Full(_)) if patience.for_room.is_zero() => return Ok(None),
            Err(TrySubmitError::Full(request)) => request.submit_within(patience.for_room)?,
        };
        Ok(Some(UntypedTicket { ticket, callbacks: Mutex::default(), stream: None }))
    }
}

impl UntypedTicket {
    /// Gives it the callbacks and the stream that were among its request's arguments.
    pub fn attach(&mut self, callbacks: Vec<UntypedCallback>, stream: Option<UntypedStream>) {
        self.callbacks = Mutex::new(callbacks);
        self.stream = stream.map(|stream| Mutex::new(stream.0));
    }

    /// Waits for the next item of its stream, which `value` must be as long as, or gives false if the flow has ended. A timeout
    /// leaves the flow as it is. It gives `None` if there is no stream, or another thread is reading it.
    pub fn next(&self, value: &mut [u8], timeout: Duration) -> Option<Result<bool>> {
        Some(self.ticket.await_item(&*self.stream.as_ref()?.try_lock()?, value, timeout))
    }

    /// Answers a question if one has come, and returns whether it did. A callback that polls its own ticket is not run again.
    fn serve(&self) -> bool {
        self.callbacks.try_lock().is_some_and(|mut callbacks| callbacks.iter_mut().any(|callback| callback.0.serve()))
    }

    fn await_decision(&self, timeout: Duration) -> Result<()> {
        let has_callbacks = self.callbacks.try_lock().is_none_or(|callbacks| !callbacks.is_empty());
        self.ticket.await_decision(timeout, has_callbacks.then_some(|| self.serve()))
    }

    /// Whether it has its reply or an error, after waiting this long at most. The request is left as it is.
    pub fn is_ready(&self, patience: Duration) -> bool {
        if patience.is_zero() {
            self.serve();
            return self.ticket.is_ready();
        }
        !matches!(self.await_decision(patience), Err(Error::Timeout { .. }))
    }

    /// As [`Ticket::wait`], but it leaves the result to [`outcome`](Self::outcome). It drops the items of a stream.
    pub fn wait(&self, timeout: Duration) -> Result<()> {
        let mut item = [0; MAX_MESSAGE];
        let waited = match &self.stream {
            None => self.await_decision(timeout),
            Some(ring) => {
                let drop_item = || ring.try_lock().is_some_and(|ring| ring.take(&mut item[..ring.item_bytes()]));
                self.ticket.await_decision(timeout, Some(drop_item))
            }
        };
        waited.map_err(|error| self.ticket.explain(error))
    }

    /// The result of a request for which `wait` has succeeded. A returned buffer is given only once.
    pub fn outcome(&self) -> Result<UntypedReply> {
        self.ticket.outcome()
    }

    /// As [`Ticket::cancel`].
    pub fn cancel(&self) {
        self.ticket.cancel();
    }
}
