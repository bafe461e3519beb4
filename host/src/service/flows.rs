//! Counts a service's flows, so that the device always has a record for a new one.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

/// The count of flows is below this, and the count of [`Closed`] guards above.
const CLOSED: usize = 1 << 16;

pub struct Flows {
    limit: usize,
    counts: AtomicUsize,
}

impl Flows {
    pub fn new(limit: usize) -> Self {
        Self { limit, counts: AtomicUsize::new(0) }
    }

    pub fn try_enter(&self) -> bool {
        self.counts.try_update(SeqCst, SeqCst, |counts| (counts < self.limit).then_some(counts + 1)).is_ok()
    }

    pub fn leave(&self) {
        self.counts.fetch_sub(1, SeqCst);
    }

    pub fn is_empty(&self) -> bool {
        self.counts.load(SeqCst).is_multiple_of(CLOSED)
    }

    /// Lets no flow enter while the guard lives.
    pub fn close(&self) -> Closed<'_> {
        self.counts.fetch_add(CLOSED, SeqCst);
        Closed(self)
    }
}

pub struct Closed<'a>(&'a Flows);

impl Drop for Closed<'_> {
    fn drop(&mut self) {
        self.0.counts.fetch_sub(CLOSED, SeqCst);
    }
}
