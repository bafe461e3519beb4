//! The block: the handle through which a handler makes its lanes work.

mod checksummed;
mod convergence;
mod exchange;
mod pool;
mod reduce;
mod vote;

use bytemuck::Pod;

use super::array::Array;
use super::loops::{self, MOST_STRIDED};
use super::per_lane::{Lane, PerLane};
use super::target::Target;
use super::warp::Warp;
use crate::context::on_chip::{self, ChangedBytes};
use crate::context::{self, Layout};
use crate::hardware;
use crate::primitives::MOST_LANES;

/// All the lanes of a service, acting together.
///
/// Each method is a collective, and the next one sees its writes. Their closures are `Fn + Sync`,
/// so they cannot use the block: a barrier inside a per-lane branch does not compile.
///
/// ```
/// use dwell_gpu::{Block, OnChip, Slice};
///
/// /// Counts each byte value, and returns the commonest one's count.
/// fn histogram(block: &mut Block, counts: &mut OnChip<u32, 256>, text: Slice<u8>) -> u32 {
///     block.update(counts, |_, _| 0);
///     block.for_each(text.len(), &mut *counts, |i, counts| {
///         counts.fetch_add(text.get(i).into(), 1);
///     });
///     block.max(256, |i| counts.get(i))
/// }
/// ```
#[doc(alias = "thread block", alias = "CTA", alias = "syncthreads", alias = "__syncthreads")]
pub struct Block {
    lanes: usize,
    /// This lane. It is read afresh for each request, so that nothing computed from it is held in registers between them.
    lane: Lane<'static>,
    /// Where the scratch space starts.
    scratch: usize,
    /// Which half of the scratch space was lent last.
    half: usize,
    /// Whether this lane has passed an odd number of barriers in this request.
    has_odd_barriers: bool,
    /// Whether the user's code has had the block in this request. If not, it has passed no barrier.
    pub(crate) is_lent: bool,
    /// Where the service's arrays start.
    pool_start: u32,
    pub(crate) changed: ChangedBytes,
    /// How many shared buffers `init` has made, or `u32::MAX` anywhere else.
    pub(crate) shared_buffers: u32,
}

impl Block {
    #[inline(always)]
    pub(crate) fn new(lanes: usize, layout: Layout) -> Self {
        Self {
            lanes,
            lane: Lane::current(),
            scratch: layout.scratch,
            half: 0,
            has_odd_barriers: false,
            is_lent: false,
            pool_start: layout.pool as u32,
            changed: ChangedBytes::NONE,
            shared_buffers: u32::MAX,
        }
    }

    /// The number of lanes.
    #[inline(always)]
    #[doc(alias = "blockDim", alias = "threads")]
    pub fn lanes(&self) -> usize {
        self.lanes
    }

    /// This lane's number.
    #[inline(always)]
    pub(crate) fn lane(&self) -> u32 {
        self.lane.index() as u32
    }

    /// How many worker blocks the service has.
    #[inline(always)]
    pub fn workers(&self) -> usize {
        context::workers() as usize
    }

    /// Which worker this block is. The supervisor's block and a grid's blocks are none.
    #[inline(always)]
    pub fn worker(&self) -> Option<usize> {
        hardware::block().checked_sub(1).filter(|_| self.workers() > 0)
    }

    /// Nanoseconds on the device's clock. Only differences mean anything.
    ///
    /// ```
    /// # use dwell_gpu::*;
    /// # fn example(block: &mut Block) {
    /// let start = block.now();
    /// block.sum(1 << 20, |i| i as u64);
    /// let nanoseconds = block.now() - start;
    /// # }
    /// ```
    #[inline(always)]
    #[track_caller]
    #[doc(alias = "globaltimer")]
    pub fn now(&mut self) -> u64 {
        self.once((), |()| hardware::now())
    }

    /// Replaces each element with `new(index, element)`.
    ///
    /// ```
    /// # use dwell_gpu::*;
    /// # fn example(block: &mut Block, table: &mut OnChip<f32, 1024>) {
    /// block.update(table, |_, x| 2.0 * x);
    /// # }
    /// ```
    #[inline(always)]
    #[track_caller]
    pub fn update<A: Array>(&mut self, array: &mut A, new: impl Fn(usize, A::Item) -> A::Item + Sync) {
        self.writing(array, |block, array| {
            // SAFETY: `writing` holds the barriers, and each element has one lane, so plain accesses do.
            unsafe {
                let (start, len) = array.cells().parts;
                block.stride(len, |i| start.add(i).write(new(i, start.add(i).read())));
            }
        });
    }

    /// Runs `work` for each index below `count`, spread over the lanes. It may write `targets`.
    ///
    /// ```
    /// # use dwell_gpu::*;
    /// # fn example(block: &mut Block, from: Slice<u32>, mut to: SliceMut<u32>) {
    /// // Copies `from` backwards.
    /// block.for_each(from.len(), &mut to, |i, to| to.set(from.len() - 1 - i, from.get(i)));
    /// # }
    /// ```
    #[inline(always)]
    #[track_caller]
    pub fn for_each<T: Target>(&mut self, count: usize, targets: T, work: impl Fn(usize, T::View<'_>) + Sync) {
        // SAFETY: `writing` holds the barriers, and a view cannot leave `work`.
        self.writing(targets, |block, mut targets| block.stride(count, |i| work(i, unsafe { targets.view() })));
    }

    /// Runs `work` on every lane. It may write `targets`.
    ///
    /// ```
    /// # use dwell_gpu::*;
    /// # fn example(block: &mut Block) {
    /// let squares: PerLane<u32> = block.each_lane((), |lane, ()| lane.index().pow(2) as u32);
    /// # }
    /// ```
    #[inline(always)]
    #[track_caller]
    pub fn each_lane<T: Target, R: Pod>(
        &mut self,
        targets: T,
        work: impl Fn(Lane<'_>, T::View<'_>) -> R + Sync,
    ) -> PerLane<R> {
        // SAFETY: `writing` holds the barriers, and the view cannot leave `work`.
        PerLane(self.writing(targets, |block, mut targets| work(block.lane, unsafe { targets.view() })))
    }

    /// Runs sequential logic on the first lane, and gives every lane the result. It may write `targets`.
    ///
    /// ```
    /// # use dwell_gpu::*;
    /// # fn example(block: &mut Block, counts: &mut OnChip<u32, 1>) {
    /// let ticket = block.once(counts, |counts| counts.fetch_add(0, 1));
    /// # }
    /// ```
    #[inline(always)]
    #[track_caller]
    pub fn once<T: Target, R: Pod>(&mut self, targets: T, work: impl Fn(T::View<'_>) -> R + Sync) -> R {
        let result = self.each_lane(targets, |lane, view| if lane.index() == 0 { work(view) } else { R::zeroed() });
        self.broadcast(&result, 0)
    }

    /// Runs `work` on every warp. Its lanes may write `targets`.
    ///
    /// ```
    /// # use dwell_gpu::*;
    /// # fn example(block: &mut Block, rows: Slice<f32>, sums: &mut OnChip<f32, 4>) {
    /// // Each of four warps sums a row of 32 values.
    /// block.warps(sums, |warp| {
    ///     let row = warp.index();
    ///     let values = warp.each_lane(|lane, _| rows.get(row * WARP + lane.in_warp()));
    ///     let sum = warp.sum(&values);
    ///     warp.once(|sums| sums.set(row, sum));
    /// });
    /// # }
    /// ```
    #[inline(always)]
    #[track_caller]
    pub fn warps<T: Target>(&mut self, targets: T, work: impl Fn(&mut Warp<T>) + Sync) {
        self.writing(targets, |block, targets| work(&mut Warp::new(targets, block.lane, block.lanes)));
    }

    /// The barrier before keeps writes from lanes that still read, and the one after publishes them.
    #[inline(always)]
    #[track_caller]
    fn writing<T: Target, R>(&mut self, targets: T, work: impl FnOnce(&mut Self, T) -> R) -> R {
        let _inside = hardware::collective();
        targets.touch(&mut self.changed);
        if T::SHARED && hardware::may_have_used_arrays() {
            self.barrier();
        }
        let result = work(self, targets);
        if T::SHARED {
            self.sync();
        }
        result
    }

    /// Visits this lane's share of the indices below `count`.
    ///
    /// It counts in 32 bits, and so takes a huge `count` in parts. The compiler drops that outer loop where it knows `count` to be small.
    #[inline(always)]
    pub(crate) fn stride(&self, count: usize, mut visit: impl FnMut(usize)) {
        let part = MOST_STRIDED / MOST_LANES * self.lanes;
        let mut start = 0;
        loop {
            let left = count - start;
            for i in loops::strided(self.lane.index(), left.min(part), self.lanes) {
                // SAFETY: `i` is below `left`. Saying so spares `visit` its own checks against `count`.
                unsafe { core::hint::assert_unchecked(start + i < count) };
                visit(start + i);
            }
            if left <= part {
                return;
            }
            start += part;
        }
    }

    /// Every barrier that the user's code can reach comes through here, so that it is counted.
    #[inline(always)]
    pub(crate) fn barrier(&mut self) {
        self.has_odd_barriers = !self.has_odd_barriers;
        hardware::barrier();
    }

    /// A barrier after which no lane goes on if one has panicked.
    #[inline(always)]
    pub(crate) fn sync(&mut self) {
        self.barrier();
        self.leave_if_faulted();
    }

    /// What a dead lane owed is missing, so the others might loop forever or reply with a wrong value.
    #[inline(always)]
    pub(crate) fn leave_if_faulted(&mut self) {
        if context::has_faulted() {
            hardware::exit();
        }
    }

    /// Space to write before the next barrier and read after it. The two halves alternate, so one
    /// collective's writes cannot overtake the reads of the one before.
    #[inline(always)]
    pub(crate) fn scratch<T>(&mut self) -> *mut T {
        self.half ^= 1;
        on_chip::at(self.scratch + self.half * context::scratch_bytes(self.lanes))
    }
}
