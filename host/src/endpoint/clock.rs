//! The clock by which requests expire. The host keeps it, and copies it into the mailbox for the device to read.

use std::time::Instant;

use dwell_shared::mailbox::Taken;
use dwell_shared::steps;
use parking_lot::Mutex;

use crate::mailbox::MailboxView;

/// An expiry travels in the side bits of two words.
const LATEST: u128 = (1 << 48) - 1;

/// Counts microseconds from the start of a service.
pub struct ExpiryClock {
    zero: Instant,
    /// Held while the device's copy is set, so that it never goes back.
    writer: Mutex<()>,
}

impl ExpiryClock {
    pub fn start() -> Self {
        Self { zero: Instant::now(), writer: Mutex::new(()) }
    }

    pub fn at(&self, time: Instant) -> u64 {
        time.saturating_duration_since(self.zero).as_micros().min(LATEST) as u64
    }

    pub fn has_passed(&self, expiry: u64) -> bool {
        self.at(Instant::now()) >= expiry
    }

    /// Tells the device the time, and returns the last request that it has taken from a client. A later request of that
    /// client's which has expired by now will never run.
    pub fn publish(&self, mailbox: &MailboxView, client: usize) -> Taken {
        let _writer = self.writer.lock();
        bytemuck::cast(steps::advance_clock(mailbox.clock(), self.at(Instant::now()), mailbox.taken_word(client)))
    }
}
