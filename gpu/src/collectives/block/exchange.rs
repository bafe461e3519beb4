//! Collectives that move values between lanes.

use bytemuck::Pod;
use dwell_shared::manifest::MAX_ALIGN;
use dwell_shared::tagged;

use super::Block;
use crate::collectives::array::Array;
use crate::collectives::per_lane::{Lane, PerLane};
use crate::hardware::atomic::{AtomicU32, Ordering::Relaxed};
use crate::{context, hardware};

impl Block {
    /// The value of lane `from`.
    ///
    /// ```
    /// # use dwell_gpu::*;
    /// # fn example(block: &mut Block, values: PerLane<f32>) {
    /// let last = block.broadcast(&values, block.lanes() - 1);
    /// # }
    /// ```
    ///
    /// # Panics
    ///
    /// If there is no such lane.
    #[inline(always)]
    #[track_caller]
    pub fn broadcast<T: Pod>(&mut self, values: &PerLane<T>, from: usize) -> T {
        let _inside = hardware::collective();
        assert!(from < self.lanes, "no such lane in the block");
        if size_of::<T>() <= context::MIN_SCRATCH && align_of::<T>() <= MAX_ALIGN {
            return self.broadcast_small(values.0, from);
        }
        let mut value = values.0;
        for part in bytemuck::bytes_of_mut(&mut value).chunks_mut(context::MIN_SCRATCH) {
            let mut words = [0u64; context::MIN_SCRATCH / 8];
            bytemuck::bytes_of_mut(&mut words)[..part.len()].copy_from_slice(part);
            let len = part.len();
            part.copy_from_slice(&bytemuck::bytes_of(&self.broadcast_small(words, from))[..len]);
        }
        value
    }

    /// `T` must fit the scratch space.
    #[inline(always)]
    fn broadcast_small<T: Pod>(&mut self, value: T, from: usize) -> T {
        let scratch = self.scratch::<T>();
        // SAFETY: it fits, and a barrier separates the write from the reads.
        unsafe {
            if self.lane.index() == from {
                scratch.write(value);
            }
            self.sync();
            scratch.read()
        }
    }

    /// Gives each lane the value of the lane that `from` names.
    ///
    /// It takes up to eight barriers for every 4 bytes. An [`OnChip`](crate::OnChip) array is faster
    /// where there is room for one.
    ///
    /// ```
    /// # use dwell_gpu::*;
    /// # fn example(block: &mut Block, values: PerLane<f32>) {
    /// let of_neighbour = block.shuffle(&values, |lane| lane.index() ^ 1);
    /// # }
    /// ```
    ///
    /// # Panics
    ///
    /// If there is no such lane.
    #[inline(always)]
    #[track_caller]
    pub fn shuffle<T: Pod>(&mut self, values: &PerLane<T>, from: impl Fn(Lane<'_>) -> usize + Sync) -> PerLane<T> {
        let _inside = hardware::collective();
        let lane = self.lane.index();
        let from = from(self.lane);
        assert!(from < self.lanes, "no such lane in the block");
        let slots = context::scratch_bytes(self.lanes) / size_of::<u32>();
        PerLane(tagged::map_payloads(values.0, |word| {
            let mut taken = 0;
            for round in 0..self.lanes.div_ceil(slots) {
                let scratch = self.scratch::<u32>();
                // SAFETY: the slots are in bounds, and a barrier separates the writes from the reads.
                unsafe {
                    if lane / slots == round {
                        scratch.add(lane % slots).write(word);
                    }
                    self.sync();
                    if from / slots == round {
                        taken = scratch.add(from % slots).read();
                    }
                }
            }
            taken
        }))
    }

    /// Fills `array` from its start with the values that `item` gives for the indices below `count`,
    /// in no set order. Returns how many there were; those beyond the array's end are dropped.
    ///
    /// ```
    /// # use dwell_gpu::*;
    /// # fn example(block: &mut Block, scores: Slice<f32>, hits: &mut OnChip<u32, 64>) {
    /// let found = block.append(scores.len(), hits, |i| (scores.get(i) > 0.9).then_some(i as u32));
    /// let kept = found.min(hits.len());
    /// # }
    /// ```
    ///
    /// # Panics
    ///
    /// If `count` is above `u32::MAX`.
    #[inline(always)]
    #[track_caller]
    pub fn append<A: Array>(
        &mut self,
        count: usize,
        array: &mut A,
        item: impl Fn(usize) -> Option<A::Item> + Sync,
    ) -> usize {
        assert!(count <= u32::MAX as usize, "`append` takes at most `u32::MAX` indices");
        // SAFETY: the scratch space is aligned, and is this collective's until its last barrier.
        let appended = unsafe { AtomicU32::from_ptr(self.scratch()) };
        if self.lane.index() == 0 {
            appended.store(0, Relaxed);
        }
        let _inside = hardware::collective();
        self.barrier();
        self.for_each(count, array, |i, array| {
            if let Some(value) = item(i) {
                let at = appended.fetch_add(1, Relaxed) as usize;
                if at < array.len() {
                    array.set(at, value);
                }
            }
        });
        // SAFETY: a barrier has followed the last addition. ptxas would slow loops for a check that rests on an atomic read.
        unsafe { appended.as_ptr().read() as usize }
    }
}
