//! Polling one child, and combining the results of its shares once it has finished.

use bytemuck::Pod;
use dwell_shared::control_block::TAGGED_RESULT;
use dwell_shared::tagged::{self, TaggedWord};
use dwell_shared::task_queue;

use super::ids::ChildSummary;
use super::state::SchedulerWarp;
use crate::collectives::warp;
use crate::hardware;
use crate::primitives::WARP;

const LANES: u32 = WARP as u32;
/// Results that each lane loads at once, so that the loads overlap.
const DEPTH: u32 = 5;

/// A child that may have finished.
pub struct Gather {
    pub(super) scheduler: SchedulerWarp,
    pub(super) entry: u32,
    pub(super) child: ChildSummary,
    /// Its entry's count of completions once it has finished.
    pub(super) finished_at_count: u32,
    /// Whether the warp has acquired that count already.
    pub(super) is_counted: bool,
}

impl Gather {
    /// The child's number.
    #[inline(always)]
    pub fn child(&self) -> u32 {
        self.child.number()
    }

    /// Whether all its shares are complete. If so, the warp sees what they have published.
    #[inline(always)]
    pub fn is_complete(&self) -> bool {
        self.is_counted || self.reads_full_count()
    }

    #[inline(always)]
    fn reads_full_count(&self) -> bool {
        let count = self.scheduler.role.control_block().completions(self.entry);
        hardware::ballot(task_queue::read_completions(count) != self.finished_at_count) == 0
    }

    /// Returns whether the child has finished. If so it has combined the results, in an order that depends only on how many
    /// there are, and kept the outcome in the child's slot.
    ///
    /// # Safety
    ///
    /// `R` must be the child's result.
    #[inline(always)]
    pub unsafe fn with<R: Pod>(self, combine: impl Fn(R, R) -> R) -> bool {
        let role = self.scheduler.role;
        let slot = self.child.slot();
        let is_tagged = size_of::<R>() <= TAGGED_RESULT;
        // A child that was cancelled has no handle, and may have no results.
        if role.record(slot.flow()).held.get() & slot.bit() == 0 {
            return self.is_complete();
        } else if !is_tagged && !self.is_complete() {
            return false;
        }
        let shares = self.child.shares();
        let lane = self.scheduler.lane();

        // Each lane combines the shares whose number is its own, modulo 32.
        let mut value = R::zeroed();
        let mut start = 0;
        while start < shares {
            let share = |i: usize| start + lane + i as u32 * LANES;
            // SAFETY: the result is an `R`, and the count has been acquired unless it is tagged.
            let loaded: [_; DEPTH as usize] =
                core::array::from_fn(|i| unsafe { self.result::<R>(share(i).min(shares - 1)) });
            // With no branch before it, the count is read in the same trip as the results. The user's code must see no stale one.
            let has_stale = || hardware::ballot(loaded.iter().any(|(_, is_fresh)| !is_fresh)) != 0;
            if is_tagged && !self.reads_full_count() | has_stale() {
                return false;
            }
            for (i, &(other, _)) in loaded.iter().enumerate() {
                match share(i) {
                    share if share == lane => value = other,
                    share if share < shares => value = combine(value, other),
                    _ => {}
                }
            }
            start += DEPTH * LANES;
        }
        for step in (0..const { WARP.ilog2() }).map(|level| 1 << level) {
            let other = warp::shuffle(value, (lane + step) as usize);
            if lane + step < shares.min(LANES) {
                value = combine(value, other);
            }
        }
        if lane == 0 {
            // SAFETY: `Child::new` has checked that an `R` fits, and the flow reads it only in a later turn.
            unsafe { role.child(slot).result.get().cast::<R>().write(value) };
        }
        true
    }

    /// One share's result, and whether that has arrived. A large one must be an `R` whose count has been acquired.
    #[inline(always)]
    unsafe fn result<R: Pod>(&self, share: u32) -> (R, bool) {
        let role = self.scheduler.role;
        if size_of::<R>() > TAGGED_RESULT {
            // SAFETY: every share wrote an `R` before it was counted.
            return (unsafe { role.control_block().result(self.entry, share).cast::<R>().read() }, true);
        }
        let tag = role.child(self.child.slot()).tag.get();
        let words = role.control_block().tagged_result(self.entry, share).read_pair().map(TaggedWord);
        let mut payloads = words.iter().map(|word| word.payload());
        let result = tagged::map_payloads(R::zeroed(), |_| payloads.next().unwrap_or_default());
        (result, (words[0].tag() == tag) & (words[1].tag() == tag))
    }
}
