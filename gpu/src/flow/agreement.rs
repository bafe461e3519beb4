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

use core::cell::Cell;

use dwell_shared::steps::Atom;

use crate::context::ControlBlockRef;

/// Nanoseconds for which even a worker with no long logical block holds.
const LEAST_PATIENCE: u64 = 100_000;

/// What the supervisor says to its workers. From the top it has the lease's number plus one, a bit for an open round, and
/// the count of answers at which that round is complete.
#[derive(Clone, Copy, Default, PartialEq)]
#[repr(transparent)]
pub struct Proposal(u64);

impl Proposal {
    const OPEN: u64 = 1 << 32;
    const LEASE_SHIFT: u32 = 33;

    /// Says that the supervisor is serving this lease.
    #[inline(always)]
    fn serving(lease: u64) -> Self {
        Self((lease + 1) << Self::LEASE_SHIFT)
    }

    #[inline(always)]
    pub fn read(shared: ControlBlockRef) -> Self {
        Self(shared.proposal().read())
    }

    #[inline(always)]
    fn write(self, shared: ControlBlockRef) {
        shared.proposal().store(self.0);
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

    #[inline(always)]
    fn read(shared: ControlBlockRef) -> Self {
        Self(shared.tally().read())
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

/// Tells the workers that the supervisor is there, and will end this lease.
#[inline(always)]
pub fn begin(shared: ControlBlockRef, lease: u64) {
    Proposal::serving(lease).write(shared);
}

/// The supervisor's step once its lease has run out. It returns whether to leave now, and otherwise opens a round if one is
/// due. The lane that called [`begin`] calls it.
#[inline(always)]
pub fn is_reached(shared: ControlBlockRef) -> bool {
    let proposal = Proposal::read(shared);
    let tally = Tally::read(shared);
    // A worker that has panicked never answers, and has dismissed the others for good.
    let has_faulted = shared.leave().read() == u64::MAX;
    if tally.working() == 0 || has_faulted {
        return true;
    }
    if !proposal.awaits_answers(tally) {
        proposal.next_round(tally).write(shared);
    }
    false
}

/// A worker's side of the agreement, for one lease. One lane uses it.
#[derive(Default)]
#[repr(C)]
pub struct Consent {
    /// When its latest logical block started.
    started_at: Cell<u64>,
    /// How long its longest logical block took.
    longest: Cell<u64>,
    /// The round that it answered last.
    answered: Cell<Proposal>,
    /// When it may give up holding for that round.
    patient_until: Cell<u64>,
    is_holding: Cell<bool>,
}

impl Consent {
    /// Begins a lease, and counts the worker as present and working.
    #[inline(always)]
    pub fn arrive(&self, shared: ControlBlockRef) {
        shared.add_to_tally(Tally::PRESENT + Tally::WORKING);
        self.longest.set(0);
        self.answered.set(Proposal::default());
        self.is_holding.set(false);
    }

    /// Takes the worker out of the counts. That is an answer too, in case a round has counted on one.
    #[inline(always)]
    pub fn depart(&self, shared: ControlBlockRef) {
        shared.add_to_tally(Tally::ANSWER - Tally::PRESENT - self.working());
    }

    #[inline(always)]
    pub fn note_start(&self, now: u64) {
        self.started_at.set(now);
    }

    /// When the running logical block started.
    #[inline(always)]
    pub fn started_at(&self) -> u64 {
        self.started_at.get()
    }

    #[inline(always)]
    pub fn note_end(&self, now: u64) {
        self.longest.update(|longest| longest.max(now.saturating_sub(self.started_at.get())));
    }

    /// Answers an open round if it is new, and returns whether the worker must hold.
    #[inline(always)]
    pub fn holds(&self, shared: ControlBlockRef, proposal: Proposal, now: u64, has_work: bool) -> bool {
        if self.answered.get() != proposal {
            shared.add_to_tally(Tally::ANSWER - self.working());
            self.answered.set(proposal);
            self.patient_until.set(now + 2 * self.longest.get() + LEAST_PATIENCE);
            self.is_holding.set(true);
        } else if self.is_holding.get()
            && has_work
            && now >= self.patient_until.get()
            && proposal.awaits_answers(Tally::read(shared))
        {
            shared.add_to_tally(Tally::WORKING);
            self.is_holding.set(false);
        }
        self.is_holding.get()
    }

    /// Its part of the tally's count of workers that are working.
    #[inline(always)]
    fn working(&self) -> u64 {
        if self.is_holding.get() { 0 } else { Tally::WORKING }
    }
}

#[cfg(test)]
mod tests {
    use std::vec::Vec;

    use dwell_shared::control_block::ControlBlock;

    use super::*;

    /// Workers that are always busy, each with logical blocks of its own length and a random part of the first one left.
    /// Gives the time that agreement takes, and the time that each worker held.
    fn agree(lengths: &[u64], supervisor_looks_every: u64) -> (u64, Vec<u64>) {
        const STEP: u64 = 5000;
        // SAFETY: a control block is all numbers.
        let mut memory = unsafe { std::boxed::Box::<ControlBlock>::new_zeroed().assume_init() };
        // SAFETY: the memory outlives this function's use of it.
        let shared = unsafe { ControlBlockRef::new_unchecked(&raw mut *memory as u64) };
        let mut random = fastrand::Rng::with_seed(3);
        let mut held = std::vec![0; lengths.len()];
        let mut workers = Vec::from_iter(lengths.iter().map(|&length| (Consent::default(), random.u64(..=length))));
        begin(shared, 7);
        workers.iter().for_each(|(consent, _)| consent.arrive(shared));
        for now in (0..).step_by(STEP as usize).take(1_000_000) {
            if now % supervisor_looks_every == 0 && is_reached(shared) {
                workers.iter().for_each(|(consent, _)| consent.depart(shared));
                assert_eq!(Tally::read(shared).0 as u32, 0, "the next lease starts from no workers");
                return (now, held);
            }
            for (i, (consent, busy_until)) in workers.iter_mut().enumerate().filter(|(_, (_, end))| *end <= now) {
                consent.longest.set(lengths[i]);
                match consent.holds(shared, Proposal::read(shared), now, true) {
                    true => held[i] += STEP,
                    false => *busy_until = now + lengths[i],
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
