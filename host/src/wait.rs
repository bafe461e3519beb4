//! Waiting for a flag that nothing announces.

use std::thread;
use std::time::{Duration, Instant};

use crate::{Error, Result};

/// How long a waiter keeps its core before it starts to sleep.
const EAGER: Duration = Duration::from_millis(1);

/// Paces the looks at a flag, up to a deadline.
pub struct Waiter {
    start: Instant,
    timeout: Duration,
    sleeps: bool,
}

impl Waiter {
    pub fn new(timeout: Duration) -> Self {
        Self { start: Instant::now(), timeout, sleeps: true }
    }

    pub fn never_sleeping(self) -> Self {
        Self { sleeps: false, ..self }
    }

    /// How long to sleep after waiting this long: a sixteenth more, and a millisecond at most.
    pub fn nap(waited: Duration) -> Option<Duration> {
        (waited >= EAGER).then(|| (waited / 16).min(Duration::from_millis(1)))
    }

    /// Waits a little, or fails if the time is up.
    pub fn pause(&self, what: impl FnOnce() -> String) -> Result<()> {
        let waited = self.start.elapsed();
        if waited >= self.timeout {
            return Err(Error::timeout(what(), self.timeout));
        }
        Self::nap(waited).filter(|_| self.sleeps).map_or_else(thread::yield_now, thread::sleep);
        Ok(())
    }
}
