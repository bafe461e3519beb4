//! The block: the handle through which a handler makes its lanes work.

mod checksummed;
mod convergence;
mod exchange;
mod pool;
mod reduce;

use bytemuck::Pod;

use self::pool::Pool;
use crate::supervisor::workspace::{self, Layout, desk};
use crate::{Array, Lane, PerLane, Target, Warp, hardware};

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
pub struct Block {
    lanes: usize,
    /// Where the scratch space starts.
    scratch: usize,
    /// Which half of the scratch space was lent last.
    half: usize,
    /// Whether this lane has passed an odd number of barriers in this request.
    has_odd_barriers: bool,
    /// Whether the user's code has had the block in this request. If not, it has passed no barrier.
    pub(crate) is_lent: bool,
    pub(crate) pool: Pool,
}

impl Block {
    #[inline(always)]
    pub(crate) fn new(lanes: usize, layout: Layout) -> Self {
        let pool = Pool::new(layout.pool);
        Self { lanes, scratch: layout.scratch, half: 0, has_odd_barriers: false, is_lent: false, pool }
    }

    /// The number of lanes.
    #[inline(always)]
    pub fn lanes(&self) -> usize {
        self.lanes
    }

    /// How many worker blocks the service has.
    #[inline(always)]
    pub fn workers(&self) -> usize {
        // SAFETY: a block exists only while its desk does.
        unsafe { (*desk()).workers as usize }
    }

    /// Which worker this block is. The supervisor's block and a grid's blocks are none.
    #[inline(always)]
    pub fn worker(&self) -> Option<usize> {
        hardware::block().checked_sub(1).filter(|_| self.workers() > 0)
    }

    /// Nanoseconds on the device's clock. Only differences mean anything.
    #[inline(always)]
    #[track_caller]
    pub fn now(&mut self) -> u64 {
        self.once((), |()| hardware::now())
    }

    /// Replaces each element with `new(index, element)`.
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
    #[inline(always)]
    #[track_caller]
    pub fn for_each<T: Target>(&mut self, count: usize, targets: T, work: impl Fn(usize, T::View<'_>) + Sync) {
        // SAFETY: `writing` holds the barriers, and a view cannot leave `work`.
        self.writing(targets, |block, mut targets| block.stride(count, |i| work(i, unsafe { targets.view() })));
    }

    /// Runs `work` on every lane. It may write `targets`.
    #[inline(always)]
    #[track_caller]
    pub fn each_lane<T: Target, R: Pod>(
        &mut self,
        targets: T,
        work: impl Fn(Lane<'_>, T::View<'_>) -> R + Sync,
    ) -> PerLane<R> {
        // SAFETY: `writing` holds the barriers, and the view cannot leave `work`.
        PerLane(self.writing(targets, |_, mut targets| work(Lane::new(), unsafe { targets.view() })))
    }

    /// Runs sequential logic on the first lane, and gives every lane the result. It may write `targets`.
    #[inline(always)]
    #[track_caller]
    pub fn once<T: Target, R: Pod>(&mut self, targets: T, work: impl Fn(T::View<'_>) -> R + Sync) -> R {
        let result = self.each_lane(targets, |lane, view| if lane.index() == 0 { work(view) } else { R::zeroed() });
        self.broadcast(&result, 0)
    }

    /// Runs `work` on every warp. Its lanes may write `targets`.
    #[inline(always)]
    #[track_caller]
    pub fn warps<T: Target>(&mut self, targets: T, work: impl Fn(&mut Warp<T>) + Sync) {
        self.writing(targets, |_, targets| work(&mut Warp { targets }));
    }

    /// The barrier before keeps writes from lanes that still read, and the one after publishes them.
    #[inline(always)]
    #[track_caller]
    fn writing<T: Target, R>(&mut self, targets: T, work: impl FnOnce(&mut Self, T) -> R) -> R {
        let _inside = hardware::collective();
        targets.touch(self);
        if T::SHARED {
            self.barrier();
        }
        let result = work(self, targets);
        if T::SHARED {
            self.sync();
        }
        result
    }

    /// Visits this lane's share of the indices below `count`.
    #[inline(always)]
    pub(crate) fn stride(&self, count: usize, mut visit: impl FnMut(usize)) {
        let mut i = hardware::lane();
        while i < count {
            visit(i);
            i += self.lanes;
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
        // SAFETY: a block exists only while its desk does.
        if unsafe { (&raw const (*desk()).faulted).read_volatile() } != 0 {
            hardware::exit();
        }
    }

    /// Space to write before the next barrier and read after it. The two halves alternate, so one
    /// collective's writes cannot overtake the reads of the one before.
    #[inline(always)]
    fn scratch<T>(&mut self) -> *mut T {
        self.half ^= 1;
        workspace::at(self.scratch + self.half * workspace::scratch_bytes(self.lanes))
    }
}
