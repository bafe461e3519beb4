//! Handing out on-chip memory.

use bytemuck::Pod;
use dwell_shared::manifest::MAX_ALIGN;

use super::Block;
use crate::collectives::array::{OnChip, RUN_TIME};
use crate::collectives::state;
use crate::context::header;

impl Block {
    /// Makes an on-chip array whose element `i` is `element(i)`.
    ///
    /// Each such field of the service has room reserved. On-chip memory is never given back, so
    /// making more takes spare room.
    ///
    /// ```
    /// # use dwell_gpu::*;
    /// # fn example(block: &mut Block) {
    /// let squares: OnChip<u32, 256> = block.on_chip(|i| (i * i) as u32);
    /// # }
    /// ```
    ///
    /// # Panics
    ///
    /// If too little on-chip memory is left.
    #[inline(always)]
    #[track_caller]
    pub fn on_chip<T: Pod, const N: usize>(&mut self, element: impl Fn(usize) -> T + Sync) -> OnChip<T, N> {
        const { assert!(N != RUN_TIME, "`OnChip<T>` has no fixed length: give one, or use `Block::alloc`") };
        self.fill(N, element)
    }

    /// Makes an on-chip array of `len` elements, rounded up to 16 bytes, from the spare room that the
    /// host granted.
    ///
    /// ```
    /// # use dwell_gpu::*;
    /// # fn example(block: &mut Block, weights: Slice<f32>) {
    /// let copy: OnChip<f32> = block.alloc(weights.len(), |i| weights.get(i));
    /// # }
    /// ```
    ///
    /// # Panics
    ///
    /// If too little is left. `Options::spare_on_chip` grants more.
    #[inline(always)]
    #[track_caller]
    pub fn alloc<T: Pod>(&mut self, len: usize, element: impl Fn(usize) -> T + Sync) -> OnChip<T> {
        self.fill(len, element)
    }

    #[inline(always)]
    #[track_caller]
    fn fill<T: Pod, const N: usize>(&mut self, len: usize, element: impl Fn(usize) -> T + Sync) -> OnChip<T, N> {
        let bytes = state::padded::<T>(len.min(u32::MAX as usize));
        // SAFETY: `once` runs this on the first lane.
        let offset = self.once((), |()| unsafe { header::take_from_pool(bytes as u32) });
        // A lane that has diverged gets the offset from some other collective, so it may be any number.
        assert!(offset >= self.pool_start && offset.is_multiple_of(MAX_ALIGN as u32), "lanes have diverged");
        let fits = len <= u32::MAX as usize && offset as usize + bytes <= header::pool_limit() as usize;
        assert!(fits, "out of on-chip memory; grant more with `Options::spare_on_chip`");
        // SAFETY: these bytes are within the pool, and were unused.
        let mut array = unsafe { OnChip::new(offset as usize, len) };
        self.update(&mut array, |i, _| element(i));
        array
    }
}
