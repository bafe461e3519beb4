//! Requests in flight.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use dwell_shared::manifest::Method;

use super::connection::Connection;
use crate::endpoint::{Channel, ChannelGuard, Decode, RequestId, StreamRing};
use crate::{Error, Result};

/// The claim to one reply. [`wait`](Self::wait) for it, or `.await` it under any executor.
///
/// Tickets can be collected in any order and on any thread. Dropping one does not cancel its request;
/// the reply is discarded.
pub struct Ticket<R> {
    pub(super) connection: Arc<Connection>,
    /// Its request, until the reply has been taken.
    id: Option<RequestId>,
    method: &'static Method,
    decode: Decode<R>,
}

impl<R> Ticket<R> {
    #[inline]
    pub(super) fn new(connection: Arc<Connection>, id: RequestId, method: &'static Method, decode: Decode<R>) -> Self {
        Self { connection, id: Some(id), method, decode }
    }

    /// Whether [`wait`](Self::wait) would return at once, with the reply or with an error.
    pub fn is_ready(&self) -> bool {
        let is_decided = |id| self.connection.channel().map_or(true, |mut channel| channel.is_decided(id));
        self.id.is_none_or(is_decided) || self.connection.service.check_for_caller().is_err()
    }

    /// Cancels a flow or a keyed request. It is dropped at the `await` where it is suspended, and its
    /// children's remaining logical blocks are left out. The ticket then gives [`Error::Cancelled`] once
    /// they have ended, or the reply if that came first. A handler cannot be cancelled.
    ///
    /// ```
    #[doc = start_counter!()]
    /// let ticket = counter.request().idle().submit()?;
    /// ticket.cancel();
    /// assert!(matches!(ticket.wait(), Err(dwell::Error::Cancelled { .. })));
    /// # Ok::<_, dwell::Error>(())
    /// ```
    pub fn cancel(&self) {
        if let (Some(id), Ok(mut channel)) = (self.id, self.connection.channel()) {
            channel.cancel(id);
        }
    }

    /// Waits for the reply.
    ///
    /// ```
    #[doc = start_counter!()]
    /// let ticket = counter.request().add(7).submit()?;
    /// assert_eq!(std::thread::spawn(|| ticket.wait()).join().unwrap()?, 7);
    /// # Ok::<_, dwell::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// [`Error::Timeout`] after the client's timeout, [`Error::Expired`], [`Error::Cancelled`], or the error that ended
    /// the service. [`Error::never_ran`] says whether the request can safely be sent again.
    ///
    /// # Panics
    ///
    /// If the ticket has been polled as a future, and has given its reply already.
    #[inline]
    pub fn wait(mut self) -> Result<R> {
        let id = self.id.expect(TAKEN);
        let channel = self.connection.channel()?;
        if !channel.has_reply(id) {
            drop(channel);
            let timeout = self.connection.timeout();
            return self.wait_within(timeout);
        }
        let reply = self.take(channel, id);
        self.id = None;
        reply
    }

    /// As `wait`, with another timeout than the client's.
    pub(super) fn wait_within(mut self, timeout: Duration) -> Result<R> {
        let id = self.id.expect(TAKEN);
        let waited = self.connection.wait(timeout, || self.connection.describe(self.method), || self.try_take(id));
        let reply = waited.map_err(|error| self.explain(error))?;
        self.id = None;
        reply
    }

    /// Waits until the request is decided, and leaves its outcome in the slot. Between polls it calls `serve`, which answers
    /// the flow's callbacks, and the timeout starts afresh whenever that finds work.
    pub(crate) fn await_decision(&self, timeout: Duration, mut serve: Option<impl FnMut() -> bool>) -> Result<()> {
        let id = self.id.expect(TAKEN);
        // A poll for the reply takes a lock, so questions get more of the polls.
        let mut poll = || match serve.as_mut().is_some_and(|serve| (0..16).any(|_| serve())) {
            true => Ok(Some(false)),
            false => Ok(self.connection.channel()?.is_decided(id).then_some(true)),
        };
        while !self.connection.wait(timeout, || self.connection.describe(self.method), &mut poll)? {}
        Ok(())
    }

    /// As `wait`, for a flow whose callbacks `serve` answers.
    pub(super) fn wait_serving(self, serve: impl FnMut() -> bool) -> Result<R> {
        self.await_decision(self.connection.timeout(), Some(serve)).map_err(|error| self.explain(error))?;
        self.outcome()
    }

    /// The outcome of a request that is decided.
    pub(crate) fn outcome(&self) -> Result<R> {
        self.connection.channel()?.outcome(self.id.expect(TAKEN), self.method, self.decode)
    }

    /// Completes the error of a wait, and cancels a flow that has timed out.
    #[cold]
    pub(crate) fn explain(&self, error: Error) -> Error {
        self.connection.explain(error, self.id.expect(TAKEN))
    }

    /// The error of a wait that has lasted this long. It cancels a flow.
    #[cold]
    pub(super) fn time_out(&self, after: Duration) -> Error {
        self.explain(Error::timeout(self.connection.describe(self.method), after))
    }

    /// Has a task woken once the request is decided or `stream` has an item. It fails if the task has waited for the client's
    /// timeout.
    pub(super) fn wake_later(&self, context: &Context<'_>, stream: Option<Arc<StreamRing>>) -> Result<()> {
        let connection = &self.connection;
        let now = Instant::now();
        let after = connection.timeout();
        let waker = context.waker().clone();
        let (deadline, _earlier_waker) =
            connection.channel()?.set_waker(self.id.expect(TAKEN), waker, now.checked_add(after), stream);
        if deadline.is_some_and(|deadline| now >= deadline) {
            return Err(self.time_out(after));
        }
        connection.waker.watch(connection.client)
    }

    /// Has the timeout of a task's next wait start afresh.
    pub(super) fn forget_task(&self) -> Result<()> {
        let _waker = self.connection.channel()?.forget_task(self.id.expect(TAKEN));
        Ok(())
    }

    /// Fills `value` with the next item of the flow's stream, if that has come. It gives false once the flow has ended, and its
    /// last item has been taken.
    pub(super) fn try_take_item(&self, ring: &StreamRing, value: &mut [u8]) -> Result<Option<bool>> {
        self.connection.live_service()?;
        if ring.take(value) {
            return Ok(Some(true));
        }
        // Every item comes before the reply.
        Ok(self.connection.channel()?.is_decided(self.id.expect(TAKEN)).then(|| ring.take(value)))
    }

    /// Waits until `try_take_item` gives something. A timeout leaves the flow as it is.
    pub(crate) fn await_item(&self, ring: &StreamRing, value: &mut [u8], timeout: Duration) -> Result<bool> {
        self.connection.wait(timeout, || self.connection.describe(self.method), || self.try_take_item(ring, value))
    }

    /// Returns the outcome and gives up the claim to it, if the request is decided.
    #[inline]
    fn try_take(&self, id: RequestId) -> Result<Option<Result<R>>> {
        let mut channel = self.connection.channel()?;
        Ok(channel.is_decided(id).then(|| self.take(channel, id)))
    }

    #[inline(always)]
    fn take(&self, mut channel: ChannelGuard<'_, Channel>, id: RequestId) -> Result<R> {
        let reply = channel.outcome(id, self.method, self.decode);
        let _waker = channel.release(id);
        drop(channel);
        reply
    }
}

const TAKEN: &str = "a ticket gives its reply once";

/// The client's timeout counts from the first poll.
impl<R> Future for Ticket<R> {
    type Output = Result<R>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<R>> {
        // The end is checked before the reply is, so that a reply which came first still counts.
        let may_go_on = self.connection.live_service()?.check_for_caller();
        let id = self.id.expect(TAKEN);
        if let Some(reply) = self.try_take(id)? {
            self.id = None;
            return Poll::Ready(reply);
        }
        may_go_on.map_err(|error| self.explain(error))?;
        self.wake_later(context, None)?;
        Poll::Pending
    }
}

impl<R> Drop for Ticket<R> {
    #[inline]
    fn drop(&mut self) {
        if let Some(id) = self.id
            && let Ok(mut channel) = self.connection.channel()
        {
            let _waker = channel.release(id);
            drop(channel);
        }
    }
}

impl<R> fmt::Debug for Ticket<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Ticket").field(&self.method.name).finish()
    }
}
