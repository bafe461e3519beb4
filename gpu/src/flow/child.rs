//! Describing a child, and awaiting one.

use core::marker::PhantomData;
use core::ops::Range;
use core::pin::Pin;
use core::task::{Context, Poll};

use bytemuck::{Pod, Zeroable};
use dwell_shared::board::{MAX_ARGUMENTS, Task};
use dwell_shared::hub::{MAX_BLOCKS, Outcome};

use super::arguments::Arguments;
use super::record::{CELLS, cell, early, owner, record, schedule};
use super::{homecoming, launch};
use crate::Service;
use crate::supervisor::workspace::desk;

/// A service with `#[child]` functions. `#[service]` implements it.
pub trait Parent: Service {
    /// Has a method for each child, which takes its arguments and gives a [`Child`].
    type Children: Default;

    /// Describes a child: `Self::child().step(values, 2.0)`.
    #[inline(always)]
    fn child() -> Self::Children {
        Self::Children::default()
    }
}

/// Which of a child's logical blocks this is.
#[derive(Clone, Copy, Debug)]
pub struct Part {
    pub(super) index: u32,
    pub(super) count: u32,
}

impl Part {
    /// Its number, from 0.
    #[inline(always)]
    pub fn index(self) -> usize {
        self.index as usize
    }

    /// How many logical blocks the child has.
    #[inline(always)]
    pub fn count(self) -> usize {
        self.count as usize
    }

    /// This block's share of `len` items. The shares do not overlap, and cover them all.
    #[inline(always)]
    pub fn of(self, len: usize) -> Range<usize> {
        let each = len.saturating_add(self.count() - 1) / self.count().max(1);
        (self.index() * each).min(len)..(self.index() * each + each).min(len)
    }
}

#[derive(Clone, Copy, PartialEq)]
#[repr(u32)]
enum Place {
    Workers,
    Grid,
    /// The worker that owns the key.
    Owner,
}

const ONE_FOR_EACH_WORKER: u32 = u32::MAX;
const NO_SLOT: u32 = u32::MAX;

/// A child that has not been launched. `ANYWHERE` says that it uses no state, so it can be a grid.
#[must_use = "nothing happens until it is spawned or run"]
#[repr(C)]
pub struct Child<S, A, R, const ANYWHERE: bool> {
    // It is kept across an `await`, where LLVM would copy padding and enums' payloads byte by byte.
    arguments: A,
    number: u32,
    place: Place,
    blocks: u32,
    owner: u32,
    /// A slot and a generation.
    after: [u32; 2],
    types: PhantomData<fn(S) -> R>,
}

impl<S: Service, A: Arguments, R: Pod, const ANYWHERE: bool> Child<S, A, R, ANYWHERE> {
    /// The arguments and the result must be those of the service's child with this number.
    #[doc(hidden)]
    #[inline(always)]
    pub unsafe fn new(number: u16, arguments: A) -> Self {
        const { assert!(A::BYTES <= MAX_ARGUMENTS, "a child's arguments hold 112 bytes at most") };
        const {
            assert!(
                size_of::<R>() <= size_of::<Outcome>(),
                "the result of a child or a keyed method holds 32 bytes at most"
            )
        };
        const { assert!(align_of::<R>() <= align_of::<Outcome>(), "a result may be aligned to 16 bytes at most") };
        let (number, blocks, after) = (number.into(), ONE_FOR_EACH_WORKER, [NO_SLOT, 0]);
        Self { arguments, number, place: Place::Workers, blocks, owner: 0, after, types: PhantomData }
    }

    /// Runs it over this many logical blocks, from 1 to 2²⁴ − 1. The default is one for each worker.
    ///
    /// Workers take turns among children and leave for hand-offs between logical blocks, so keep each short.
    #[inline(always)]
    pub fn blocks(self, blocks: usize) -> Self {
        Self { blocks: blocks.min(MAX_BLOCKS + 1) as u32, ..self }
    }

    /// Starts it when another child has finished, without returning to the flow. It sees that child's writes.
    #[inline(always)]
    pub fn after<T>(self, earlier: &Running<'_, T>) -> Self {
        // SAFETY: a handle holds its slot.
        Self { after: earlier.slot().map_or(self.after, |slot| [slot, unsafe { (*cell(slot)).generation }]), ..self }
    }

    /// Runs it once, on the worker that owns `key`, which takes children in the order of their launches.
    #[doc(hidden)]
    #[inline(always)]
    pub fn keyed(self, key: u64) -> Self {
        // SAFETY: a child is described only on a device.
        let workers = unsafe { (*desk()).workers }.max(1);
        Self { blocks: 1, place: Place::Owner, owner: (key % u64::from(workers)) as u32, ..self }
    }

    /// Gives it a free cell of the flow's. It is launched `AT_ONCE` if it can be, and otherwise from the
    /// queue. The lane must have the records to itself.
    #[inline(always)]
    pub(crate) unsafe fn try_launch<'a, const AT_ONCE: bool>(&self, flow: u32) -> Running<'a, R> {
        const ALL: u32 = (1 << CELLS) - 1;
        // SAFETY: the caller's promise, and `new` has checked that the arguments fit.
        unsafe {
            let (record, pad, is_grid) = (record(flow), launch::Pad::read(), self.place == Place::Grid);
            let (held, unfinished, workers) = (early(&(*record).held), early(&(*record).unfinished), pad.workers);
            let (method, is_private) = (early(&(*record).request.method), early(&(*record).is_private));
            if held | unfinished == ALL {
                assert!(held != ALL, "a flow holds eight children at most");
                return Running::none();
            }
            let free = (held | unfinished).trailing_ones();
            assert!(
                const { S::MANIFEST.team.workers > 0 } || is_grid,
                "the service has no workers; give it `workers = N`"
            );
            let blocks = if self.blocks == ONE_FOR_EACH_WORKER { workers.max(1) } else { self.blocks };
            assert!((1..=MAX_BLOCKS as u32).contains(&blocks), "a child has from 1 to 16,777,215 logical blocks");
            let first = match self.place {
                Place::Owner => self.owner,
                // Small children start on different workers, so that they run side by side.
                _ if blocks < workers && free + flow > 0 => (free + flow) * blocks % workers,
                _ => 0,
            };
            let (name, first) = (method | (self.number + 1) << 16, first | if is_private { 0 } else { Task::FENCED });
            let (slot, mut task) = (flow * CELLS + free, Task { name, blocks, first, ..Task::zeroed() });
            self.arguments.put((&raw mut task.arguments).cast());

            let waits = self.after[0] != NO_SLOT && !launch::has_finished(self.after);
            let launched = AT_ONCE && !waits && launch::launch::<S>(pad, slot, &task, is_grid);
            let cell = &mut *cell(slot);
            (*schedule()).may_linger = false;
            (cell.generation, cell.number) = (cell.generation.wrapping_add(1), self.number as u16);
            ((*record).held, (*record).unfinished) = (held | 1 << free, unfinished | 1 << free);
            if !launched {
                core::hint::cold_path();
                // A generation that has passed holds nothing up.
                cell.after = if waits { self.after } else { [slot, cell.generation.wrapping_sub(1)] };
                cell.is_grid = is_grid;
                launch::enqueue::<S>(slot, &task);
            }
            Running::new(slot)
        }
    }
}

impl<S: Service, A: Arguments, R: Pod> Child<S, A, R, true> {
    /// Runs it as a real grid, by dynamic parallelism, with the service's `grid_lanes` in each block.
    #[inline(always)]
    pub fn as_grid(self) -> Self {
        const { assert!(S::MANIFEST.team.grid_lanes > 0, "child grids need `#[service(grid_lanes = N)]`") };
        Self { place: Place::Grid, ..self }
    }
}

/// A child that has been launched. Awaiting it gives its result.
///
/// Dropping it lets the child run on. The flow's reply waits for that, so the child's buffers stay alive.
pub struct Running<'a, R> {
    /// [`NO_SLOT`] once the result has been taken.
    slot: u32,
    flow: PhantomData<(&'a (), *mut R)>,
}

impl<R> Running<'_, R> {
    /// The slot must be held, for a child whose result is an `R`.
    #[inline(always)]
    pub(crate) unsafe fn new(slot: u32) -> Self {
        Self { slot, flow: PhantomData }
    }

    /// A handle to no child.
    #[inline(always)]
    pub(super) fn none() -> Self {
        Self { slot: NO_SLOT, flow: PhantomData }
    }

    #[inline(always)]
    pub(crate) fn slot(&self) -> Option<u32> {
        Some(self.slot).filter(|&slot| slot != NO_SLOT)
    }

    #[inline(always)]
    fn release(&mut self) {
        if let Some(slot) = self.slot() {
            let (record, bit) = owner(slot);
            self.slot = NO_SLOT;
            // SAFETY: only the flow's lane has a handle, and the scheduler is not running meanwhile.
            unsafe { (*record).held &= !bit };
        }
    }
}

impl<R: Pod> Running<'_, R> {
    #[inline(always)]
    pub(crate) fn try_take(&mut self) -> Option<R> {
        let (slot, (record, bit)) = self.slot().map(|slot| (slot, owner(slot)))?;
        // SAFETY: as in `release`, and a result fits its place.
        let result = unsafe {
            let finished = (*record).unfinished & bit == 0 || size_of::<R>() == 0 && homecoming::linger(slot);
            finished.then(|| (&raw const (*cell(slot)).result).cast::<R>().read())?
        };
        self.release();
        Some(result)
    }
}

impl<R: Pod> Future for Running<'_, R> {
    type Output = R;

    #[inline(always)]
    fn poll(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<R> {
        assert!(self.slot().is_some(), "a child gives its result once");
        self.get_mut().try_take().map_or(Poll::Pending, Poll::Ready)
    }
}

impl<R> Drop for Running<'_, R> {
    #[inline(always)]
    fn drop(&mut self) {
        self.release();
    }
}
