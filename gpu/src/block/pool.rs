//! Handing out on-chip memory, and knowing which of it has changed.

use core::ops::Range;

use bytemuck::Pod;
use dwell_shared::manifest::MAX_ALIGN;

use super::Block;
use crate::array::RUN_TIME;
use crate::supervisor::workspace::desk;
use crate::{OnChip, state};

/// The service's part of on-chip memory.
pub struct Pool {
    start: u32,
    /// The bytes that differ from their saved copy.
    changed_from: u32,
    changed_to: u32,
}

impl Pool {
    #[inline(always)]
    pub fn new(start: usize) -> Self {
        Self { start: start as u32, changed_from: u32::MAX, changed_to: 0 }
    }

    #[inline(always)]
    pub fn touch(&mut self, offset: u32, bytes: u32) {
        self.changed_from = self.changed_from.min(offset);
        self.changed_to = self.changed_to.max(offset + bytes);
    }

    #[inline(always)]
    pub fn changed(&self) -> Range<usize> {
        self.changed_from.min(self.changed_to) as usize..self.changed_to as usize
    }
}

impl Block {
    /// Makes an on-chip array whose element `i` is `element(i)`.
    ///
    /// Each such field of the service has room reserved. On-chip memory is never given back, so
    /// making more takes spare room, and panics when there is none.
    #[inline(always)]
    #[track_caller]
    pub fn on_chip<T: Pod, const N: usize>(&mut self, element: impl Fn(usize) -> T + Sync) -> OnChip<T, N> {
        const { assert!(N != RUN_TIME, "`OnChip<T>` has no fixed length: give one, or use `Block::alloc`") };
        self.fill(N, element)
    }

    /// Makes an on-chip array of `len` elements, rounded up to 16 bytes, from the spare room that the
    /// host granted. Panics if too little is left.
    #[inline(always)]
    #[track_caller]
    pub fn alloc<T: Pod>(&mut self, len: usize, element: impl Fn(usize) -> T + Sync) -> OnChip<T> {
        self.fill(len, element)
    }

    #[inline(always)]
    #[track_caller]
    fn fill<T: Pod, const N: usize>(&mut self, len: usize, element: impl Fn(usize) -> T + Sync) -> OnChip<T, N> {
        let bytes = state::padded::<T>(len.min(u32::MAX as usize));
        // SAFETY: only the first lane uses this field of the desk.
        let offset = self.once((), |()| unsafe {
            let offset = (*desk()).used;
            (*desk()).used = offset.wrapping_add(bytes as u32);
            offset
        });
        // A lane that has diverged gets the offset from some other collective, so it may be any number.
        assert!(offset >= self.pool.start && offset.is_multiple_of(MAX_ALIGN as u32), "lanes have diverged");
        // SAFETY: the limit does not change once `init` has begun.
        let limit = unsafe { (*desk()).limit };
        let fits = len <= u32::MAX as usize && offset as usize + bytes <= limit as usize;
        assert!(fits, "out of on-chip memory; grant more with `Options::spare_on_chip`");
        // SAFETY: these bytes are within the pool, and were unused.
        let mut array = unsafe { OnChip::new(offset as usize, len) };
        self.update(&mut array, |i, _| element(i));
        array
    }
}
