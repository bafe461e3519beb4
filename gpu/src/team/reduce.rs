//! Combining a value from each member.

use bytemuck::Pod;
use dwell_shared::control_block::MAX_SHARES;
use dwell_shared::tagged;

use super::exchange::{Exchange, words};
use super::handle::Team;
use crate::collectives::loops::{rolled, unrolled};
use crate::collectives::{block::Block, number::Number, per_lane::PerLane, warp};
use crate::hardware;
use crate::primitives::{Fold, WARP};

impl Team {
    /// Combines each member's `value`, and gives all the same result. `combine` should be associative and commutative, and `T`
    /// is 32 bytes at most. The order depends only on the team's size and the number of lanes.
    ///
    /// ```
    /// # use dwell_gpu::*;
    /// # fn example(block: &mut Block, team: &mut Team, sum: f32, count: f32) {
    /// // Two sums for the price of one.
    /// let [sum, count] = team.reduce(block, [sum, count], [0.0; 2], |a, b| [a[0] + b[0], a[1] + b[1]]);
    /// # }
    /// ```
    #[inline(always)]
    #[track_caller]
    pub fn reduce<T: Pod>(
        &mut self,
        block: &mut Block,
        value: T,
        identity: T,
        combine: impl Fn(T, T) -> T + Sync,
    ) -> T {
        self.combine(block, value, identity, &combine, |own| warp::reduce(own, &combine))
    }

    /// As [`reduce`](Self::reduce), for a value from each lane of each member. It is quicker than a reduction over the block and
    /// then one over the team.
    #[inline(always)]
    #[track_caller]
    pub fn reduce_lanes<T: Pod>(
        &mut self,
        block: &mut Block,
        values: &PerLane<T>,
        identity: T,
        combine: impl Fn(T, T) -> T + Sync,
    ) -> T {
        let _inside = hardware::collective();
        let mut own = block.gather(block.width(), warp::reduce(values.0, &combine), identity);
        // Only the first lane's is sent.
        if block.lane() < WARP as u32 {
            own = warp::reduce_groups(block.width(), own, &combine);
        }
        self.reduce(block, own, identity, combine)
    }

    /// The sum of each member's `value`. Integers wrap.
    #[inline(always)]
    #[track_caller]
    pub fn sum<T: Number>(&mut self, block: &mut Block, value: T) -> T {
        self.fold(block, Fold::Sum, value)
    }

    /// The least of each member's `value`.
    #[inline(always)]
    #[track_caller]
    pub fn min<T: Number>(&mut self, block: &mut Block, value: T) -> T {
        self.fold(block, Fold::Min, value)
    }

    /// The greatest of each member's `value`.
    #[inline(always)]
    #[track_caller]
    pub fn max<T: Number>(&mut self, block: &mut Block, value: T) -> T {
        self.fold(block, Fold::Max, value)
    }

    /// Whether any member's `vote` holds.
    #[inline(always)]
    #[track_caller]
    pub fn any(&mut self, block: &mut Block, vote: bool) -> bool {
        self.max(block, u32::from(vote)) != 0
    }

    /// Whether every member's `vote` holds.
    #[inline(always)]
    #[track_caller]
    pub fn all(&mut self, block: &mut Block, vote: bool) -> bool {
        !self.any(block, !vote)
    }

    /// The `value` of member `from`, on whom all must agree. `T` is 32 bytes at most.
    ///
    /// # Panics
    ///
    /// If there is no such member.
    #[inline(always)]
    #[track_caller]
    pub fn broadcast<T: Pod>(&mut self, block: &mut Block, value: T, from: usize) -> T {
        let _inside = hardware::collective();
        assert!(from < self.size(), "no such member in the team");
        hardware::broadcasts(self.step, from);
        let either = |a: T, b: T| {
            let mut i = 0..;
            tagged::map_payloads(a, |word| word | i.next().map_or(0, |i| tagged::payload_of(&b, i)))
        };
        self.reduce(block, if from == self.index() { value } else { T::zeroed() }, T::zeroed(), either)
    }

    #[inline(always)]
    #[track_caller]
    fn fold<T: Number>(&mut self, block: &mut Block, fold: Fold, value: T) -> T {
        self.combine(block, value, T::identity(fold), |a, b| T::combine(fold, a, b), |own| warp::fold(fold, own))
    }

    /// Each lane takes some members' values, each warp combines its lanes' `over_warp`, and every lane combines the warps'.
    #[inline(always)]
    #[track_caller]
    fn combine<T: Pod>(
        &mut self,
        block: &mut Block,
        value: T,
        identity: T,
        combine: impl Fn(T, T) -> T,
        over_warp: impl Fn(T) -> T,
    ) -> T {
        const { assert!(align_of::<T>() <= 16, "such a value may be aligned to 16 bytes at most") };
        let _inside = hardware::collective();
        let (lane, lanes) = (block.lane(), block.lanes() as u32);
        // First comes the first word of each member's value, and so on.
        let exchange = Exchange::begin::<T>(self, block, (MAX_SHARES * words::<T>()) as u32);
        if lane == 0 {
            exchange.fence();
            exchange.post(self.index, MAX_SHARES as u32, value);
        }
        let totals = block.scratch::<T>();
        // The last of several warps to poll is later than one alone. But one alone would take long over many words, and
        // would need a second fence.
        let is_alone = words::<T>() == 1 && !exchange.is_fenced;
        let warps = if is_alone { 1 } else { lanes.min(self.size).div_ceil(WARP as u32) };
        if lane / (WARP as u32) < warps {
            let own = if is_alone {
                self.combine_pairs(exchange, lane, identity, &combine)
            } else {
                self.combine_members(exchange, (lane, lanes), identity, &combine)
            };
            let total = over_warp(own);
            if lane.is_multiple_of(WARP as u32) {
                // SAFETY: each warp has a slot in the scratch space, and the barrier below comes before the reads.
                unsafe { totals.add(lane as usize / WARP).write(total) };
            }
        }
        block.sync();
        hardware::passed_step(exchange.step.number, self.size);
        // SAFETY: each of the first `warps` has written its slot.
        let total_of = |warp: u32| unsafe { totals.add(warp as usize).read() };
        rolled(1..warps).fold(total_of(0), |total, warp| combine(total, total_of(warp)))
    }

    /// Combines the values of one word that a lane of the first warp takes: a pair of members, and every 32nd pair after.
    #[inline(always)]
    #[track_caller]
    fn combine_pairs<T: Pod>(&self, exchange: Exchange, lane: u32, identity: T, combine: impl Fn(T, T) -> T) -> T {
        const STRIDE: u32 = 2 * WARP as u32;
        const DEPTH: usize = 3;
        let mut own = identity;
        let mut first = 2 * lane;
        while first < self.size {
            hardware::keep_rolled();
            let pairs = exchange.await_pairs::<DEPTH>(self, first, STRIDE, self.size);
            let value = |i: usize, which: usize| {
                let is_member = first + i as u32 * STRIDE + (which as u32) < self.size;
                if is_member { tagged::map_payloads(identity, |_| pairs[i][which]) } else { identity }
            };
            let [a, b, c]: [T; DEPTH] = unrolled(|i| combine(value(i, 0), value(i, 1)));
            own = combine(combine(own, a), combine(b, c));
            first += DEPTH as u32 * STRIDE;
        }
        own
    }

    /// Combines the values that a lane takes otherwise: the member of its own number, and on from there.
    #[inline(always)]
    #[track_caller]
    fn combine_members<T: Pod>(
        &self,
        exchange: Exchange,
        (lane, lanes): (u32, u32),
        identity: T,
        combine: impl Fn(T, T) -> T,
    ) -> T {
        let mut own = identity;
        let mut member = lane;
        while member < self.size {
            hardware::keep_rolled();
            let mut seen = (identity, false);
            self.wait(exchange.step.tag, || {
                seen = exchange.poll(member, MAX_SHARES as u32);
                seen.1
            });
            own = if member == lane { seen.0 } else { combine(own, seen.0) };
            member += lanes;
        }
        own
    }
}
