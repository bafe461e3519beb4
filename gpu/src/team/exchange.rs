//! Collectives that move values among a team's members, as tagged words.
//!
//! A value is its own flag, so an exchange takes one trip through memory. It needs a fence only to publish what the member
//! has written to buffers, and the builder knows whether there can be any such write.

use core::array;

use bytemuck::Pod;
use dwell_shared::tagged::{self, PAYLOAD_BYTES, TaggedWord};
use dwell_shared::team::EXCHANGE_WORDS;

use super::handle::{Step, Team};
use crate::collectives::array::{OnChip, sealed::Open};
use crate::collectives::{block::Block, number::Number, warp};
use crate::context::{ControlBlockRef, WARP_SLOT};
use crate::hardware;
use crate::primitives::{BufferUse, Fold, WARP};

/// Reads of one address take turns. So a short exchange is written this often, and each member reads one copy.
const COPIES: u32 = 4;
/// The most words in such an exchange.
const SHORT: u32 = 4096;
/// The words that each lane of a gather loads at once.
const DEPTH: usize = 8;

const fn words<T>() -> usize {
    size_of::<T>().div_ceil(PAYLOAD_BYTES)
}

/// The words of one step, which hold `count` values: first the first word of each, and so on.
#[derive(Clone, Copy)]
struct Exchange {
    shared: ControlBlockRef,
    step: Step,
    count: u32,
    is_short: bool,
    /// Where this member's copy starts.
    own_copy: u32,
    /// Whether it also orders writes to buffers.
    is_fenced: bool,
}

impl Exchange {
    #[inline(always)]
    #[track_caller]
    fn begin<T>(team: &mut Team, block: &mut Block, count: u32) -> Self {
        const { assert!(size_of::<T>() > 0 && size_of::<T>() <= WARP_SLOT, "a team exchanges values of 1 to 32 bytes") };
        let is_fenced = hardware::buffer_use() == BufferUse::WRITTEN;
        if is_fenced {
            block.sync();
        }
        hardware::count_buffer_use();
        let step = team.next_step();
        if block.lane() == 0 {
            hardware::entered_step(step.number);
        }
        let is_short = count * words::<T>() as u32 <= SHORT;
        let own_copy = if is_short { team.index % COPIES * SHORT } else { 0 };
        Self { shared: team.shared(), step, count, is_short, own_copy, is_fenced }
    }

    /// It must come before this lane's first `post`.
    #[inline(always)]
    fn release(self) {
        if self.is_fenced {
            // Pairs with `poll`. The barrier in `begin` has ordered the other lanes' writes before it.
            hardware::device_fence();
        }
    }

    #[inline(always)]
    fn post<T: Pod>(self, place: u32, value: T) {
        for copy in (0..COPIES).filter(|&copy| copy == 0 || self.is_short) {
            for i in 0..words::<T>() {
                let word = TaggedWord::new(self.step.tag, tagged::payload_of(&value, i));
                self.shared.exchange(self.step.number, copy * SHORT + i as u32 * self.count + place).post(word.0);
            }
        }
    }

    /// Reads a value, and says whether all of it has come.
    #[inline(always)]
    fn poll<T: Pod>(self, place: u32) -> (T, bool) {
        let mut has_come = true;
        let mut i = 0;
        let value = tagged::map_payloads(T::zeroed(), |_| {
            let word = self.shared.exchange(self.step.number, self.own_copy + i * self.count + place);
            i += 1;
            // Every word follows the fence, so it is enough to acquire the last. Loads after that would wait for it.
            let word = TaggedWord(word.poll(self.is_fenced && i as usize == words::<T>()));
            has_come &= word.tag() == self.step.tag;
            word.payload()
        });
        (value, has_come)
    }
}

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

    /// The `value` of member `from`. `T` is 32 bytes at most.
    ///
    /// # Panics
    ///
    /// If there is no such member.
    #[inline(always)]
    #[track_caller]
    pub fn broadcast<T: Pod>(&mut self, block: &mut Block, value: T, from: usize) -> T {
        assert!(from < self.size(), "no such member in the team");
        let either = |a: T, b: T| {
            let mut i = 0..;
            tagged::map_payloads(a, |word| word | i.next().map_or(0, |i| tagged::payload_of(&b, i)))
        };
        self.reduce(block, if from == self.index() { value } else { T::zeroed() }, T::zeroed(), either)
    }

    /// Replaces each element of every member's `array`. Element `i` is worked out once, as `new(i, array)` by the member in whose
    /// [`share`](Self::share) it lies, while the array still has its old values. An element is 32 bytes at most.
    ///
    /// ```
    /// # use dwell_gpu::*;
    /// # fn example(block: &mut Block, team: &mut Team, matrix: Rows<f32>, x: &mut OnChip<f32, 768>) {
    /// // Multiplies `x` by a matrix, with some rows to each member.
    /// team.all_gather(block, x, |row, x| matrix[row].iter().zip(x).map(|(a, x)| a * x).sum());
    /// # }
    /// ```
    ///
    /// # Panics
    ///
    /// If the array has more than 65,536 elements, or more than 256 KiB with each rounded up to 4 bytes.
    #[inline(always)]
    #[track_caller]
    pub fn all_gather<T: Pod, const N: usize>(
        &mut self,
        block: &mut Block,
        array: &mut OnChip<T, N>,
        new: impl Fn(usize, &[T]) -> T + Sync,
    ) {
        let _inside = hardware::collective();
        assert!(array.len() * words::<T>() <= EXCHANGE_WORDS, "the array is too long for a team to gather");
        let len = array.len() as u32;
        let (lane, lanes) = (block.lane(), block.lanes() as u32);
        // A member with no share writes a blank, since every member must be heard in every step.
        let exchange = Exchange::begin::<T>(self, block, len.max(self.size));
        let own = self.share(exchange.count as usize);
        let mut place = own.start as u32 + lane;
        if place < own.end as u32 {
            exchange.release();
        }
        while place < own.end as u32 {
            hardware::keep_rolled();
            exchange.post(place, if place < len { new(place as usize, array) } else { T::zeroed() });
            place += lanes;
        }
        array.touch(&mut block.changed);
        block.sync();

        // SAFETY: there is a barrier on each side, and each element has one lane.
        let (elements, _) = unsafe { array.cells() }.parts;
        let depth = const { DEPTH / words::<T>() } as u32;
        let mut first = 0;
        while first < exchange.count {
            hardware::keep_rolled();
            let place = |i: usize| first + i as u32 * lanes + lane;
            let is_own = |i: usize, end| ((i as u32) < depth) & (first + i as u32 * lanes < end) & (place(i) < end);
            let mut values = [(T::zeroed(), true); DEPTH];
            self.wait(exchange.step.tag, || {
                values = array::from_fn(|i| {
                    if is_own(i, exchange.count) { exchange.poll(place(i)) } else { (T::zeroed(), true) }
                });
                values.iter().fold(true, |all, &(_, has_come)| all & has_come)
            });
            for (i, &(value, _)) in values.iter().enumerate().filter(|&(i, _)| is_own(i, len)) {
                // SAFETY: the place is below the array's length.
                unsafe { elements.add(place(i) as usize).write(value) };
            }
            first += depth * lanes;
        }
        block.sync();
        hardware::passed_step(exchange.step.number, self.size);
    }

    #[inline(always)]
    #[track_caller]
    fn fold<T: Number>(&mut self, block: &mut Block, fold: Fold, value: T) -> T {
        self.combine(block, value, T::identity(fold), |a, b| T::combine(fold, a, b), |own| warp::fold(fold, own))
    }

    /// Each lane takes a member's value, each warp combines its lanes' `over_warp`, and every lane combines the warps'.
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
        let exchange = Exchange::begin::<T>(self, block, self.size);
        if lane == 0 {
            exchange.release();
            exchange.post(self.index, value);
        }
        let totals = block.scratch::<T>();
        let warps = self.size.min(lanes).div_ceil(WARP as u32);
        if lane / (WARP as u32) < warps {
            let mut own = identity;
            let mut member = lane;
            while member < self.size {
                hardware::keep_rolled();
                let mut seen = (identity, false);
                self.wait(exchange.step.tag, || {
                    seen = exchange.poll(member);
                    seen.1
                });
                own = if member == lane { seen.0 } else { combine(own, seen.0) };
                member += lanes;
            }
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
        (1..warps).fold(total_of(0), |total, warp| combine(total, total_of(warp)))
    }
}
