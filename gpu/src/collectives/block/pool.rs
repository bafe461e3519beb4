//! Handing out on-chip memory, and taking it back.

use bytemuck::Pod;
use dwell_shared::manifest::MAX_ALIGN;

use super::Block;
use crate::collectives::array::{OnChip, RUN_TIME};
use crate::collectives::{state, target::Target};
use crate::context::{ArrayPool, header};

impl Block {
    /// Makes an on-chip array whose element `i` is `element(i)`.
    ///
    /// Each such field of the service has room reserved, which is never given back. Making more takes spare room.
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
    /// host granted. The room stays taken until [`free`](Self::free), even if the array is dropped.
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

    /// Gives an array's room back for later [`alloc`](Self::alloc)s, and leaves the array empty.
    ///
    /// Arrays never move, so a new one needs its room in one piece. Neighbouring pieces that are free become one.
    ///
    /// ```
    /// # use dwell_gpu::*;
    /// # fn example(block: &mut Block, table: &mut OnChip<f32>, weights: Slice<f32>) {
    /// block.free(table);
    /// *table = block.alloc(weights.len(), |i| weights[i]);
    /// # }
    /// ```
    #[inline(always)]
    #[track_caller]
    pub fn free<T: Pod>(&mut self, array: &mut OnChip<T>) {
        let mut array = core::mem::take(array);
        let (offset, bytes) = array.place();
        self.with_pool(&mut array, |pool| {
            if bytes > 0 {
                pool.give_back(offset, bytes);
            }
        });
    }

    /// Runs `work` on the first lane, once no lane uses `targets`.
    #[inline(always)]
    #[track_caller]
    fn with_pool<R: Pod>(&mut self, targets: impl Target, work: impl Fn(ArrayPool) -> R + Sync) -> R {
        let start = self.pool_start;
        // The list of free stretches runs through the whole pool.
        self.changed.include(start, header::pool_limit() - start);
        // SAFETY: `once` runs this on the first lane.
        self.once(targets, |_| work(unsafe { ArrayPool::assume(start) }))
    }

    #[inline(always)]
    #[track_caller]
    fn fill<T: Pod, const N: usize>(&mut self, len: usize, element: impl Fn(usize) -> T + Sync) -> OnChip<T, N> {
        let offset = self.take_room(state::padded::<T>(len.min(u32::MAX as usize)), len <= u32::MAX as usize);
        // SAFETY: these bytes are within the pool, and were unused.
        let mut array = unsafe { OnChip::new(offset as usize, len) };
        self.update(&mut array, |i, _| element(i));
        array
    }

    /// Takes a multiple of 16 bytes from the pool, and gives their offset. It panics if they are not there, or unless `may_fit`.
    #[inline(always)]
    #[track_caller]
    pub(crate) fn take_room(&mut self, bytes: usize, may_fit: bool) -> u32 {
        let offset = self.with_pool((), |pool| pool.take(bytes as u32));
        // A lane that has diverged gets the offset from some other collective, so it may be any number.
        assert!(offset >= self.pool_start && offset.is_multiple_of(MAX_ALIGN as u32), "lanes have diverged");
        let fits = may_fit && offset as usize + bytes <= header::pool_limit() as usize;
        assert!(
            fits,
            "out of on-chip memory; grant more with `Options::spare_on_chip`, or give some back with `Block::free`"
        );
        offset
    }
}
