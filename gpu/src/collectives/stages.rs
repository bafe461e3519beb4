//! Streaming device memory through on-chip memory, with the copies running ahead of their use.
//!
//! ```text
//! ┌───────────────────────┬─────────┬─────────┬─────┐
//! │ a record for each one │ stage 0 │ stage 1 │ ... │
//! └───────────────────────┴─────────┴─────────┴─────┘
//! ```
//!
//! Copies move whole chunks of 16 bytes, so a stage has one to spare, and a piece starts as far into its first chunk as it does
//! in device memory.

use core::cell::{Cell, UnsafeCell};
use core::marker::PhantomData;

use bytemuck::Pod;

use super::array::Slice;
use super::block::Block;
use super::index::slice_of;
use super::state::{self, State, Store};
use crate::context::on_chip;
use crate::hardware;
use crate::primitives::Chunk;

const CHUNK: usize = size_of::<Chunk>();

/// What the first lane notes of the copy that it has started into a stage.
#[repr(C, align(16))]
struct StageRecord {
    barrier: UnsafeCell<u64>,
    /// The piece's elements, or [`NO_PIECE`].
    len: Cell<u32>,
    /// The bytes between the stage's start and the piece's.
    skew: Cell<u16>,
    /// The parity of the barrier's latest phase that has a copy.
    parity: Cell<u16>,
}

const NO_PIECE: u32 = u32::MAX;

/// Room on chip for `N` pieces of up to `LEN` elements, through which a block streams device memory.
///
/// While the block works on one piece, the next `N - 1` are on their way, also during a [`Team`](crate::Team)'s collectives. About
/// 24 to 48 KB under way for each block uses all of a GPU's bandwidth. As a field of a service it reserves its own room.
///
/// ```
/// # use dwell_gpu::*;
/// fn total(block: &mut Block, stages: &mut Stages<f32, 2048, 4>, values: Slice<f32>) -> f32 {
///     stages.stream(block, values.pieces(2048), |block, pipeline| {
///         let mut total = 0.0;
///         while let Some(piece) = pipeline.next(block) {
///             total += block.sum(piece.len(), |i| piece[i]);
///         }
///         total
///     })
/// }
/// ```
#[doc(alias = "cp.async", alias = "memcpy_async", alias = "TMA", alias = "prefetch")]
pub struct Stages<T, const LEN: usize, const N: usize> {
    offset: u32,
    /// Not `Send`: an offset means nothing to another service.
    element: PhantomData<*mut T>,
}

// SAFETY: a shared handle can do nothing.
unsafe impl<T, const LEN: usize, const N: usize> Sync for Stages<T, LEN, N> {}

impl Block {
    /// Makes [`Stages`]. Each such field of the service has room reserved. Making more takes spare room, which is never given back.
    ///
    /// # Panics
    ///
    /// If too little on-chip memory is left.
    #[inline(always)]
    #[track_caller]
    pub fn stages<T: Pod, const LEN: usize, const N: usize>(&mut self) -> Stages<T, LEN, N> {
        const { assert!(N >= 2 && LEN > 0 && size_of::<T>() > 0, "a pipeline needs two stages or more, each of some size") };
        Stages { offset: self.take_room(Stages::<T, LEN, N>::ON_CHIP, true), element: PhantomData }
    }
}

impl<T: Pod, const LEN: usize, const N: usize> Stages<T, LEN, N> {
    const STAGE_BYTES: usize = state::padded::<T>(LEN) + CHUNK;

    /// Starts to copy `pieces`, and runs `work`, which takes them from the [`Pipeline`] in order. It need not take them all.
    ///
    /// # Panics
    ///
    /// If a piece has more than `LEN` elements.
    #[inline(always)]
    #[track_caller]
    pub fn stream<'a, I: IntoIterator<Item = Slice<'a, T>>, R>(
        &mut self,
        block: &mut Block,
        pieces: I,
        work: impl FnOnce(&mut Block, &mut Pipeline<'_, T, LEN, N, I::IntoIter>) -> R,
    ) -> R {
        let inside = hardware::collective();
        let mut pipeline = Pipeline { stages: self, pieces: pieces.into_iter(), newest: N as u32 - 1 };
        block.sync();
        if block.lane() == 0 {
            for record in (0..N as u32).map(|stage| pipeline.stages.record(stage)) {
                record.len.set(NO_PIECE);
                record.parity.set(1);
                // SAFETY: the word is on chip, and nothing else uses it.
                unsafe { hardware::open_bulk_barrier(record.barrier.get()) };
            }
        }
        for stage in 0..N as u32 - 1 {
            hardware::keep_rolled();
            pipeline.fill(block, stage);
        }
        drop(inside);
        let result = work(block, &mut pipeline);

        // No copy may outlive the borrows of its two ends.
        let _inside = hardware::collective();
        hardware::await_fetches();
        block.sync();
        if block.lane() == 0 {
            for record in (0..N as u32).map(|stage| self.record(stage)) {
                record.await_bulk_copy();
                // SAFETY: the other lanes have finished waiting.
                unsafe { hardware::close_bulk_barrier(record.barrier.get()) };
            }
        }
        block.sync();
        result
    }

    #[inline(always)]
    fn record(&self, stage: u32) -> &'static StageRecord {
        // SAFETY: the room starts with a record for each stage, which is all cells, and any bytes are one.
        unsafe { &*on_chip::at((self.offset & !15) as usize + stage as usize * size_of::<StageRecord>()) }
    }

    #[inline(always)]
    fn stage(&self, stage: u32) -> *mut Chunk {
        let offset = (self.offset & !15) + (N * size_of::<StageRecord>()) as u32 + stage * Self::STAGE_BYTES as u32;
        hardware::on_chip_arrays().wrapping_add(offset as usize).cast()
    }
}

impl StageRecord {
    /// Waits for the stage's latest bulk copy. A barrier that has had none counts as being past a phase of parity 1.
    #[inline(always)]
    fn await_bulk_copy(&self) {
        // SAFETY: the barrier is open for as long as the pipeline lasts.
        while !unsafe { hardware::has_bulk_landed(self.barrier.get(), self.parity.get().into()) } {}
    }
}

/// The pieces that [`Stages::stream`] copies.
pub struct Pipeline<'s, T, const LEN: usize, const N: usize, I> {
    stages: &'s Stages<T, LEN, N>,
    pieces: I,
    /// The stage that was lent last, and is the next to be filled.
    newest: u32,
}

impl<'a, T: Pod, const LEN: usize, const N: usize, I: Iterator<Item = Slice<'a, T>>> Pipeline<'_, T, LEN, N, I> {
    /// Waits until the next piece is on chip, and lends it. The stage of the one before is filled again, so that must be
    /// out of use.
    ///
    /// # Panics
    ///
    /// If a later piece has more than `LEN` elements.
    #[inline(always)]
    #[track_caller]
    pub fn next(&mut self, block: &mut Block) -> Option<&[T]> {
        let _inside = hardware::collective();
        if !hardware::has_bulk_copies() {
            hardware::await_oldest_stage::<N>();
        }
        block.sync();
        self.fill(block, self.newest);
        self.newest = if self.newest as usize == N - 1 { 0 } else { self.newest + 1 };
        let record = self.stages.record(self.newest);
        let len = record.len.get();
        // The mask changes nothing, but shows the compiler that the elements are aligned.
        let skew = usize::from(record.skew.get()) & (CHUNK - align_of::<T>());
        record.await_bulk_copy();
        let start = self.stages.stage(self.newest).wrapping_byte_add(skew);
        // SAFETY: the elements lie within the stage and have landed. The next call ends the borrow before it fills the stage.
        (len != NO_PIECE).then(|| unsafe { slice_of(start.cast(), (len as usize).min(LEN)) })
    }

    /// Starts to copy the next piece into a stage that no lane reads.
    #[inline(always)]
    #[track_caller]
    fn fill(&mut self, block: &Block, stage: u32) {
        let piece = self.pieces.next();
        let len = piece.map_or(0, |piece| piece.len());
        assert!(len <= LEN, "a piece is longer than a stage");
        let from = piece.map_or(core::ptr::null(), |piece| piece.as_ptr().cast::<u8>());
        let bytes = (len * size_of::<T>()) as u32;
        let record = self.stages.record(stage);
        if block.lane() == 0 {
            record.len.set(if piece.is_some() { len as u32 } else { NO_PIECE });
            record.skew.set((from.addr() % CHUNK) as u16);
        }
        if !hardware::has_bulk_copies() {
            if bytes > 0 {
                // SAFETY: the piece fits the stage, and outlives the stream, whose end waits for every copy.
                unsafe {
                    hardware::fetch_bytes(self.stages.stage(stage), from, bytes, block.lane(), block.lanes() as u32)
                };
            }
            hardware::commit_fetches();
        } else if (block.lane() == 0) & (bytes > 0) {
            record.parity.update(|parity| parity ^ 1);
            // SAFETY: as above. This lane has seen the stage's last copy land.
            unsafe { hardware::fetch_in_bulk(self.stages.stage(stage), from, bytes, record.barrier.get()) };
        }
    }
}

// SAFETY: the handle is saved as a `Pod`, and on-chip memory comes back at the same offsets. Its contents need not.
unsafe impl<T: Pod, const LEN: usize, const N: usize> State for Stages<T, LEN, N> {
    const LAYOUT: u64 = state::layout::<[T; LEN]>("stages", N);
    const ON_CHIP: usize = N * (size_of::<StageRecord>() + Self::STAGE_BYTES);
    const UNIFORM: usize = u32::UNIFORM;

    #[inline(always)]
    unsafe fn save(&self, store: &mut Store) {
        // SAFETY: the store has the room that `UNIFORM` declares, which is that of the offset.
        unsafe { self.offset.save(store) }
    }

    #[inline(always)]
    unsafe fn restore(store: &mut Store) -> Self {
        // SAFETY: `save` wrote the offset at this place in the store.
        Self { offset: unsafe { State::restore(store) }, element: PhantomData }
    }
}
