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
}

impl Waiter {
    pub fn new(timeout: Duration) -> Self {
        Self { start: Instant::now(), timeout }
    }

    /// Waits a little, or fails if the time is up. A sleep adds a sixteenth of the wait so far, at most.
    pub fn pause(&self, what: impl FnOnce() -> String) -> Result<()> {
        match self.start.elapsed() {
            waited if waited >= self.timeout => return Err(Error::Timeout { what: what(), after: self.timeout }),
            waited if waited < EAGER => thread::yield_now(),
            waited => thread::sleep((waited / 16).min(Duration::from_millis(1))),
        }
        Ok(())
    }
}
