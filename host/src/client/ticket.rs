//! Requests in flight.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Instant;

use dwell_shared::manifest::Method;
use parking_lot::MutexGuard;

use super::channel::Channel;
use super::connection::Connection;
use super::slot::Slot;
use super::waker;
use crate::{Device, Error, Result};

/// Takes the result out of a slot whose reply has come.
pub type Decode<R> = fn(&mut Slot, &Device) -> Result<R>;

/// The claim to one reply. [`wait`](Self::wait) for it, or `.await` it under any executor.
///
/// Tickets can be collected in any order and on any thread. Dropping one does not cancel its request;
/// the reply is discarded.
pub struct Ticket<R> {
    connection: Arc<Connection>,
    /// Its slot, until the reply has been taken.
    id: Option<u32>,
    method: &'static Method,
    decode: Decode<R>,
}

impl<R> Ticket<R> {
    #[inline]
    pub(super) fn new(connection: Arc<Connection>, id: u32, method: &'static Method, decode: Decode<R>) -> Self {
        connection.core.wake_if_parked();
        Self { connection, id: Some(id), method, decode }
    }

    /// Whether [`wait`](Self::wait) would return at once, with the reply or with an error.
    pub fn is_ready(&self) -> bool {
        let core = &self.connection.core;
        let is_decided = |id| self.connection.channel().map_or(true, |mut channel| channel.is_decided(core, id));
        self.id.is_none_or(is_decided) || core.check_for_caller().is_err()
    }

    /// Cancels a flow or a keyed request. It is dropped at the `await` where it is suspended, and its
    /// children's remaining logical blocks are left out. The ticket then gives [`Error::Cancelled`] once
    /// they have ended, or the reply if that came first. A handler cannot be cancelled.
    pub fn cancel(&self) {
        if let (Some(id), Ok(mut channel)) = (self.id, self.connection.channel()) {
            channel.cancel(&self.connection.core, id);
        }
    }

    /// Waits for the reply, up to the client's timeout.
    #[inline]
    pub fn wait(self) -> Result<R> {
        self.wait_serving(0, || false)
    }

    /// As `wait`, calling `serve` this often between looks. The timeout starts afresh whenever that finds work.
    #[inline]
    pub(super) fn wait_serving(mut self, looks: usize, mut serve: impl FnMut() -> bool) -> Result<R> {
        let (connection, id) = (&*self.connection, self.id.expect(TAKEN));
        loop {
            let look = || match (0..looks).any(|_| serve()) {
                true => Ok(Some(None)),
                false => Ok(take(connection, id, self.method, self.decode)?.map(Some)),
            };
            let waited = connection.wait(|| connection.describe(self.method), look);
            if let Some(reply) = waited.map_err(|error| connection.explain(error, id))? {
                self.id = None;
                return reply;
            }
        }
    }
}

const TAKEN: &str = "a ticket gives its reply once";

/// Gives the outcome and gives up the slot, if the request is decided.
#[inline]
fn take<R>(connection: &Connection, id: u32, method: &Method, decode: Decode<R>) -> Result<Option<Result<R>>> {
    let (core, mut channel) = (&*connection.core, connection.channel()?);
    if !channel.is_decided(core, id) {
        return Ok(None);
    }
    let slot = &mut channel.slots[id as usize];
    let reply = slot.refusal.map_or_else(|| decode(slot, &core.device), |refusal| Err(refusal.error(core, method)));
    release(channel, id);
    Ok(Some(reply))
}

#[inline]
fn release(mut channel: MutexGuard<'_, Channel>, id: u32) {
    let _waker = channel.slots[id as usize].waker.take();
    channel.release(id);
    drop(channel);
}

/// The client's timeout counts from the first poll.
impl<R> Future for Ticket<R> {
    type Output = Result<R>;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<R>> {
        let Self { connection, id, method, decode } = self.get_mut();
        let (going, number) = (connection.service()?.check_for_caller(), id.expect(TAKEN));
        if let Some(reply) = take(connection, number, method, *decode)? {
            *id = None;
            return Poll::Ready(reply);
        }
        going.map_err(|error| connection.explain(error, number))?;
        let (now, after) = (Instant::now(), connection.timeout());
        let (waker, mut channel) = (context.waker().clone(), connection.channel()?);
        let slot = &mut channel.slots[number as usize];
        let deadline = slot.waker.as_ref().map_or(now.checked_add(after), |(_, deadline)| *deadline);
        let _earlier = slot.waker.replace((waker, deadline));
        if !std::mem::replace(&mut slot.watched, true) {
            channel.awaited.push(number);
        }
        drop(channel);
        if deadline.is_some_and(|deadline| now >= deadline) {
            return Poll::Ready(Err(connection.explain(Error::timeout(connection.describe(method), after), number)));
        }
        waker::watch(&connection.core, connection.client)?;
        Poll::Pending
    }
}

impl<R> Drop for Ticket<R> {
    #[inline]
    fn drop(&mut self) {
        if let Some(id) = self.id
            && let Ok(channel) = self.connection.channel()
        {
            release(channel, id);
        }
    }
}

impl<R> fmt::Debug for Ticket<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Ticket").field(&self.method.name).finish()
    }
}
