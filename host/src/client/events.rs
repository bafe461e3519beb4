//! Receiving a service's events.

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;
use std::time::Duration;

use bytemuck::Pod;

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
    pub(crate) fn new(connection: &Arc<Connection>, overflow: Overflow) -> Result<Self> {
        let service = connection.owned_service("receive its events")?;
        let patience = if overflow == Overflow::Wait { connection.timeout() } else { Duration::ZERO };
        if !service.endpoint.events.try_attach(patience) {
            return Err(Error::ReceiverTaken { service: service.name().into() });
        }
        // The keeper watches for a dead context while there is a receiver.
        service.lifecycle.wake_keeper();
        Ok(Self { connection: connection.clone(), event: PhantomData })
    }

    /// The next event, if it has come.
    ///
    /// # Errors
    ///
    /// Once the service has ended and no event is left, the error that ended it.
    pub fn try_receive(&mut self) -> Result<Option<Event<T>>> {
        let mut value = T::zeroed();
        let sequence = self.try_receive_into(bytemuck::bytes_of_mut(&mut value))?;
        Ok(sequence.map(|sequence| Event { sequence, value }))
    }

    /// Fills `value` with the next event and returns its sequence number, if that has come.
    #[inline]
    fn try_receive_into(&mut self, value: &mut [u8]) -> Result<Option<u64>> {
        let service = self.connection.live_service()?;
        let mut take = || service.endpoint.events.take(value);
        match take() {
            // An event that came just before the end still counts.
            None => service.check_for_caller().map(|()| None).or_else(|end| take().map(Some).ok_or(end)),
            sequence => Ok(sequence),
        }
    }

    /// Waits for the next event. Waiting does not keep the service from parking.
    ///
    /// ```
    #[doc = start_counter!()]
    /// let mut totals = counter.events(dwell::Overflow::Wait)?;
    /// counter.add(2)?;
    /// let event = totals.receive()?;
    /// assert_eq!((event.sequence, event.value), (0, 2));
    /// # Ok::<_, dwell::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// [`Error::Timeout`] after the client's timeout, or as for [`try_receive`](Self::try_receive).
    pub fn receive(&mut self) -> Result<Event<T>> {
        let mut value = T::zeroed();
        let sequence = self.receive_into(bytemuck::bytes_of_mut(&mut value), self.connection.timeout())?;
        Ok(Event { sequence, value })
    }

    /// Waits for the next event, fills `value` with it and returns its sequence number.
    #[inline]
    pub(crate) fn receive_into(&mut self, value: &mut [u8], timeout: Duration) -> Result<u64> {
        let mut waiter = None;
        loop {
            if let Some(sequence) = self.try_receive_into(value)? {
                return Ok(sequence);
            }
            let what = || format!("the wait for an event of `{}`", self.connection.service.name());
            waiter.get_or_insert_with(|| Waiter::new(timeout)).pause(what)?;
        }
    }

    /// How many events have been lost so far. The gaps in the sequence numbers say which.
    pub fn lost(&self) -> u64 {
        self.connection.live_service().map_or(0, |service| service.endpoint.events.lost())
    }
}

impl<T> Drop for Receiver<T> {
    fn drop(&mut self) {
        if let Ok(service) = self.connection.live_service() {
            service.endpoint.events.detach();
        }
    }
}

impl<T> fmt::Debug for Receiver<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Receiver").field(&self.connection.service.name()).finish()
    }
}
