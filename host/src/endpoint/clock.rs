//! The clock by which requests expire. The host keeps it, and copies it into the mailbox for the device to read.

use std::sync::atomic::Ordering::{self, Relaxed};
use std::sync::atomic::{AtomicU64, fence};
use std::time::Duration;

use dwell_shared::mailbox::Taken;
use dwell_shared::steps::{self, Atom};
use rustix::time::{ClockId, clock_gettime};

use crate::mailbox::MailboxView;

/// An expiry travels in the side bits of two words.
const LATEST: u128 = (1 << 48) - 1;

/// Microseconds since the system started. Unlike an `Instant`, they mean the same in another process.
pub fn microseconds() -> u64 {
    let time = clock_gettime(ClockId::Monotonic);
    time.tv_sec as u64 * 1_000_000 + time.tv_nsec as u64 / 1000
}

/// Counts microseconds from the start of a service.
#[repr(C)]
pub struct ExpiryClock {
    zero: AtomicU64,
}

impl ExpiryClock {
    pub fn start(&self) {
        self.zero.store(microseconds(), Relaxed);
    }

    /// What it will show once `time` has passed.
    pub fn after(&self, time: Duration) -> u64 {
        (u128::from(microseconds().saturating_sub(self.zero.load(Relaxed))) + time.as_micros()).min(LATEST) as u64
    }

    pub fn has_passed(&self, expiry: u64) -> bool {
        self.after(Duration::ZERO) >= expiry
    }

    /// Tells the device the time, and returns the last request that it has taken from a client. A later request of that
    /// client's which has expired by now will never run.
    pub fn publish(&self, mailbox: &MailboxView, client: usize) -> Taken {
        let [clock, taken] = [mailbox.clock(), mailbox.taken_word(client)].map(RisingWord);
        bytemuck::cast(steps::advance_clock(clock, self.after(Duration::ZERO), taken))
    }
}

/// A word that no store lowers, so that the device's clock never goes back however many threads set it.
#[derive(Clone, Copy)]
struct RisingWord<'a>(&'a AtomicU64);

impl Atom for RisingWord<'_> {
    fn load(self, order: Ordering) -> u64 {
        self.0.load(order)
    }

    fn store(self, value: u64) {
        self.0.fetch_max(value, Relaxed);
    }

    fn fence(order: Ordering) {
        fence(order);
    }
}
