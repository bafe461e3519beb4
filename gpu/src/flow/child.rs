//! Describing a child, and awaiting one.

use core::marker::PhantomData;
use core::pin::Pin;
use core::task::{Context, Poll};

use bytemuck::{Pod, Zeroable};
use dwell_shared::control_block::{CHILDREN, ChildResult, MAX_BLOCKS, MAX_LONG_ARGUMENTS};
use dwell_shared::task_queue::Task;

use super::arguments::Arguments;
use super::completion;
use super::ids::{ChildSlot, FlowId, MaybeSlot};
use super::launch::{self, Launcher};
use super::state::ChildId;
use crate::context::on_chip::{Volatile, field};
use crate::context::{self, SchedulerRole};
use crate::hardware;
use crate::primitives::BufferUse;
use crate::service::Service;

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

/// Where a child runs.
#[derive(Clone, Copy, PartialEq)]
#[repr(u32)]
enum Placement {
    Workers,
    Grid,
    /// The worker that owns the key.
    Owner,
    /// The first so many workers, all at the same time.
    Team,
}

const ONE_FOR_EACH_WORKER: u32 = u32::MAX;

/// A child that has not been launched. `ANYWHERE` says that it uses no state, so it can be a grid.
///
/// [`Flow`](crate::Flow) has an example.
#[must_use = "nothing happens until it is spawned or run"]
#[doc(alias = "grid", alias = "kernel launch")]
#[repr(C)]
pub struct Child<S, A, R, const ANYWHERE: bool> {
    // It is kept across an `await`, where LLVM would copy padding and enums' payloads byte by byte.
    arguments: A,
    number: u32,
    placement: Placement,
    blocks: u32,
    owner: u32,
    /// The child that it must follow, if any.
    after_slot: MaybeSlot,
    after_generation: u32,
    types: PhantomData<fn(S) -> R>,
}

impl<S: Service, A: Arguments, R: Pod, const ANYWHERE: bool> Child<S, A, R, ANYWHERE> {
    /// The arguments and the result must be those of the service's child with this number.
    #[doc(hidden)]
    #[inline(always)]
    pub unsafe fn new(number: u16, arguments: A) -> Self {
        // `#[service]` has checked these at the user's own line.
        const { assert!(A::BYTES <= MAX_LONG_ARGUMENTS && align_of::<A>() <= align_of::<Task>()) };
        const { assert!(size_of::<R>() <= size_of::<ChildResult>() && align_of::<R>() <= align_of::<ChildResult>()) };
        Self {
            arguments,
            number: number.into(),
            placement: Placement::Workers,
            blocks: ONE_FOR_EACH_WORKER,
            owner: 0,
            after_slot: MaybeSlot::NONE,
            after_generation: 0,
            types: PhantomData,
        }
    }

    /// Runs it over this many logical blocks, from 1 to 2²⁴ − 1. The default is one for each worker.
    ///
    /// Workers take turns among children and leave for hand-offs between logical blocks, so keep each short.
    ///
    /// For a [`Team`](crate::Team) it is the number of members, or that of the workers if they are fewer.
    #[inline(always)]
    #[doc(alias = "gridDim")]
    pub fn blocks(self, blocks: usize) -> Self {
        Self { blocks: blocks.min(MAX_BLOCKS + 1) as u32, ..self }
    }

    /// Starts it when another child has finished, without returning to the flow. It sees that child's writes.
    #[inline(always)]
    pub fn after<T>(self, earlier: &Running<'_, T>) -> Self {
        match earlier.slot() {
            Some(slot) => Self {
                after_slot: earlier.slot,
                after_generation: earlier.scheduler.child(slot).generation.get(),
                ..self
            },
            None => self,
        }
    }

    /// Runs it once, on the worker that owns `key`, which takes children in the order of their launches.
    #[doc(hidden)]
    #[inline(always)]
    pub fn keyed(self, key: u64) -> Self {
        let owner = (key % u64::from(context::workers().max(1))) as u32;
        Self { blocks: 1, placement: Placement::Owner, owner, ..self }
    }

    /// Runs it as a team.
    #[doc(hidden)]
    #[inline(always)]
    pub fn team(self) -> Self {
        Self { placement: Placement::Team, ..self }
    }

    /// Gives it a free slot of the flow's, or gives a handle to no child if there is none. It is launched now if `AT_ONCE` and
    /// if it can be, and otherwise waits its turn.
    ///
    /// `S` must be the running service, and what the arguments name must outlive the child.
    #[inline(always)]
    pub(crate) unsafe fn try_launch<'a, const AT_ONCE: bool>(
        &self,
        scheduler: SchedulerRole,
        flow: FlowId,
    ) -> Running<'a, R> {
        const ALL_SLOTS: u32 = (1 << CHILDREN) - 1;
        let record = scheduler.record(flow);
        let used = hardware::buffer_use();
        record.note_buffer_use(used);
        if used == BufferUse::READ {
            // The child may overwrite what the flow is still reading.
            hardware::block_fence();
        }
        let launcher = Launcher::new(scheduler);
        let held = record.held.get_volatile();
        let unfinished = record.unfinished.get_volatile();
        let method = field!(&record.request, method).get_volatile();
        let is_private = record.is_private.get_volatile();
        let has_written = record.has_written.get_volatile() | A::ARE_LONG;
        if held | unfinished == ALL_SLOTS {
            assert!(held != ALL_SLOTS, "a flow holds eight children at most");
            hardware::count_buffer_use();
            return Running::none(scheduler);
        }
        let free = (held | unfinished).trailing_ones();
        let slot = flow.slot(free);
        let is_grid = self.placement == Placement::Grid;
        assert!(
            const { S::MANIFEST.concurrency.workers > 0 } || is_grid,
            "the service has no workers; give it `workers = N`"
        );
        let mut task = self.task(launcher.workers, free + flow.number());
        if A::ARE_LONG {
            record.has_written.set(true);
        }
        // SAFETY: `new` has checked that the arguments fit. The slot's last child has finished with the room beside the queue.
        unsafe { self.arguments.put_in(&mut task, scheduler.control_block().long_arguments(slot.number())) };
        task.name |= method;
        task.first |= if is_private { 0 } else { Task::FENCED };

        let awaited = self.after_slot.get().map(|slot| ChildId { slot, generation: self.after_generation });
        // SAFETY: the task is that of a child of `S`, which is the running service.
        let is_launched = AT_ONCE && unsafe { launcher.launch::<S>(slot, &mut task, is_grid, awaited, has_written) };
        let child = scheduler.child(slot);
        scheduler.schedule().may_wait_in_turn.set(false);
        let previous = ChildId { slot, generation: child.generation.get() };
        child.generation.set(previous.generation.wrapping_add(1));
        child.number.set(self.number as u16);
        record.held.set(held | 1 << free);
        record.unfinished.set(unfinished | 1 << free);
        if !is_launched {
            core::hint::cold_path();
            // The slot's previous child has finished, and so holds nothing up.
            child.set_after(awaited.unwrap_or(previous));
            child.is_grid.set(is_grid);
            launch::defer::<S>(scheduler, slot, &task);
        }
        // What the launch has written is not the flow's.
        hardware::count_buffer_use();
        // SAFETY: the slot is now held, for a child whose result is an `R`.
        unsafe { Running::new(scheduler, slot) }
    }

    /// Its task, but for its arguments and what depends on its flow. Children with different `spread` start on different workers if they are
    /// small, so that they run side by side.
    #[inline(always)]
    fn task(&self, workers: u32, spread: u32) -> Task {
        let blocks = if self.blocks == ONE_FOR_EACH_WORKER { workers.max(1) } else { self.blocks };
        assert!((1..=MAX_BLOCKS as u32).contains(&blocks), "a child has from 1 to 16,777,215 logical blocks");
        let blocks = if self.placement == Placement::Team { blocks.min(workers) } else { blocks };
        let first = match self.placement {
            Placement::Team => Task::TEAM,
            Placement::Owner => self.owner,
            _ if blocks < workers && spread > 0 => spread * blocks % workers,
            _ => 0,
        };
        Task { name: (self.number + 1) << 16, blocks, first, ..Task::zeroed() }
    }
}

impl<S: Service, A: Arguments, R: Pod> Child<S, A, R, true> {
    /// Runs it as a real grid, by dynamic parallelism, with the service's `grid_lanes` in each block.
    #[inline(always)]
    #[doc(alias = "dynamic parallelism", alias = "grid")]
    pub fn as_grid(self) -> Self {
        const { assert!(S::MANIFEST.concurrency.grid_lanes > 0, "child grids need `#[service(grid_lanes = N)]`") };
        Self { placement: Placement::Grid, ..self }
    }
}

/// A child that has been launched. Awaiting it gives its result.
///
/// Dropping it lets the child run on. The flow's reply waits for that, so the child's buffers stay alive.
pub struct Running<'a, R> {
    /// None once the result has been taken.
    slot: MaybeSlot,
    /// The handle cannot leave its flow, whose code runs only on the scheduler's lane.
    scheduler: SchedulerRole,
    flow: PhantomData<(&'a (), *mut R)>,
}

impl<R> Running<'_, R> {
    /// The slot must be held, for a child whose result is an `R`.
    #[inline(always)]
    pub(crate) unsafe fn new(scheduler: SchedulerRole, slot: ChildSlot) -> Self {
        Self { slot: MaybeSlot::some(slot), scheduler, flow: PhantomData }
    }

    /// A handle to no child.
    #[inline(always)]
    pub(super) fn none(scheduler: SchedulerRole) -> Self {
        Self { slot: MaybeSlot::NONE, scheduler, flow: PhantomData }
    }

    #[inline(always)]
    pub(crate) fn slot(&self) -> Option<ChildSlot> {
        self.slot.get()
    }

    #[inline(always)]
    fn release(&mut self) {
        if let Some(slot) = self.slot() {
            self.slot = MaybeSlot::NONE;
            self.scheduler.record(slot.flow()).held.update(|held| held & !slot.bit());
        }
    }
}

impl<R: Pod> Running<'_, R> {
    /// Gives the result and frees the slot, if the child has finished.
    #[inline(always)]
    pub(crate) fn try_take(&mut self) -> Option<R> {
        let slot = self.slot()?;
        let has_finished = self.scheduler.record(slot.flow()).unfinished.get() & slot.bit() == 0
            || size_of::<R>() == 0 && completion::wait_in_turn(self.scheduler, slot);
        // SAFETY: the scheduler put an `R` there before it marked this held slot as finished.
        let result = has_finished.then(|| unsafe { self.scheduler.child(slot).result.get().cast::<R>().read() })?;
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
