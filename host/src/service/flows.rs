//! Counts a service's flows, so that the device always has a record for a new one.

use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::SeqCst};

/// The count of flows is below this, and the count of [`Closed`] guards above.
const CLOSED: usize = 1 << 16;

pub struct Flows {
    limit: usize,
    counts: AtomicUsize,
    /// No flow may start until this many leases have stopped serving.
    first_lease: AtomicU64,
}

impl Flows {
    pub fn new(limit: usize) -> Self {
        Self { limit, counts: AtomicUsize::new(0), first_lease: AtomicU64::new(0) }
    }

    /// `left` gives how many leases have stopped serving.
    pub fn try_enter(&self, left: impl FnOnce() -> u64) -> bool {
        if self.counts.try_update(SeqCst, SeqCst, |counts| (counts < self.limit).then_some(counts + 1)).is_err() {
            return false;
        }
        // It is read after the count, since a whole upgrade could pass between the two otherwise.
        let first_lease = self.first_lease.load(SeqCst);
        let may_start = first_lease == 0 || left() >= first_lease;
        if !may_start {
            self.leave();
        }
        may_start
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

impl Closed<'_> {
    /// Keeps flows out until this many leases have stopped serving, however long nobody waits for that.
    pub fn until_left(self, leases: u64) {
        self.0.first_lease.fetch_max(leases, SeqCst);
    }
}

impl Drop for Closed<'_> {
    fn drop(&mut self) {
        self.0.counts.fetch_sub(CLOSED, SeqCst);
    }
}
