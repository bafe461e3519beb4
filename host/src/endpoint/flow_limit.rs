//! Counts a service's flows, so that the device always has a record for a new one.
//!
//! A free place goes to whoever asks first, which is nearly always the client that has just freed it. So a client that has
//! been refused for a while becomes overdue, and the others then leave a place for it.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

/// What a [`FlowBarrier`] adds to the count. It is more than any limit.
const BARRIER: usize = 1 << 16;

/// How long a client is refused before it is overdue. Its place stands empty until it next asks, so that should be rare.
const PATIENCE: Duration = Duration::from_millis(5);

/// How long an overdue client keeps its turn without asking. A waiting thread asks at least once in a millisecond.
const ABSENCE: Duration = Duration::from_millis(5);

/// One client's wait for a place: when it was first refused, if it has had no place since.
#[derive(Default)]
pub struct FlowWait(Cell<Option<Instant>>);

pub struct FlowLimit {
    limit: usize,
    /// The flows in flight, plus [`BARRIER`] for each barrier.
    count: AtomicUsize,
    /// When each overdue client last asked, by when it was first refused.
    overdue: Mutex<BTreeMap<Instant, Instant>>,
    /// Whether `overdue` has any. It decides only who goes first, so it may be read late.
    has_overdue: AtomicBool,
}

impl FlowLimit {
    pub fn new(limit: usize) -> Self {
        Self { limit, count: AtomicUsize::new(0), overdue: Mutex::default(), has_overdue: AtomicBool::new(false) }
    }

    /// Whether the service has any flows or keyed methods.
    #[inline(always)]
    pub fn allows_any(&self) -> bool {
        self.limit > 0
    }

    /// Counts one more flow, unless no place is free for this client or a barrier stands.
    #[inline]
    pub fn try_enter(&self, wait: &FlowWait) -> bool {
        let has_no_queue = wait.0.get().is_none() && !self.has_overdue.load(Relaxed);
        (has_no_queue && self.try_enter_behind(0)) || self.try_enter_in_turn(wait, Instant::now())
    }

    /// Counts one more flow, if that leaves a place for each of `others`.
    #[inline]
    fn try_enter_behind(&self, others: usize) -> bool {
        self.count.try_update(SeqCst, SeqCst, |count| (count + others < self.limit).then_some(count + 1)).is_ok()
    }

    #[cold]
    fn try_enter_in_turn(&self, wait: &FlowWait, now: Instant) -> bool {
        let since = wait.0.get().unwrap_or(now);
        let is_overdue = now - since >= PATIENCE;
        // Clients that have only just been refused ask in a tight loop, and take no lock unless they must.
        let has_entered = if is_overdue || self.has_overdue.load(Relaxed) {
            let mut overdue = self.overdue.lock();
            overdue.retain(|first, last| *first != since && now - *last < ABSENCE);
            let has_entered = self.try_enter_behind(overdue.range(..since).count());
            if is_overdue && !has_entered {
                overdue.insert(since, now);
            }
            self.has_overdue.store(!overdue.is_empty(), Relaxed);
            has_entered
        } else {
            self.try_enter_behind(0)
        };
        wait.0.set((!has_entered).then_some(since));
        has_entered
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_freed_place_is_kept_for_the_client_that_is_longest_overdue_while_that_keeps_asking() {
        let flows = FlowLimit::new(1);
        let [holder, first, second] = std::array::from_fn(|_| FlowWait::default());
        let start = Instant::now();
        let asks = |wait, after| flows.try_enter_in_turn(wait, start + after);
        assert!(asks(&holder, Duration::ZERO));
        assert!(!asks(&first, Duration::ZERO) && !asks(&second, PATIENCE / 2));

        let later = 2 * PATIENCE;
        assert!(!asks(&second, later) && !asks(&first, later));
        flows.leave();
        assert!(!asks(&holder, later) && !asks(&second, later));
        assert!(asks(&first, later));

        flows.leave();
        assert!(!asks(&holder, later + ABSENCE / 2));
        assert!(asks(&holder, later + ABSENCE));
        assert!(!flows.has_overdue.load(Relaxed));
    }
}
