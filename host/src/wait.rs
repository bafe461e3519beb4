//! Polling with a deadline. The device cannot interrupt the host, so every wait for it is a loop.

use std::cell::Cell;
use std::ffi::c_void;
use std::thread;
use std::time::{Duration, Instant};

use crate::fork::Generation;
use crate::{Error, Result};

/// How long a waiter keeps its core before it starts to sleep.
const EAGER: Duration = Duration::from_millis(1);

/// A function and its argument. A wait calls it between polls, and fails as on a timeout if it returns false.
/// Python uses one to release the GIL and to notice Ctrl-C.
pub type Watcher = (unsafe extern "C" fn(*mut c_void) -> bool, *mut c_void);

thread_local! {
    static WATCHER: Cell<Option<Watcher>> = const { Cell::new(None) };
}

/// Sets the watcher of this thread's waits.
///
/// # Safety
///
/// It must be safe to call until it is replaced.
#[inline]
pub unsafe fn set_watcher(watcher: Option<Watcher>) {
    WATCHER.set(watcher);
}

/// Whether this thread has a watcher.
#[inline(always)]
pub fn is_watched() -> bool {
    WATCHER.get().is_some()
}

/// Paces a polling loop, up to a deadline: it yields at first, and then sleeps.
pub struct Waiter {
    start: Instant,
    timeout: Duration,
    sleeps: bool,
    generation: Generation,
}

impl Waiter {
    pub fn new(timeout: Duration) -> Self {
        Self { start: Instant::now(), timeout, sleeps: true, generation: Generation::current() }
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
        // SAFETY: `set_watcher` requires a function that is safe to call with its argument until it is replaced.
        if waited >= self.timeout || WATCHER.get().is_some_and(|(goes_on, data)| !unsafe { goes_on(data) }) {
            return Err(Error::timeout(what(), waited.min(self.timeout)));
        }
        // The watcher may have run a signal handler that forked.
        self.generation.check()?;
        Self::nap(waited).filter(|_| self.sleeps).map_or_else(thread::yield_now, thread::sleep);
        Ok(())
    }
}
