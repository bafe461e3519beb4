//! Counts a service's flows, so that the device always has a record for a new one.
//!
//! A flow holds a *place* from before it is sent until its reply has been read. A free place goes to whoever asks first, which
//! is nearly always the client that has just freed it. So a client that has been refused for a while becomes overdue, and the
//! others then leave a place for it.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicU8, AtomicU32, AtomicU64};

use dwell_shared::control_block::MAX_FLOWS;
use dwell_shared::mailbox::MAX_CLIENTS;

use super::clock::microseconds;

/// Microseconds for which a client is refused before it is overdue. Its place stands empty until it next asks, so that should
/// be rare.
const PATIENCE: u64 = 5000;

/// Microseconds for which an overdue client keeps its turn without asking. A waiting thread asks at least once in a millisecond.
const ABSENCE: u64 = 5000;

const FREE: u8 = 0;

/// One client's wait for a place. It decides only who goes first, so it may be read late.
#[repr(C)]
struct FlowWait {
    /// When it was first refused, or 0 if it has had a place since.
    since: AtomicU64,
    /// When it last asked while it was overdue.
    asked_at: AtomicU64,
}

/// All zeros is a valid one. Only the holder of a client's channel acts for that client.
#[repr(C, align(128))]
pub struct FlowLimit {
    /// Each place is [`FREE`], or has its client's number plus one.
    places: [AtomicU8; MAX_FLOWS],
    limit: AtomicU32,
    barriers: AtomicU32,
    /// A bit for each overdue client.
    overdue: AtomicU64,
    waits: [FlowWait; MAX_CLIENTS],
}

fn mark_of(client: usize) -> u8 {
    client as u8 + 1
}

impl FlowLimit {
    pub fn set_limit(&self, limit: usize) {
        self.limit.store(limit as u32, Relaxed);
    }

    #[inline]
    pub fn limit(&self) -> usize {
        self.limit.load(Relaxed) as usize
    }

    /// The places that have this mark.
    #[inline]
    fn places(&self, mark: u8) -> impl Iterator<Item = &AtomicU8> {
        self.places.iter().take(self.limit()).filter(move |place| place.load(SeqCst) == mark)
    }

    /// Takes a place, unless none is free for this client or a barrier stands.
    #[inline]
    pub fn try_enter(&self, client: usize) -> bool {
        let has_no_queue = self.waits[client].since.load(Relaxed) == 0 && self.overdue.load(Relaxed) == 0;
        (has_no_queue && self.try_enter_behind(client, 0)) || self.try_enter_in_turn(client, microseconds())
    }

    /// Takes a place, if that leaves one for each of `others`.
    #[inline]
    fn try_enter_behind(&self, client: usize, others: usize) -> bool {
        let is_barred = || self.barriers.load(SeqCst) > 0;
        let take = |place: &AtomicU8| place.compare_exchange(FREE, mark_of(client), SeqCst, SeqCst).is_ok();
        if is_barred() || !self.places(FREE).skip(others).any(take) {
            return false;
        }
        // Either this sees a new barrier, or whoever raised that sees the place taken.
        let is_too_late = is_barred();
        if is_too_late {
            self.leave(client);
        }
        !is_too_late
    }

    #[cold]
    fn try_enter_in_turn(&self, client: usize, now: u64) -> bool {
        let wait = &self.waits[client];
        if wait.since.load(Relaxed) == 0 {
            wait.since.store(now, Relaxed);
        }
        let since = wait.since.load(Relaxed);
        let has_entered = self.try_enter_behind(client, self.overdue_before(since, now));
        if has_entered {
            self.end_wait(client);
        } else if now - since >= PATIENCE {
            wait.asked_at.store(now, Relaxed);
            self.overdue.fetch_or(1 << client, Relaxed);
        }
        has_entered
    }

    /// How many overdue clients were first refused before `since`. Those that have stopped asking lose their turn.
    fn overdue_before(&self, since: u64, now: u64) -> usize {
        let overdue = self.overdue.load(Relaxed);
        let mut count = 0;
        for (client, wait) in self.waits.iter().enumerate().filter(|(client, _)| overdue >> client & 1 == 1) {
            if now.saturating_sub(wait.asked_at.load(Relaxed)) >= ABSENCE {
                self.overdue.fetch_and(!(1 << client), Relaxed);
            } else if wait.since.load(Relaxed) < since {
                count += 1;
            }
        }
        count
    }

    fn end_wait(&self, client: usize) {
        self.overdue.fetch_and(!(1 << client), Relaxed);
        self.waits[client].since.store(0, Relaxed);
    }

    /// The limit, if that many flows are in flight.
    pub fn reached(&self) -> Option<usize> {
        self.places(FREE).next().is_none().then(|| self.limit())
    }

    /// Frees one of a client's places.
    #[inline]
    pub fn leave(&self, client: usize) {
        if let Some(place) = self.places(mark_of(client)).next() {
            place.store(FREE, SeqCst);
        }
    }

    /// Frees all that a client which has gone was holding, but for the places of its flows that are still `running`.
    pub fn settle(&self, client: usize, running: usize) {
        self.places(mark_of(client)).skip(running).for_each(|place| place.store(FREE, SeqCst));
        self.end_wait(client);
    }

    /// Keeps new flows from being sent until the barrier is lifted.
    pub fn raise_barrier(&self) {
        self.barriers.fetch_add(1, SeqCst);
    }

    pub fn lift_barrier(&self) {
        self.barriers.fetch_sub(1, SeqCst);
    }

    /// How many flows are in flight.
    pub fn running(&self) -> usize {
        self.limit() - self.places(FREE).count()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn limited_to(limit: usize) -> FlowLimit {
        // SAFETY: all zeros is a valid one.
        let flows: FlowLimit = unsafe { std::mem::zeroed() };
        flows.set_limit(limit);
        flows
    }

    #[test]
    fn a_freed_place_is_kept_for_the_client_that_is_longest_overdue_while_that_keeps_asking() {
        let flows = limited_to(1);
        let [holder, first, second] = [5, 63, 0];
        let asks = |client, after| flows.try_enter_in_turn(client, 1 + after);
        assert!(asks(holder, 0));
        assert!(!asks(first, 0) && !asks(second, PATIENCE / 2));

        let later = 2 * PATIENCE;
        assert!(!asks(second, later) && !asks(first, later));
        flows.leave(holder);
        assert!(!asks(holder, later) && !asks(second, later));
        assert!(asks(first, later));

        flows.leave(first);
        assert!(!asks(holder, later + ABSENCE / 2));
        assert!(asks(holder, later + ABSENCE));
        assert_eq!(flows.overdue.load(Relaxed), 0);
    }

    #[test]
    fn a_client_that_has_gone_keeps_only_the_places_of_its_running_flows() {
        let flows = limited_to(4);
        assert!([1, 2, 1, 1].into_iter().all(|client| flows.try_enter(client)));
        assert_eq!(flows.reached(), Some(4));
        flows.settle(1, 1);
        assert_eq!([FREE, mark_of(1), mark_of(2)].map(|mark| flows.places(mark).count()), [2, 1, 1]);
    }
}
