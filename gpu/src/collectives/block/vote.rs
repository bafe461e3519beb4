//! Votes over the block.

use super::Block;
use crate::collectives::array::Array;
use crate::hardware;
use crate::primitives::WARP;

impl Block {
    /// Whether `vote(i)` holds for any `i` below `count`. It is called for all of them.
    ///
    /// ```
    /// # use dwell_gpu::*;
    /// # fn example(block: &mut Block, errors: Slice<f32>) {
    /// let goes_on = block.any(errors.len(), |i| errors[i] > 1e-6);
    /// # }
    /// ```
    #[inline(always)]
    #[track_caller]
    #[doc(alias = "__syncthreads_or")]
    pub fn any(&mut self, count: usize, vote: impl Fn(usize) -> bool + Sync) -> bool {
        let _inside = hardware::collective();
        let mut holds = false;
        self.stride(count, |i| {
            hardware::keep_rolled();
            holds |= vote(i);
        });
        hardware::ballot(self.gather(WARP, hardware::ballot(holds), 0) != 0) != 0
    }

    /// Whether `vote(i)` holds for every `i` below `count`. It is called for all of them.
    #[inline(always)]
    #[track_caller]
    #[doc(alias = "__syncthreads_and")]
    pub fn all(&mut self, count: usize, vote: impl Fn(usize) -> bool + Sync) -> bool {
        !self.any(count, |i| !vote(i))
    }

    /// The number of `i` below `count` for which `vote(i)` holds.
    ///
    /// # Panics
    ///
    /// If `count` is above `u32::MAX`.
    #[inline(always)]
    #[track_caller]
    #[doc(alias = "__syncthreads_count")]
    pub fn count(&mut self, count: usize, vote: impl Fn(usize) -> bool + Sync) -> usize {
        assert!(count <= u32::MAX as usize, "`count` takes at most `u32::MAX` indices");
        self.sum(count, |i| u32::from(vote(i))) as usize
    }

    /// Sets bit `i % 32` of `bits[i / 32]` to `vote(i)`, for each `i` below `count`. The rest of the last word is cleared.
    ///
    /// ```
    /// # use dwell_gpu::*;
    /// # fn example(block: &mut Block, scores: &OnChip<f32, 256>, hits: &mut OnChip<u32, 8>) {
    /// block.ballot(256, hits, |i| scores[i] > 0.9);
    /// # }
    /// ```
    ///
    /// # Panics
    ///
    /// If `bits` is too short.
    #[inline(always)]
    #[track_caller]
    pub fn ballot(&mut self, count: usize, bits: &mut impl Array<Item = u32>, vote: impl Fn(usize) -> bool + Sync) {
        self.writing(bits, |block, bits| {
            // SAFETY: `writing` holds the barriers.
            let bits = unsafe { bits.cells() };
            assert!(count.div_ceil(WARP) <= bits.len(), "the array is too short for the ballot");
            block.stride(count.next_multiple_of(WARP), |i| {
                let word = hardware::ballot(i < count && vote(i));
                if i % WARP == 0 {
                    bits[i / WARP].set(word);
                }
            });
        });
    }
}
