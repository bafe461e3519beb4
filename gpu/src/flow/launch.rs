//! Launching children: at once, or later if they wait for another child or for room.

use bytemuck::Zeroable;
use dwell_shared::control_block::MAX_SHARES;
use dwell_shared::steps::Atom;
use dwell_shared::task_queue::{ENTRIES, QueuePosition, TASK_WORDS, Task};

use super::ids::{ChildSlot, ChildSummary, FlowId, bits};
use super::state::ChildId;
use crate::context::on_chip::Volatile;
use crate::context::{self, ControlBlockRef, SchedulerRole};
use crate::endpoint::profile;
use crate::hardware;
use crate::primitives::GridParams;
use crate::service::{Service, grid_layout};

#[inline(always)]
pub fn has_finished(scheduler: SchedulerRole, ChildId { slot, generation }: ChildId) -> bool {
    let is_idle = scheduler.record(slot.flow()).unfinished.get() & slot.bit() == 0;
    is_idle | (scheduler.child(slot).generation.get() != generation)
}

/// What one launch needs to know. It is read all at once, before the task is put together.
#[derive(Clone, Copy)]
pub struct Launcher {
    scheduler: SchedulerRole,
    position: QueuePosition,
    busy: u32,
    control_block: ControlBlockRef,
    pub workers: u32,
}

impl Launcher {
    #[inline(always)]
    pub fn new(scheduler: SchedulerRole) -> Self {
        Self {
            scheduler,
            position: scheduler.schedule().next_task.get_volatile(),
            busy: scheduler.schedule().busy.get_volatile(),
            control_block: scheduler.control_block_volatile(),
            workers: scheduler.workers_volatile(),
        }
    }

    /// Launches a slot's child, unless the task queue is full or the device runtime has no room for a grid.
    ///
    /// # Safety
    ///
    /// `S` must be the running service, and the task that of one of its children.
    #[inline(always)]
    pub unsafe fn launch<S: Service>(self, slot: ChildSlot, task: &Task, is_grid: bool) -> bool {
        let Self { scheduler, mut position, busy, control_block, workers } = self;
        let schedule = scheduler.schedule();
        while busy >> position.entry() & 1 != 0 {
            core::hint::cold_path();
            if busy == u32::MAX {
                return false;
            }
            position.skip(control_block.task_word(position.entry(), 0));
            position = position.next();
        }
        let entry = position.entry();
        let shares = task.blocks.min(if is_grid { MAX_SHARES as u32 } else { workers });
        hardware::launched(entry);
        match S::grid_entry().filter(|_| is_grid) {
            None => position.publish(|word| control_block.task_word(entry, word), task, S::TASK_WORDS),
            Some(kernel) => {
                let grid = GridParams {
                    control_block: control_block.address(),
                    mailbox: context::mailbox().address(),
                    entry,
                    shares,
                    watch: context::watch(),
                    task: *task,
                };
                let (lanes, on_chip) = const { (S::MANIFEST.team.grid_lanes, grid_layout::<S>().pool) };
                // SAFETY: the kernel, its lanes, its memory and the task's length are all those of `S`.
                if !unsafe { hardware::launch_grid(kernel, lanes, on_chip, grid, S::TASK_WORDS) } {
                    schedule.next_task.set(position);
                    return false;
                }
                if const { S::MANIFEST.team.workers > 0 } {
                    position.skip(control_block.task_word(entry, 0));
                }
            }
        }
        // The bookkeeping follows the launch, and so overlaps with the child.
        let child = schedule.child_in(entry);
        child.finished_at_count.set(child.finished_at_count.get_volatile().wrapping_add(shares));
        schedule.next_task.set(position.next());
        schedule.busy.set(busy | 1 << entry);
        child.summary.set(ChildSummary::new(slot, shares, task.child()));
        if profile::has_timeline() {
            schedule.launched_at[entry as usize % ENTRIES].set(hardware::now());
        }
        true
    }
}

/// Keeps a slot's child to be launched later.
#[inline(always)]
pub fn defer<S: Service>(scheduler: SchedulerRole, slot: ChildSlot, task: &Task) {
    let payloads: &[u32; TASK_WORDS] = bytemuck::cast_ref(task);
    let kept = scheduler.control_block().waiting_task(slot.number()).cast::<u32>();
    // SAFETY: the slot has room for a whole task, which only the scheduler uses.
    (0..S::TASK_WORDS).for_each(|i| unsafe { kept.add(i).write(payloads[i]) });
    scheduler.schedule().push_waiting(slot);
}

/// Launches the waiting children that no longer wait for another.
///
/// This must follow every child's end before any flow is polled, so that no keyed request overtakes one that found the task
/// queue full.
///
/// # Safety
///
/// `S` must be the running service.
#[inline(always)]
pub unsafe fn launch_waiting<S: Service>(scheduler: SchedulerRole) {
    scheduler.schedule().remove_waiting(|slot| {
        let child = scheduler.child(slot);
        if !has_finished(scheduler, child.after.get()) {
            return false;
        }
        let mut task = Task::zeroed();
        let payloads: &mut [u32; TASK_WORDS] = bytemuck::cast_mut(&mut task);
        let kept = scheduler.control_block().waiting_task(slot.number()).cast::<u32>();
        // SAFETY: `defer` wrote this many words there.
        (0..S::TASK_WORDS).for_each(|i| payloads[i] = unsafe { kept.add(i).read() });
        // SAFETY: the task is that of a child of the running service.
        unsafe { Launcher::new(scheduler).launch::<S>(slot, &task, child.is_grid.get()) }
    });
}

/// Drops a flow's waiting children, and has the workers leave out what is left of its running ones.
#[inline(always)]
pub fn cancel_children(scheduler: SchedulerRole, flow: FlowId) {
    let schedule = scheduler.schedule();
    schedule.remove_waiting(|slot| {
        let is_own = slot.flow() == flow;
        scheduler
            .record(flow)
            .unfinished
            .update(|unfinished| if is_own { unfinished & !slot.bit() } else { unfinished });
        is_own
    });
    for entry in bits(schedule.busy.get()).filter(|&entry| schedule.child_in(entry).summary.get().slot().flow() == flow)
    {
        let word = scheduler.control_block().task_word(entry, Task::FIRST_WORD);
        word.store(word.read() | u64::from(Task::CANCELLED));
    }
}
