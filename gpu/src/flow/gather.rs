//! Combining the results of a finished child's shares.

use bytemuck::Pod;

use super::ids::ChildSummary;
use super::state::SchedulerWarp;
use crate::collectives::warp;
use crate::primitives::WARP;

const LANES: u32 = WARP as u32;
/// Results that each lane loads at once, so that the loads overlap.
const DEPTH: u32 = 5;

/// A finished child, whose results the warp has acquired.
pub struct Gather {
    pub(super) scheduler: SchedulerWarp,
    pub(super) entry: u32,
    pub(super) child: ChildSummary,
}

impl Gather {
    /// The child's number.
    #[inline(always)]
    pub fn child(&self) -> u32 {
        self.child.number()
    }

    /// Combines the results in an order that depends only on how many there are, and keeps the outcome in the child's slot.
    ///
    /// # Safety
    ///
    /// `R` must be the child's result.
    #[inline(always)]
    pub unsafe fn with<R: Pod>(self, combine: impl Fn(R, R) -> R) {
        let role = self.scheduler.role;
        let slot = self.child.slot();
        // A child that was cancelled has no handle, and may have no results.
        if role.record(slot.flow()).held.get() & slot.bit() == 0 {
            return;
        }
        let shares = self.child.shares();
        let lane = self.scheduler.lane();
        let control_block = role.control_block();
        // SAFETY: every share wrote an `R` before it was counted, and the scheduler has acquired the count.
        let result = |share: u32| unsafe { control_block.result(self.entry, share.min(shares - 1)).cast::<R>().read() };

        // Each lane combines the shares whose number is its own, modulo 32.
        let mut value = R::zeroed();
        let mut first = lane;
        while first < shares {
            let loaded: [R; DEPTH as usize] = core::array::from_fn(|i| result(first + i as u32 * LANES));
            for (i, &other) in loaded.iter().enumerate() {
                match first + i as u32 * LANES {
                    share if share == lane => value = other,
                    share if share < shares => value = combine(value, other),
                    _ => {}
                }
            }
            first += DEPTH * LANES;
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
    }
}
