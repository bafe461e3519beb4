//! Describing a child, and awaiting one.

use core::marker::PhantomData;
use core::mem::MaybeUninit;
use core::ops::Range;
use core::pin::Pin;
use core::ptr;
use core::task::{Context, Poll};

use bytemuck::Pod;
use dwell_shared::hub::{CHILDREN, Header, MAX_ARGUMENTS, MAX_BLOCKS, MAX_SHARES};

use super::record::{Stage, cell, record};
use crate::supervisor::workspace::desk;
use crate::{Cells, Service, Slice};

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

/// What can be an argument of a child: `Pod`, [`Slice`] or [`Cells`].
///
/// # Safety
///
/// A copy must mean the same on another block, for as long as the flow lasts.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be passed to a child",
    note = "a child runs on other blocks, and takes `Pod` values, `Slice<T>` and `Cells<T>`"
)]
pub unsafe trait Portable: Copy {}

// SAFETY: it is plain bytes.
#[diagnostic::do_not_recommend]
unsafe impl<T: Pod> Portable for T {}
// SAFETY: a flow has only those that came with its request, which are in device memory.
unsafe impl<T: Pod> Portable for Slice<'_, T> {}
// SAFETY: as above.
unsafe impl<T: Pod> Portable for Cells<'_, T> {}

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
        let each = len.div_ceil(self.count().max(1));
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

impl<S: Service, A: Copy, R: Pod, const ANYWHERE: bool> Child<S, A, R, ANYWHERE> {
    /// The arguments and the result must be those of the service's child with this number.
    #[doc(hidden)]
    #[inline(always)]
    pub unsafe fn new(number: u16, arguments: A) -> Self {
        const {
            assert!(
                size_of::<A>() <= MAX_ARGUMENTS && align_of::<A>() <= 16,
                "a child's arguments hold 112 bytes at most"
            )
        };
        const { assert!(size_of::<R>() <= 16, "the result of a child or a keyed method holds 16 bytes at most") };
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

    /// Runs it once, on the worker that owns `key`, after that worker's earlier keyed requests.
    #[doc(hidden)]
    #[inline(always)]
    pub fn keyed(self, key: u64) -> Self {
        // SAFETY: a child is described only on a device.
        let workers = unsafe { (*desk()).workers }.max(1);
        Self { blocks: 1, place: Place::Owner, owner: (key % u64::from(workers)) as u32, ..self }
    }

    /// Leaves it in a free slot of the flow's for the scheduler. The caller must have the records to itself.
    #[inline(always)]
    pub(crate) unsafe fn try_launch(&self, flow: u32) -> Option<u32> {
        // SAFETY: the caller's promise. No block reads a free slot's task.
        unsafe {
            let slots = flow * CHILDREN as u32..(flow + 1) * CHILDREN as u32;
            let Some(slot) = slots.clone().find(|&slot| (*cell(slot)).stage == Stage::Free) else {
                assert!(!slots.into_iter().all(|slot| (*cell(slot)).held), "a flow holds eight children at most");
                return None;
            };
            let (workers, is_grid) = ((*desk()).workers, self.place == Place::Grid);
            assert!(workers > 0 || is_grid, "the service has no workers; give it `workers = N`");
            let blocks = if self.blocks == ONE_FOR_EACH_WORKER { workers.max(1) } else { self.blocks } as usize;
            assert!((1..=MAX_BLOCKS).contains(&blocks), "a child has from 1 to 16,777,215 logical blocks");
            let shares = (blocks as u32).min(if is_grid { MAX_SHARES as u32 } else { workers });

            let after = Some((self.after[0], self.after[1])).filter(|&(slot, _)| slot != NO_SLOT);
            let (first, after) = match self.place {
                Place::Owner => (self.owner, take_last_keyed(const { S::MANIFEST.team.flows as u32 }, self.owner)),
                // Small children start on different workers, so that they run side by side.
                _ if shares < workers => ((slot % CHILDREN as u32 + flow) * shares % workers, after),
                _ => (0, after),
            };
            let task = &raw mut (*(*desk()).hub).tasks[slot as usize];
            ((*task).child, (*task).method, (*task).blocks) =
                (self.number, (*record(flow)).request.method, blocks as u64);
            // By words, which may hold padding. `self` has room for the last one whole.
            let (to, from) = (
                (&raw mut (*task).arguments).cast::<MaybeUninit<u32>>(),
                ptr::from_ref(self).cast::<MaybeUninit<u32>>(),
            );
            (0..size_of::<A>().div_ceil(4)).for_each(|i| to.add(i).write(from.add(i).read()));

            let cell = &mut *cell(slot);
            cell.generation = cell.generation.wrapping_add(1);
            cell.header = Header::new(cell.generation, first, blocks as u32);
            // A generation that has passed holds nothing up.
            cell.after = after.unwrap_or((slot, cell.generation.wrapping_sub(1)));
            (cell.mark, cell.shares, cell.child) = (cell.mark.wrapping_add(shares), shares as u16, self.number as u16);
            (cell.stage, cell.held, cell.is_grid) = (Stage::Waiting, true, is_grid);
            cell.is_last_keyed = self.place == Place::Owner;
            (*record(flow)).children += 1;
            Some(slot)
        }
    }
}

/// The slot and generation of the latest keyed request for a worker, which is about to have a later one.
/// Such a request is the only child of its flow. The caller must have the records to itself.
#[inline(always)]
unsafe fn take_last_keyed(flows: u32, worker: u32) -> Option<(u32, u32)> {
    (0..flows).map(|flow| flow * CHILDREN as u32).find_map(|slot| {
        // SAFETY: the caller's promise.
        let cell = unsafe { &mut *cell(slot) };
        let is_it = cell.is_last_keyed && cell.header.first() == worker;
        cell.is_last_keyed &= !is_it;
        is_it.then_some((slot, cell.generation))
    })
}

impl<S: Service, A: Copy, R: Pod> Child<S, A, R, true> {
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
    pub(super) fn slot(&self) -> Option<u32> {
        Some(self.slot).filter(|&slot| slot != NO_SLOT)
    }

    #[inline(always)]
    fn release(&mut self) {
        if let Some(slot) = self.slot() {
            self.slot = NO_SLOT;
            // SAFETY: only the flow's lane has a handle, and the scheduler is not running meanwhile.
            let cell = unsafe { &mut *cell(slot) };
            cell.held = false;
            if cell.stage == Stage::Done {
                cell.stage = Stage::Free;
            }
        }
    }
}

impl<R: Pod> Running<'_, R> {
    #[inline(always)]
    pub(crate) fn try_take(&mut self) -> Option<R> {
        // SAFETY: as in `release`.
        let cell = unsafe { &*cell(self.slot()?) };
        // SAFETY: a result fits its place.
        let result = (cell.stage == Stage::Done).then(|| unsafe { (&raw const cell.result).cast::<R>().read() })?;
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
