//! Keeping values for good, with one copy of each, however often a process attaches to a service.

use crate::mutex::Mutex;

/// References to values that have been leaked.
#[derive(Default)]
pub struct Interner<T>(Mutex<Vec<T>>);

impl<T: Copy> Interner<T> {
    /// An empty one.
    pub const fn new() -> Self {
        Self(Mutex::new(Vec::new()))
    }

    /// The known value that `is_same` picks, or else the one that `leak` makes.
    ///
    /// It never waits, since a forked child may have inherited the lock held. Without the lock it leaks another copy.
    pub fn intern(&self, is_same: impl Fn(T) -> bool, leak: impl FnOnce() -> T) -> T {
        let Some(mut known) = self.0.try_lock() else { return leak() };
        known.iter().copied().find(|&value| is_same(value)).unwrap_or_else(|| *known.push_mut(leak()))
    }
}
