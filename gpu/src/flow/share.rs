//! Running one logical block of a child, on a worker or in a grid.
//!
//! A block's *share* of a child is the logical blocks whose number is its own, modulo the number of blocks.

use core::marker::PhantomData;
use core::ops::Range;

use bytemuck::Pod;
use dwell_shared::control_block::{ChildResult, MAX_SHARES, TAGGED_RESULT};
use dwell_shared::tagged::{self, TaggedWord};
use dwell_shared::task_queue::{self, DeviceAtom, Task};

use super::arguments::Arguments;
use super::worker_state::NONE;
use crate::collectives::block::Block;
use crate::context::{ControlBlockRef, WorkerRole};
use crate::hardware;
use crate::primitives::BufferUse;

/// Which of a child's logical blocks this is.
#[derive(Clone, Copy, Debug)]
#[doc(alias = "blockIdx", alias = "gridDim")]
pub struct Part {
    pub(crate) index: u32,
    pub(crate) count: u32,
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

/// Which logical block a block is to run.
#[derive(Clone, Copy)]
pub struct Assignment {
    /// The child's entry in the task queue.
    pub entry: u32,
    /// The tag of its results.
    pub tag: u32,
    pub part: Part,
    /// The results of this block's earlier logical blocks of the child, combined.
    pub partial: *mut ChildResult,
}

impl Assignment {
    /// What a worker's first warp has chosen, among `shares` workers. The entry is [`NONE`] once the lease is over.
    ///
    /// The reads are plain. Were they volatile, ptxas would take the worker's loop for a wait, and slow each child's loops.
    #[inline(always)]
    pub fn chosen_by(worker: WorkerRole, shares: u32) -> Self {
        let state = worker.state();
        let entry = state.entry.get();
        let index = state.index.get();
        let count = state.task[Task::BLOCKS_WORD].get();
        let first_index = first_index(state.task[Task::FIRST_WORD].get(), shares);
        // With a branch, the reads would not overlap.
        let index = core::hint::select_unpredictable(index == NONE, first_index, index);
        Self { entry, tag: state.tag.get(), part: Part { index, count }, partial: state.partial(entry) }
    }
}

/// The number of this worker's first logical block, given a task's `first`. It has no share unless the child has such a block.
#[inline(always)]
pub fn first_index(first: u32, shares: u32) -> u32 {
    let first_worker = first % MAX_SHARES as u32;
    let own = hardware::block() as u32 - 1;
    own + if own < first_worker { shares } else { 0 } - first_worker
}

/// One logical block of a child, ready to run.
pub struct Share<'a> {
    task: *const Task,
    /// How many blocks share the child.
    shares: u32,
    control_block: ControlBlockRef,
    assignment: Assignment,
    /// A worker reads its assignment again after the child, which leaves the registers to that.
    worker: Option<WorkerRole>,
    flow: PhantomData<&'a ()>,
}

impl Share<'_> {
    /// The task and the place of the partial result must be this block's, and stay valid until the share has run.
    #[inline(always)]
    pub(crate) unsafe fn new(
        task: *const Task,
        shares: u32,
        control_block: ControlBlockRef,
        assignment: Assignment,
        worker: Option<WorkerRole>,
    ) -> Self {
        Self { task, shares, control_block, assignment, worker, flow: PhantomData }
    }

    #[inline(always)]
    fn task(&self) -> &Task {
        // SAFETY: the task stays valid and unchanged until the logical block has run.
        unsafe { &*self.task }
    }

    /// The child's number.
    #[inline(always)]
    pub fn child(&self) -> u32 {
        self.task().child()
    }

    /// Runs the logical block. After this block's last, it writes the result and counts the share as complete.
    ///
    /// # Safety
    ///
    /// `A` and `R` must be the child's arguments and result.
    #[inline(always)]
    pub unsafe fn run<A: Arguments, R: Pod>(
        self,
        block: &mut Block,
        child: impl FnOnce(&mut Block, Part, A) -> R,
        combine: impl Fn(R, R) -> R,
    ) {
        hardware::running(self.assignment.entry, self.assignment.part.index);
        hardware::count_buffer_use();
        // SAFETY: the flow put arguments of these types into the task.
        let arguments = unsafe { A::take_from(self.task()) };
        let mut result = child(block, self.assignment.part, arguments);
        block.converge();
        let may_have_written = hardware::buffer_use() == BufferUse::WRITTEN;
        if hardware::lane() != 0 {
            return;
        }
        let Assignment { entry, tag, part, partial } =
            self.worker.map_or(self.assignment, |worker| Assignment::chosen_by(worker, self.shares));
        let has_result = size_of::<R>() > 0;
        let is_tagged = size_of::<R>() <= TAGGED_RESULT;
        // An earlier logical block may have taken another path through the child.
        let may_have_written = may_have_written | (part.index >= self.shares);
        let publishes = !is_tagged | may_have_written & (self.task().first & Task::FENCED != 0);
        let mut share = part.index;
        if has_result && part.index >= self.shares {
            // SAFETY: this lane wrote an `R` there after the block's previous logical block of this child.
            result = combine(unsafe { partial.cast::<R>().read() }, result);
            share = part.index % self.shares;
        }
        if part.index + self.shares < part.count {
            // SAFETY: only this lane uses the place, and `Child::new` has checked that an `R` fits it.
            return unsafe { partial.cast::<R>().write(result) };
        }
        if is_tagged && has_result {
            let words = [0, 1].map(|i| TaggedWord::new(tag, tagged::payload_of(&result, i)).0);
            self.control_block.tagged_result(entry, share).store_pair(words);
        } else if has_result {
            // SAFETY: each share has a place of its own, which the scheduler reads only once the count is full.
            unsafe { self.control_block.result(entry, share).cast::<R>().write(result) };
        }
        task_queue::complete_share(self.control_block.completions(entry), publishes);
    }
}
