//! Counts a service's flows, so that the device always has a record for a new one.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

/// What a [`FlowBarrier`] adds to the count. It is more than any limit.
const BARRIER: usize = 1 << 16;

pub struct FlowLimit {
    limit: usize,
    /// The flows in flight, plus [`BARRIER`] for each barrier.
    count: AtomicUsize,
}

impl FlowLimit {
    pub fn new(limit: usize) -> Self {
        Self { limit, count: AtomicUsize::new(0) }
    }

    /// Whether the service has any flows or keyed methods.
    #[inline(always)]
    pub fn allows_any(&self) -> bool {
        self.limit > 0
    }

    /// Counts one more flow, unless the limit has been reached or a barrier stands.
    #[inline]
    pub fn try_enter(&self) -> bool {
        self.count.try_update(SeqCst, SeqCst, |count| (count < self.limit).then_some(count + 1)).is_ok()
    }

    /// The limit, if that many flows are in flight.
    pub fn reached(&self) -> Option<usize> {
        (self.count.load(SeqCst) % BARRIER == self.limit).then_some(self.limit)
    }

    /// Counts a flow's reply.
    #[inline]
    pub fn leave(&self) {
        self.count.fetch_sub(1, SeqCst);
    }
}

/// Keeps new flows from being sent while it lives.
pub struct FlowBarrier(Arc<FlowLimit>);

impl FlowBarrier {
    pub(super) fn raise(flows: &Arc<FlowLimit>) -> Self {
        flows.count.fetch_add(BARRIER, SeqCst);
        Self(flows.clone())
    }

    /// Whether every flow that was sent before it has replied.
    pub fn is_drained(&self) -> bool {
        self.0.count.load(SeqCst).is_multiple_of(BARRIER)
    }
}

impl Drop for FlowBarrier {
    fn drop(&mut self) {
        self.0.count.fetch_sub(BARRIER, SeqCst);
    }
}
