//! Receiving a service's events.

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;
use std::sync::atomic::Ordering::{AcqRel, Relaxed, Release};
use std::time::Duration;

use bytemuck::Pod;
use dwell_shared::events::{self, Spacing};
use dwell_shared::packet::{WORD_PAYLOAD, Word};

use super::connection::Connection;
use crate::wait::Waiter;
use crate::{Error, Result};

/// What a service does with events for which the ring has no room.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Overflow {
    /// The handler waits for the receiver, and holds up the service and its hand-offs meanwhile. If the
    /// receiver takes nothing for the client's timeout, events are counted as lost until it reads on.
    Wait,
    /// They are counted as lost. This is also what happens while there is no receiver.
    Lose,
}

/// One event.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Event<T> {
    /// How many events the service emitted before it, lost ones included, modulo 2⁴⁸.
    pub sequence: u64,
    /// What the handler emitted.
    pub value: T,
}

/// The one reader of a service's events. It starts at the oldest that nobody has read.
pub struct Receiver<T> {
    connection: Arc<Connection>,
    event: PhantomData<fn() -> T>,
}

impl<T: Pod> Receiver<T> {
    pub(super) fn new(connection: &Arc<Connection>, overflow: Overflow) -> Result<Self> {
        let core = connection.service()?;
        if core.has_receiver.swap(true, AcqRel) {
            return Err(Error::ReceiverTaken { service: core.listing.name.clone() });
        }
        core.set_event_patience(if overflow == Overflow::Wait { connection.timeout() } else { Duration::ZERO });
        Ok(Self { connection: connection.clone(), event: PhantomData })
    }

    /// The next event, if it has come. Once the service has ended and no event is left, this fails with the cause.
    pub fn try_receive(&mut self) -> Result<Option<Event<T>>> {
        self.connection.service()?;
        match self.take() {
            None => {
                self.connection.core.check_for_caller().map(|()| None).or_else(|end| self.take().map(Some).ok_or(end))
            }
            event => Ok(event),
        }
    }

    /// Waits for the next event, up to the client's timeout. Waiting does not keep the service from parking.
    pub fn receive(&mut self) -> Result<Event<T>> {
        let mut waiter = None;
        loop {
            if let Some(event) = self.try_receive()? {
                return Ok(event);
            }
            let what = || format!("the wait for an event of `{}`", self.connection.core.listing.name);
            waiter.get_or_insert_with(|| Waiter::new(self.connection.timeout())).pause(what)?;
        }
    }

    /// How many events have been lost so far. The gaps in the sequence numbers say which.
    pub fn lost(&self) -> u64 {
        self.connection.service().map_or(0, |core| core.mailbox.events_lost())
    }

    fn take(&mut self) -> Option<Event<T>> {
        let ((ring, taken), spacing) = (self.connection.core.mailbox.events(), const { Spacing::of::<T>() });
        let count = taken.load(Relaxed);
        let word = |index| {
            let (slot, tag) = spacing.place(count, index);
            Some(Word(ring[slot].load(Relaxed))).filter(|word| word.tag() == tag)
        };
        let (sequence, mut value) = (events::sequence(word(0)?, word(1)?), T::zeroed());
        for (index, part) in bytemuck::bytes_of_mut(&mut value).chunks_mut(WORD_PAYLOAD).enumerate() {
            part.copy_from_slice(&word(index)?.payload().to_le_bytes()[..part.len()]);
        }
        taken.store(count + 1, Release);
        Some(Event { sequence, value })
    }
}

impl<T> Drop for Receiver<T> {
    fn drop(&mut self) {
        if let Ok(core) = self.connection.service() {
            core.set_event_patience(Duration::ZERO);
            core.has_receiver.store(false, Release);
        }
    }
}

impl<T> fmt::Debug for Receiver<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Receiver").field(&self.connection.core.listing.name).finish()
    }
}
