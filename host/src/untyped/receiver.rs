//! Events as bytes.

use std::time::Duration;

use super::client::Untyped;
use crate::{Overflow, Receiver, Result};

/// A [`Receiver`] for events of any size.
pub struct UntypedReceiver(Receiver<()>);

impl Untyped {
    /// As [`Handle::events`](crate::Handle::events).
    pub fn events(&self, overflow: Overflow) -> Result<UntypedReceiver> {
        Receiver::new(&self.connection, overflow).map(UntypedReceiver)
    }
}

impl UntypedReceiver {
    /// Waits for the next event, which `value` must be as long as, and returns its sequence number.
    pub fn receive(&mut self, value: &mut [u8], timeout: Duration) -> Result<u64> {
        self.0.receive_into(value, timeout)
    }

    /// As [`Receiver::lost`].
    pub fn lost(&self) -> u64 {
        self.0.lost()
    }
}
