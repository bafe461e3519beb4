//! Streaming device memory through on-chip memory, with the copies running ahead of their use.
//!
//! Copies move whole chunks of 16 bytes, so a stage has one to spare, and a piece starts as far into its first chunk as it does
//! in device memory. A stage ends with its record.

use core::cell::{Cell, UnsafeCell};
use core::marker::PhantomData;
use core::ops::Range;

use bytemuck::{Pod, Zeroable};

use super::array::{RUN_TIME, Slice};
use super::block::Block;
use super::index::slice_of;
use super::loops::rolled;
use super::state::{self, State, Store};
use crate::context::on_chip::{self, Volatile};
use crate::hardware;
use crate::primitives::Chunk;

const CHUNK: usize = size_of::<Chunk>();

/// Whether this lane keeps the records. The last is the likeliest to have no other work.
#[inline(always)]
fn is_copier(block: &Block) -> bool {
    block.lane() as usize == block.lanes() - 1
}

/// What that lane notes of the copy that it has started into a stage.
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
/// 24 to 48 KB under way for each block uses all of a GPU's bandwidth.
///
/// `Stages<T, LEN, N>` comes from [`Block::stages`]; as a field of a service it reserves its own room. `Stages<T>` comes from
/// [`Block::alloc_stages`], out of the spare room that the host grants at start.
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
pub struct Stages<T, const LEN: usize = RUN_TIME, const N: usize = RUN_TIME> {
    room: Room,
    /// Not `Send`: an offset means nothing to another service.
    element: PhantomData<*mut T>,
}

// SAFETY: a shared handle can do nothing.
unsafe impl<T, const LEN: usize, const N: usize> Sync for Stages<T, LEN, N> {}

/// Where some stages lie on chip.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Room {
    offset: u32,
    /// The most elements in a piece.
    len: u32,
    count: u32,
}

/// Each stage starts at a multiple of this, to which the bulk copy engine writes fastest.
pub(crate) const LINE: usize = 128;

const fn stage_bytes<T>(len: usize) -> usize {
    (state::padded::<T>(len) + CHUNK + size_of::<StageRecord>()).next_multiple_of(LINE)
}

const fn room_bytes<T>(len: usize, count: usize) -> usize {
    LINE + count * stage_bytes::<T>(len)
}

impl Room {
    /// The offset of a stage.
    #[inline(always)]
    fn stage<T>(self, stage: u32) -> u32 {
        (self.offset & !(LINE as u32 - 1)) + stage * stage_bytes::<T>(self.len as usize) as u32
    }

    #[inline(always)]
    fn record<T>(self, stage: u32) -> &'static StageRecord {
        // SAFETY: each stage ends with a record, which is all cells, and any bytes are one.
        unsafe { &*on_chip::at((self.stage::<T>(stage + 1) - size_of::<StageRecord>() as u32) as usize) }
    }
}

impl Block {
    /// Makes [`Stages`]. Each such field of the service has room reserved. Making more takes spare room, which is never given back.
    ///
    /// # Panics
    ///
    /// If too little on-chip memory is left.
    #[inline(always)]
    #[track_caller]
    pub fn stages<T: Pod, const LEN: usize, const N: usize>(&mut self) -> Stages<T, LEN, N> {
        const { assert!(LEN != RUN_TIME && N != RUN_TIME, "give these stages both sizes, or use `Block::alloc_stages`") };
        const { assert!(N >= 2 && LEN > 0, "a pipeline needs two stages or more, each of some size") };
        Stages { room: self.alloc_stages::<T>(LEN, N).room, element: PhantomData }
    }

    /// Makes `count` [`Stages`] for pieces of up to `len` elements, from the spare room that the host granted. That takes
    /// 128 bytes, and for each stage 32 more than its elements, rounded up to 128. The room is never given back.
    ///
    /// # Panics
    ///
    /// If too little is left, if `count` is below 2, or if `len` is 0.
    #[inline(always)]
    #[track_caller]
    pub fn alloc_stages<T: Pod>(&mut self, len: usize, count: usize) -> Stages<T> {
        const { assert!(size_of::<T>() > 0, "the element of a stage needs a size") };
        assert!(count >= 2 && len > 0, "a pipeline needs two stages or more, each of some size");
        // No chip has room for so many, and with fewer the product cannot overflow.
        let most = on_chip::SIZE_BITS as usize;
        let (len, count) = (len.min(most / size_of::<T>() + 1), count.min(most));
        let bytes = room_bytes::<T>(len, count);
        let offset = self.take_room(bytes, bytes <= most).next_multiple_of(LINE as u32);
        Stages { room: Room { offset, len: len as u32, count: count as u32 }, element: PhantomData }
    }
}

/// No stages, to stand in until their sizes are known.
impl<T> Default for Stages<T> {
    #[inline(always)]
    fn default() -> Self {
        Self { room: Room::zeroed(), element: PhantomData }
    }
}

impl<T: Pod, const LEN: usize, const N: usize> Stages<T, LEN, N> {
    /// The most elements that a piece can have.
    #[inline(always)]
    pub fn piece_len(&self) -> usize {
        if LEN == RUN_TIME { (self.room.len & on_chip::SIZE_BITS) as usize } else { LEN }
    }

    /// Starts to copy `pieces`, and runs `work`, which takes them from the [`Pipeline`] in order. It need not take them all.
    ///
    /// # Panics
    ///
    /// If a piece is longer than a stage, or there are no stages yet.
    #[inline(always)]
    #[track_caller]
    pub fn stream<'a, I: IntoIterator<Item = Slice<'a, T>>, R>(
        &mut self,
        block: &mut Block,
        pieces: I,
        work: impl FnOnce(&mut Block, &mut Pipeline<'_, I::IntoIter>) -> R,
    ) -> R {
        let inside = hardware::collective();
        let count = if N == RUN_TIME { self.room.count } else { N as u32 };
        assert!(count >= 2, "there are no stages yet; make them with `Block::alloc_stages`");
        let room = Room { offset: self.room.offset, len: self.piece_len() as u32, count };
        let mut pipeline =
            Pipeline { room, pieces: pieces.into_iter(), newest: count - 1, unread: 0..0, stages: PhantomData };
        block.sync();
        if is_copier(block) {
            for stage in rolled(0..count) {
                let record = room.record::<T>(stage);
                record.len.set(NO_PIECE);
                record.parity.set(1);
                // SAFETY: the word is on chip, and nothing else uses it.
                unsafe { hardware::open_bulk_barrier(record.barrier.get()) };
            }
        }
        for stage in rolled(0..count - 1) {
            pipeline.fill(block, stage);
        }
        #[allow(clippy::drop_non_drop, reason = "only the simulator's mark has a destructor")]
        drop(inside);
        let result = work(block, &mut pipeline);

        // No copy may outlive the borrows of its two ends.
        let _inside = hardware::collective();
        hardware::await_fetches();
        block.sync();
        if is_copier(block) {
            for stage in rolled(0..count) {
                let record = room.record::<T>(stage);
                record.await_bulk_copy(record.parity.get());
                // SAFETY: the other lanes have finished waiting.
                unsafe { hardware::close_bulk_barrier(record.barrier.get()) };
            }
        }
        block.sync();
        result
    }
}

impl StageRecord {
    /// Waits for the stage's latest bulk copy, which has this parity. A barrier that has had none counts as being past a phase of parity 1.
    #[inline(always)]
    fn await_bulk_copy(&self, parity: u16) {
        // SAFETY: the barrier is open for as long as the pipeline lasts.
        while !unsafe { hardware::has_bulk_landed(self.barrier.get(), parity.into()) } {}
    }
}

/// The pieces that [`Stages::stream`] copies, which come from the iterator `I`.
pub struct Pipeline<'s, I> {
    room: Room,
    pieces: I,
    /// The stage that was lent last, and is the next to be filled.
    newest: u32,
    /// The offsets of the bytes in that stage which [`take`](Self::take) has not lent yet.
    unread: Range<u32>,
    /// Invariant, so that two pipelines cannot be swapped.
    stages: PhantomData<*mut &'s ()>,
}

/// `bytes` must be elements on chip that nothing writes for `'a`.
#[inline(always)]
unsafe fn elements<'a, T>(bytes: Range<u32>) -> &'a [T] {
    let len = ((bytes.end - bytes.start) & on_chip::SIZE_BITS) / size_of::<T>() as u32;
    // SAFETY: they are valid and unchanging. The mask changes nothing, but shows the compiler that they are aligned.
    unsafe {
        slice_of(
            hardware::on_chip_arrays().add((bytes.start & !(align_of::<T>() as u32 - 1)) as usize).cast(),
            len as usize,
        )
    }
}

impl<'a, T: Pod, I: Iterator<Item = Slice<'a, T>>> Pipeline<'_, I> {
    /// Waits until the next piece is on chip, and lends it. The stage of the one before is filled again, so that must be
    /// out of use.
    ///
    /// # Panics
    ///
    /// If a later piece is longer than a stage.
    #[inline(always)]
    #[track_caller]
    pub fn next(&mut self, block: &mut Block) -> Option<&[T]> {
        self.unread = 0..0;
        // SAFETY: the elements have landed. The next call ends the borrow before it fills their stage.
        self.advance(block).map(|bytes| unsafe { elements(bytes) })
    }

    /// Lends the next `count` elements, wherever the pieces end. It calls `work(block, done, part)` for each part of them
    /// that lies in one piece, where `done` counts the elements of the parts before. [`next`](Self::next) skips what it leaves
    /// of a piece.
    ///
    /// ```
    /// # use dwell_gpu::*;
    /// /// Sums the first `count` of some values, each times its index.
    /// fn moment(block: &mut Block, stages: &mut Stages<f32>, values: Slice<f32>, count: usize) -> f32 {
    ///     let mut moment = 0.0;
    ///     stages.stream(block, values.pieces(stages.piece_len()), |block, pipeline| {
    ///         pipeline.take(block, count, |block, done, part| {
    ///             moment += block.sum(part.len(), |i| (done + i) as f32 * part[i]);
    ///         });
    ///     });
    ///     moment
    /// }
    /// ```
    ///
    /// # Panics
    ///
    /// If `count` is above `u32::MAX`, if the pieces end before that many, or if a later piece is longer than a stage.
    #[inline(always)]
    #[track_caller]
    pub fn take(&mut self, block: &mut Block, count: usize, mut work: impl FnMut(&mut Block, usize, &[T])) {
        assert!(count <= u32::MAX as usize, "a pipeline lends `u32::MAX` elements at most in one `take`");
        let (count, mut done) = (count as u32, 0);
        while done < count {
            hardware::keep_rolled();
            if self.unread.is_empty() {
                let Some(bytes) = self.advance(block) else { panic!("the pipeline has no more pieces to take from") };
                self.unread = bytes;
            }
            let Range { start, end } = self.unread;
            let len = ((end - start) / size_of::<T>() as u32).min(count - done);
            self.unread.start += len * size_of::<T>() as u32;
            // SAFETY: the elements have landed, and `work` cannot keep them until their stage is filled again.
            work(block, done as usize, unsafe { elements(start..self.unread.start) });
            done += len;
        }
    }

    /// Fills the stage that was lent last, and waits for the next. Gives the offsets of its piece's bytes.
    #[inline(always)]
    #[track_caller]
    fn advance(&mut self, block: &mut Block) -> Option<Range<u32>> {
        let _inside = hardware::collective();
        if !hardware::has_bulk_copies() {
            // The instruction takes a constant, and to wait for more than the oldest copy does no harm.
            match self.room.count {
                ..=2 => hardware::await_older_fetches::<0>(),
                3 => hardware::await_older_fetches::<1>(),
                4 | 5 => hardware::await_older_fetches::<2>(),
                6.. => hardware::await_older_fetches::<4>(),
            }
        }
        block.barrier();
        let spent = self.newest;
        self.newest = if spent == self.room.count - 1 { 0 } else { spent + 1 };
        // These reads overlap the look for a fault.
        let record = self.room.record::<T>(self.newest);
        let (len, parity) = (record.len.get_volatile(), record.parity.get_volatile());
        let skew = u32::from(record.skew.get()) & (CHUNK - align_of::<T>()) as u32;
        let start = self.room.stage::<T>(self.newest) + skew;
        block.leave_if_faulted();
        self.fill(block, spent);
        record.await_bulk_copy(parity);
        (len != NO_PIECE).then(|| start..start + len.min(self.room.len) * size_of::<T>() as u32)
    }

    /// Starts to copy the next piece into a stage that no lane reads.
    #[inline(always)]
    #[track_caller]
    fn fill(&mut self, block: &Block, stage: u32) {
        let piece = self.pieces.next();
        let len = piece.map_or(0, |piece| piece.len());
        assert!(len <= self.room.len as usize, "a piece is longer than a stage");
        let from = piece.map_or(core::ptr::null(), |piece| piece.as_ptr().cast::<u8>());
        let bytes = (len * size_of::<T>()) as u32;
        let to = || hardware::on_chip_arrays().wrapping_add(self.room.stage::<T>(stage) as usize).cast::<Chunk>();
        if !hardware::has_bulk_copies() {
            if bytes > 0 {
                // SAFETY: the piece fits the stage, and outlives the stream, whose end waits for every copy.
                unsafe { hardware::fetch_bytes(to(), from, bytes, block.lane(), block.lanes() as u32) };
            }
            hardware::commit_fetches();
        }
        if is_copier(block) {
            let record = self.room.record::<T>(stage);
            record.len.set(if piece.is_some() { len as u32 } else { NO_PIECE });
            record.skew.set((from.addr() % CHUNK) as u16);
            if hardware::has_bulk_copies() & (bytes > 0) {
                record.parity.update(|parity| parity ^ 1);
                // SAFETY: as above. This lane has seen the stage's last copy land.
                unsafe { hardware::fetch_in_bulk(to(), from, bytes, record.barrier.get()) };
            }
        }
    }
}

// SAFETY: the handle is saved as a `Pod`, and on-chip memory comes back at the same offsets. Its contents need not.
unsafe impl<T: Pod, const LEN: usize, const N: usize> State for Stages<T, LEN, N> {
    const LAYOUT: u64 = state::layout::<T>("stages", N.rotate_left(32) ^ LEN);
    const ON_CHIP: usize = if N == RUN_TIME || LEN == RUN_TIME { 0 } else { room_bytes::<T>(LEN, N) };
    const HAS_OFFSET: bool = true;
    const UNIFORM: usize = Room::UNIFORM;

    #[inline(always)]
    unsafe fn save(&self, store: &mut Store) {
        // SAFETY: the store has the bytes that `UNIFORM` declares, which are those of the room's numbers.
        unsafe { self.room.save(store) }
    }

    #[inline(always)]
    unsafe fn restore(store: &mut Store) -> Self {
        // SAFETY: `save` wrote those numbers at this place in the store.
        Self { room: unsafe { State::restore(store) }, element: PhantomData }
    }
}
