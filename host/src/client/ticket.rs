//! Requests in flight.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Instant;

use dwell_shared::manifest::Method;
use parking_lot::MutexGuard;

use super::channel::{Channel, Slot, Stage};
use super::connection::Connection;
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
        let (core, mut channel) = (&self.connection.core, self.connection.channel());
        channel.pump(core);
        self.id.is_none_or(|id| channel.slots[id as usize].stage == Stage::Ready) || core.check_for_caller().is_err()
    }

    /// Waits for the reply, up to the client's timeout.
    #[inline]
    pub fn wait(mut self) -> Result<R> {
        let Self { connection, id, method, decode } = &mut self;
        connection.wait(|| connection.describe(method), || take(connection, id, *decode))
    }

    /// As `wait`, calling `serve` meanwhile. The timeout starts afresh whenever that finds work.
    pub(super) fn wait_serving(mut self, mut serve: impl FnMut() -> bool) -> Result<R> {
        let Self { connection, id, method, decode } = &mut self;
        loop {
            // A look for the reply takes a lock, so questions get more of the looks.
            let look =
                || if (0..16).any(|_| serve()) { Ok(Some(None)) } else { Ok(take(connection, id, *decode)?.map(Some)) };
            if let Some(reply) = connection.wait(|| connection.describe(method), look)? {
                return Ok(reply);
            }
        }
    }
}

#[inline]
fn take<R>(connection: &Connection, id: &mut Option<u32>, decode: Decode<R>) -> Result<Option<R>> {
    let (mut channel, number) = (connection.channel(), id.expect("a ticket gives its reply once"));
    if channel.slots[number as usize].stage != Stage::Ready {
        channel.pump(&connection.core);
    }
    let slot = &mut channel.slots[number as usize];
    if slot.stage != Stage::Ready {
        return Ok(None);
    }
    let reply = decode(slot, &connection.core.device);
    release(channel, number);
    *id = None;
    reply.map(Some)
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
        let going = connection.core.check_for_caller();
        if let Some(reply) = take(connection, id, *decode)? {
            return Poll::Ready(Ok(reply));
        }
        going?;
        let (now, after, number) = (Instant::now(), connection.timeout(), id.unwrap_or_default());
        let (waker, mut channel) = (context.waker().clone(), connection.channel());
        let slot = &mut channel.slots[number as usize];
        let deadline = slot.waker.as_ref().map_or(now.checked_add(after), |(_, deadline)| *deadline);
        let _earlier = slot.waker.replace((waker, deadline));
        if !std::mem::replace(&mut slot.watched, true) {
            channel.awaited.push(number);
        }
        drop(channel);
        if deadline.is_some_and(|deadline| now >= deadline) {
            return Poll::Ready(Err(Error::Timeout { what: connection.describe(method), after }));
        }
        waker::watch(&connection.core, connection.client)?;
        Poll::Pending
    }
}

impl<R> Drop for Ticket<R> {
    #[inline]
    fn drop(&mut self) {
        if let Some(id) = self.id {
            release(self.connection.channel(), id);
        }
    }
}

impl<R> fmt::Debug for Ticket<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Ticket").field(&self.method.name).finish()
    }
}
