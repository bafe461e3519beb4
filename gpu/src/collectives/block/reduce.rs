//! Reductions and scans over the block.

use bytemuck::Pod;

use super::Block;
use crate::collectives::{array::Array, number::Number, per_lane::PerLane, warp};
use crate::context::WARP_SLOT;
use crate::hardware;
use crate::primitives::{Fold, WARP};

impl Block {
    /// Combines `item(i)` for each `i` below `count`. `combine` should be associative and commutative,
    /// and `T` is 32 bytes at most. The order depends only on `count` and the number of lanes.
    ///
    /// ```
    /// # use dwell_gpu::*;
    /// # fn example(block: &mut Block, masks: Slice<u32>) {
    /// let common = block.reduce(masks.len(), u32::MAX, |i| masks.get(i), |a, b| a & b);
    /// # }
    /// ```
    #[inline(always)]
    #[track_caller]
    pub fn reduce<T: Pod>(
        &mut self,
        count: usize,
        identity: T,
        item: impl Fn(usize) -> T + Sync,
        combine: impl Fn(T, T) -> T + Sync,
    ) -> T {
        let mut value = identity;
        self.stride(count, |i| value = combine(value, item(i)));
        self.reduce_lanes(&PerLane(value), identity, combine)
    }

    /// Combines the lanes' values in lane order. `combine` should be associative, and `T` is 32 bytes
    /// at most.
    ///
    /// ```
    /// # use dwell_gpu::*;
    /// # fn example(block: &mut Block, factors: PerLane<f32>) {
    /// let product = block.reduce_lanes(&factors, 1.0, |a, b| a * b);
    /// # }
    /// ```
    #[inline(always)]
    #[track_caller]
    pub fn reduce_lanes<T: Pod>(&mut self, values: &PerLane<T>, identity: T, combine: impl Fn(T, T) -> T + Sync) -> T {
        let _inside = hardware::collective();
        let total = warp::reduce(values.0, &combine);
        warp::reduce_groups(self.width(), self.gather(self.width(), total, identity), &combine)
    }

    /// The sum of `item(i)` for each `i` below `count`. Integers wrap.
    ///
    /// ```
    /// # use dwell_gpu::*;
    /// # fn example(block: &mut Block, a: Slice<f32>, b: Slice<f32>) {
    /// let dot = block.sum(a.len(), |i| a.get(i) * b.get(i));
    /// # }
    /// ```
    #[inline(always)]
    #[track_caller]
    pub fn sum<T: Number>(&mut self, count: usize, item: impl Fn(usize) -> T + Sync) -> T {
        self.fold(Fold::Sum, count, item)
    }

    /// The least `item(i)` for `i` below `count`, or the greatest `T` if there is none.
    ///
    /// ```
    /// # use dwell_gpu::*;
    /// # fn example(block: &mut Block, costs: Slice<u32>) {
    /// // The index travels in the low half of the key.
    /// let cheapest = block.min(costs.len(), |i| u64::from(costs.get(i)) << 32 | i as u64) as u32;
    /// # }
    /// ```
    #[inline(always)]
    #[track_caller]
    pub fn min<T: Number>(&mut self, count: usize, item: impl Fn(usize) -> T + Sync) -> T {
        self.fold(Fold::Min, count, item)
    }

    /// The greatest `item(i)` for `i` below `count`, or the least `T` if there is none.
    ///
    /// ```
    /// # use dwell_gpu::*;
    /// # fn example(block: &mut Block, errors: Slice<f32>) {
    /// let worst = block.max(errors.len(), |i| errors.get(i).abs());
    /// # }
    /// ```
    #[inline(always)]
    #[track_caller]
    pub fn max<T: Number>(&mut self, count: usize, item: impl Fn(usize) -> T + Sync) -> T {
        self.fold(Fold::Max, count, item)
    }

    /// Replaces each element with the combination of those before it, and returns that of all.
    /// `combine` should be associative, and an element is 32 bytes at most.
    ///
    /// ```
    /// # use dwell_gpu::*;
    /// # fn example(block: &mut Block, lengths: &mut OnChip<u32, 256>) {
    /// // Lengths become offsets.
    /// let total = block.scan(lengths, 0, |a, b| a + b);
    /// # }
    /// ```
    #[inline(always)]
    #[track_caller]
    pub fn scan<A: Array>(
        &mut self,
        array: &mut A,
        identity: A::Item,
        combine: impl Fn(A::Item, A::Item) -> A::Item + Sync,
    ) -> A::Item {
        self.writing(array, |block, array| {
            // SAFETY: `writing` holds the barriers.
            let cells = unsafe { array.cells() };
            let lane = block.lane.index();
            let mut carried = identity;
            for tile in 0..cells.len().div_ceil(block.lanes) {
                let i = tile * block.lanes + lane;
                let (in_warp, through) =
                    warp::scan(if i < cells.len() { cells.get(i) } else { identity }, identity, &combine);
                let (before_warp, total) = warp::scan(block.gather(WARP, through, identity), identity, &combine);
                let before = combine(combine(carried, warp::shuffle(before_warp, lane / WARP)), in_warp);
                if i < cells.len() {
                    cells.set(i, before);
                }
                carried = combine(carried, warp::shuffle(total, WARP - 1));
            }
            carried
        })
    }

    #[inline(always)]
    #[track_caller]
    fn fold<T: Number>(&mut self, fold: Fold, count: usize, item: impl Fn(usize) -> T) -> T {
        let _inside = hardware::collective();
        let mut value = T::identity(fold);
        self.stride(count, |i| value = T::combine(fold, value, item(i)));
        match value.fold_warp(fold) {
            Some(total) => warp::fold(fold, self.gather(WARP, total, T::identity(fold))),
            None => self.reduce_lanes(&PerLane(value), T::identity(fold), |a, b| T::combine(fold, a, b)),
        }
    }

    /// The lanes that it takes to reduce a value from each warp.
    #[inline(always)]
    pub(crate) fn width(&self) -> usize {
        // In 32 bits, since Rust-CUDA miscounts the bits of a 64-bit integer.
        ((self.lanes / WARP) as u32).next_power_of_two() as usize
    }

    /// Gives lane `i` of every `width` the value of warp `i`'s last lane, or `identity` if there is no
    /// such warp.
    #[inline(always)]
    pub(crate) fn gather<T: Pod>(&mut self, width: usize, value: T, identity: T) -> T {
        const { assert!(size_of::<T>() <= WARP_SLOT, "a block reduces and scans values of 32 bytes at most") };
        const { assert!(align_of::<T>() <= 16, "such a value may be aligned to 16 bytes at most") };
        let scratch = self.scratch::<T>();
        let lane = self.lane.index();
        // SAFETY: each warp has a slot, and a barrier separates the writes from the reads.
        unsafe {
            if lane % WARP == WARP - 1 {
                scratch.add(lane / WARP).write(value);
            }
            self.sync();
            if lane % width < self.lanes / WARP { scratch.add(lane % width).read() } else { identity }
        }
    }
}
