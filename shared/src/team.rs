//! The device memory through which a team's members talk, and the steps whose orderings matter.
//!
//! A *team* is a child whose logical blocks, its *members*, run at the same time on the first so many workers. A service runs
//! one at a time. Each of its collectives is a *step*, in which every member writes and then waits for all the others. So no
//! member is ever two steps ahead of another, and two sets of words can take turns.

use core::sync::atomic::Ordering::{Acquire, Release};

use crate::control_block::MAX_SHARES;
use crate::task_queue::DeviceAtom;

/// The most [tagged words](crate::tagged) that one step exchanges.
pub const EXCHANGE_WORDS: usize = 1 << 16;

/// The part of the control block that teams use.
#[repr(C, align(128))]
pub struct TeamArea {
    /// For even steps and for odd ones, the count of [`arrive`]. Each has a cache line.
    pub arrivals: [[u64; 16]; 2],
    /// For even steps and for odd ones, the values that members exchange.
    pub exchanges: [[u64; EXCHANGE_WORDS]; 2],
    /// For each member, its count of signals, tagged with its team. Each has a sector of the cache.
    pub signals: [[u64; 4]; MAX_SHARES],
    /// For each member that has waited long, what it waits for, tagged with the latest `probe`.
    pub waits: [u64; MAX_SHARES],
    /// The first member's step and the two counts of arrivals, for members that the last team did not have.
    pub progress: [u64; 3],
    /// The lease's number plus one, above 16 bits that count the workers which have begun it.
    pub roll: u64,
    /// A position in the task queue. The lease waits to end until the teams before it have finished.
    pub closing: u64,
    /// Another. Other children wait for the teams before it.
    pub crowded: u64,
    /// The number of the supervisor's latest question whether all members wait, or [`STUCK`].
    pub probe: u64,
    /// The sum of the last answers to that, tagged with how many in a row have been the same.
    pub verdicts: u64,
}

/// The `probe` once no member can ever go on.
pub const STUCK: u64 = u64::MAX;

/// What each member adds to the count at the barrier on this line of the source. Members at different barriers never make the
/// count that any of them waits for.
#[inline(always)]
pub const fn weight(line: u32) -> u32 {
    line << (MAX_SHARES.ilog2() + 1) | 1
}

/// Counts a member in at a barrier.
#[inline(always)]
pub fn arrive<A: DeviceAtom>(arrivals: A, weight: u32) {
    // Pairs with `have_arrived`. Every addition continues the releases before it, so the full count carries all the members'.
    A::fence(Release);
    arrivals.add(weight.into());
}

/// Whether the count has reached `goal`. If so, the member sees what every other wrote before it arrived.
#[inline(always)]
pub fn have_arrived(arrivals: impl DeviceAtom, goal: u32) -> bool {
    arrivals.load(Acquire) as u32 == goal
}

/// A word through which the supervisor's scheduler and its poller agree that no lease ends while a team runs. A member that
/// left would be waited for by the others, and the next lease would wait for those.
pub trait Gate: Copy {
    /// Sets these bits, and gives the word as it was, in one atomic and relaxed step.
    fn set(self, bits: u32) -> u32;
    /// Clears these bits in the same way.
    fn clear(self, bits: u32);
}

/// The gate's bit for a team that has been launched and has not finished.
pub const RUNNING: u32 = 1;
/// The gate's bit for a lease that is to end.
pub const CLOSED: u32 = 2;

/// Whether a team may be launched. If so, the gate shows it as running until that bit is cleared.
#[inline(always)]
pub fn try_admit(gate: impl Gate) -> bool {
    let was = gate.set(RUNNING);
    if was == CLOSED {
        gate.clear(RUNNING);
    }
    was == 0
}

/// Admits no more teams in this lease, and returns whether the last has finished.
#[inline(always)]
pub fn try_close(gate: impl Gate) -> bool {
    gate.set(CLOSED) & RUNNING == 0
}
