//! How a supervisor and its workers agree to end a lease.
//!
//! The next lease starts only when every block has left. So a supervisor that left while a worker was in a long logical
//! block would stall all its callers. Instead it goes on serving, and asks the workers in rounds:
//!
//! 1. The supervisor opens a round by writing a [`Proposal`].
//! 2. Each worker answers once, between two logical blocks, and then *holds*: it starts no more.
//! 3. When no worker is working, the supervisor leaves and dismisses them.
//! 4. A worker that holds goes back to work if it has some, and another worker has kept the round open for twice as long
//!    as its own longest logical block. So a slow worker costs the others only that much.
//! 5. When all have answered and some are working, the supervisor opens another round.
//!
//! The worker with the longest logical blocks never gives up, and each other gives up only for one that is twice as slow.
//! So rounds come to an end even if all are always busy.
//!
//! All of this only chooses the moment. A worker can be dismissed between any two logical blocks, so relaxed accesses do.

use dwell_shared::hub::Hub;
use dwell_shared::steps::Atom;

use crate::hardware::OnDevice;
use crate::hardware::atomic::{AtomicU64, Ordering::Relaxed};

/// Nanoseconds for which even a worker with no long logical block holds.
const LEAST_PATIENCE: u64 = 100_000;

/// What the supervisor says to its workers. From the top it has the lease's number plus one, a bit for an open round, and
/// the count of answers at which that round is complete.
#[derive(Clone, Copy, PartialEq)]
pub struct Proposal(u64);

impl Proposal {
    const OPEN: u64 = 1 << 32;
    const LEASE_SHIFT: u32 = 33;

    /// Says that the supervisor is serving this lease.
    #[inline(always)]
    fn serving(lease: u64) -> Self {
        Self((lease + 1) << Self::LEASE_SHIFT)
    }

    /// `hub` must be valid.
    #[inline(always)]
    pub unsafe fn read(hub: *mut Hub) -> Self {
        // SAFETY: the word is in the caller's hub.
        Self(unsafe { OnDevice::new(&raw mut (*hub).flags.proposal) }.load(Relaxed))
    }

    /// `hub` must be valid.
    #[inline(always)]
    unsafe fn write(self, hub: *mut Hub) {
        // SAFETY: the word is in the caller's hub.
        unsafe { OnDevice::new(&raw mut (*hub).flags.proposal) }.store(self.0);
    }

    /// Whether a supervisor that asks its workers has begun this lease. A raw kernel's never asks.
    #[inline(always)]
    pub fn is_of(self, lease: u64) -> bool {
        (self.0 ^ Self::serving(lease).0) >> Self::LEASE_SHIFT == 0
    }

    /// Whether it has opened a round.
    #[inline(always)]
    pub fn is_open(self) -> bool {
        self.0 & Self::OPEN != 0
    }

    #[inline(always)]
    fn awaits_answers(self, tally: Tally) -> bool {
        self.is_open() && (self.0 as u32).wrapping_sub(tally.answers()) as i32 > 0
    }

    #[inline(always)]
    fn next_round(self, tally: Tally) -> Self {
        Self(self.0 >> 32 << 32 | Self::OPEN | u64::from(tally.answers().wrapping_add(tally.present())))
    }
}

/// The workers' three counts. A worker takes back its part of the first two as it leaves.
#[derive(Clone, Copy)]
struct Tally(u64);

impl Tally {
    /// One worker that has begun the lease. A block that has found no room on the GPU yet is not waited for.
    const PRESENT: u64 = 1;
    /// One of those that is not holding.
    const WORKING: u64 = 1 << 16;
    /// One answer, in any round of any lease.
    const ANSWER: u64 = 1 << 32;

    /// `hub` must be valid.
    #[inline(always)]
    unsafe fn read(hub: *mut Hub) -> Self {
        // SAFETY: the word is in the caller's hub.
        Self(unsafe { OnDevice::new(&raw mut (*hub).flags.tally) }.load(Relaxed))
    }

    /// `hub` must be valid.
    #[inline(always)]
    unsafe fn add(hub: *mut Hub, change: u64) {
        // SAFETY: the word is in the caller's hub, and is only read or updated atomically.
        unsafe { AtomicU64::from_ptr(&raw mut (*hub).flags.tally) }.fetch_add(change, Relaxed);
    }

    #[inline(always)]
    fn present(self) -> u32 {
        u32::from(self.0 as u16)
    }

    #[inline(always)]
    fn working(self) -> u32 {
        self.0 as u32 >> 16
    }

    #[inline(always)]
    fn answers(self) -> u32 {
        (self.0 >> 32) as u32
    }
}

/// Tells the workers that the supervisor is there, and will end this lease. `hub` must be valid.
#[inline(always)]
pub unsafe fn begin(hub: *mut Hub, lease: u64) {
    // SAFETY: the caller vouches for the hub.
    unsafe { Proposal::serving(lease).write(hub) }
}

/// The supervisor's step once its lease has run out. It says whether to leave now, and otherwise opens a round if one is
/// due. One lane calls it, after [`begin`] with the same `hub`.
#[inline(always)]
pub unsafe fn is_reached(hub: *mut Hub) -> bool {
    // SAFETY: the caller vouches for the hub.
    let (proposal, tally, leave) =
        unsafe { (Proposal::read(hub), Tally::read(hub), OnDevice::new(&raw mut (*hub).flags.leave).load(Relaxed)) };
    // A worker that has panicked never answers, and has dismissed the others for good.
    if tally.working() == 0 || leave == u64::MAX {
        return true;
    }
    if !proposal.awaits_answers(tally) {
        // SAFETY: the caller vouches for the hub.
        unsafe { proposal.next_round(tally).write(hub) };
    }
    false
}

/// A worker's side of the agreement, for one lease. One lane uses it, and each `hub` must be the same valid one.
#[repr(C)]
pub struct Consent {
    /// When its latest logical block started, and how long the longest took.
    started_at: u64,
    longest: u64,
    /// The round that it answered last, and when it may give up holding for that.
    answered: Proposal,
    patient_until: u64,
    is_holding: bool,
}

impl Consent {
    /// Counts the worker as present and working.
    #[inline(always)]
    pub unsafe fn arrive(hub: *mut Hub) -> Self {
        // SAFETY: the caller vouches for the hub.
        unsafe { Tally::add(hub, Tally::PRESENT + Tally::WORKING) };
        Self { started_at: 0, longest: 0, answered: Proposal(0), patient_until: 0, is_holding: false }
    }

    /// Takes the worker out of the counts. That is an answer too, in case a round has counted on one.
    #[inline(always)]
    pub unsafe fn depart(&self, hub: *mut Hub) {
        let working = if self.is_holding { 0 } else { Tally::WORKING };
        // SAFETY: the caller vouches for the hub.
        unsafe { Tally::add(hub, Tally::ANSWER - Tally::PRESENT - working) };
    }

    #[inline(always)]
    pub fn note_start(&mut self, now: u64) {
        self.started_at = now;
    }

    #[inline(always)]
    pub fn note_end(&mut self, now: u64) {
        self.longest = self.longest.max(now.saturating_sub(self.started_at));
    }

    /// Answers an open round if it is new, and says whether the worker must hold.
    #[inline(always)]
    pub unsafe fn holds(&mut self, hub: *mut Hub, proposal: Proposal, now: u64, has_work: bool) -> bool {
        if self.answered != proposal {
            let working = if self.is_holding { 0 } else { Tally::WORKING };
            // SAFETY: the caller vouches for the hub.
            unsafe { Tally::add(hub, Tally::ANSWER - working) };
            self.answered = proposal;
            self.patient_until = now + 2 * self.longest + LEAST_PATIENCE;
            self.is_holding = true;
        } else if self.is_holding && has_work && now >= self.patient_until {
            // SAFETY: the caller vouches for the hub.
            unsafe {
                if proposal.awaits_answers(Tally::read(hub)) {
                    Tally::add(hub, Tally::WORKING);
                    self.is_holding = false;
                }
            }
        }
        self.is_holding
    }
}

#[cfg(test)]
mod tests {
    use std::vec::Vec;

    use super::*;

    /// Workers that are always busy, each with logical blocks of its own length and a random part of the first one left.
    /// Gives the time that agreement takes, and the time that each worker held.
    fn agree(lengths: &[u64], supervisor_looks_every: u64) -> (u64, Vec<u64>) {
        const STEP: u64 = 5000;
        // SAFETY: a hub is all numbers.
        let mut hub = unsafe { std::boxed::Box::<Hub>::new_zeroed().assume_init() };
        let hub = &raw mut *hub;
        let mut dice = fastrand::Rng::with_seed(3);
        let mut held = std::vec![0; lengths.len()];
        // SAFETY: the hub outlives all of this.
        unsafe {
            begin(hub, 7);
            let mut workers = Vec::from_iter(lengths.iter().map(|&length| (Consent::arrive(hub), dice.u64(..=length))));
            for now in (0..).step_by(STEP as usize).take(1_000_000) {
                if now % supervisor_looks_every == 0 && is_reached(hub) {
                    workers.iter().for_each(|(consent, _)| consent.depart(hub));
                    assert_eq!(Tally::read(hub).0 as u32, 0, "the next lease starts from no workers");
                    return (now, held);
                }
                for (i, (consent, busy_until)) in workers.iter_mut().enumerate().filter(|(_, (_, end))| *end <= now) {
                    consent.longest = lengths[i];
                    match consent.holds(hub, Proposal::read(hub), now, true) {
                        true => held[i] += STEP,
                        false => *busy_until = now + lengths[i],
                    }
                }
            }
        }
        panic!("the lease never ended");
    }

    #[test]
    fn workers_that_are_always_busy_agree_within_a_few_of_their_longest_blocks() {
        let ladder = Vec::from_iter((0..12).map(|step| 10_000 << step));
        for lengths in [&[10_000; 131][..], &[1_000_000; 131], &[10_000, 1_000_000, 30_000_000, 30_000_000], &ladder] {
            let longest = *lengths.last().unwrap();
            for looks_every in [5000, 10_000_000] {
                let (took, _) = agree(lengths, looks_every);
                assert!(took <= 4 * longest + 4 * looks_every, "{lengths:?} took {took}");
            }
        }
    }

    #[test]
    fn quick_workers_go_on_beside_a_slow_one() {
        let (took, held) = agree(&[10_000, 1_000_000, 500_000_000], 5000);
        assert!(took > 50_000_000 && held[0] < 1_000_000 && held[1] < 5_000_000, "{took} and {held:?}");
    }
}
