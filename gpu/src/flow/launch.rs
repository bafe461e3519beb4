//! Launching children: at once, or later if they wait for another child or for room.

use bytemuck::Zeroable;
use dwell_shared::control_block::MAX_SHARES;
use dwell_shared::steps::Atom;
use dwell_shared::task_queue::{Awaited, ENTRIES, QueuePosition, TASK_WORDS, Task};

use super::ids::{ChildSlot, ChildSummary, FlowId, bits};
use super::state::{ChildId, UNLAUNCHED};
use super::teams;
use crate::context::on_chip::Volatile;
use crate::context::{self, ControlBlockRef, SchedulerRole};
use crate::endpoint::profile;
use crate::hardware;
use crate::primitives::GridParams;
use crate::service::{Service, grid_layout};

#[inline(always)]
fn has_finished(scheduler: SchedulerRole, ChildId { slot, generation }: ChildId) -> bool {
    let is_idle = scheduler.record(slot.flow()).unfinished.get() & slot.bit() == 0;
    is_idle | (scheduler.child(slot).generation.get() != generation)
}

/// What one launch needs to know. It is read all at once, before the task is put together.
#[derive(Clone, Copy)]
pub struct Launcher {
    scheduler: SchedulerRole,
    position: QueuePosition,
    busy: u32,
    awaited: u32,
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
            awaited: scheduler.schedule().awaited.get_volatile(),
            control_block: scheduler.control_block_volatile(),
            workers: scheduler.workers_volatile(),
        }
    }

    /// Launches a slot's child, to start `after` another if there is one. It does not if the task queue is full, if the device
    /// runtime has no room for a grid, if a team cannot start yet, or if the workers cannot wait for that other child themselves.
    ///
    /// `has_written` says that its flow may have written buffers since its last fence.
    ///
    /// # Safety
    ///
    /// `S` must be the running service, and the task that of one of its children.
    #[inline(always)]
    pub unsafe fn launch<S: Service>(
        self,
        slot: ChildSlot,
        task: &mut Task,
        is_grid: bool,
        after: Option<ChildId>,
        has_written: bool,
    ) -> bool {
        let Self { scheduler, mut position, busy, mut awaited, control_block, workers } = self;
        let schedule = scheduler.schedule();
        let earlier = after.filter(|&earlier| !has_finished(scheduler, earlier));
        let earlier = earlier.map(|earlier| scheduler.child(earlier.slot).entry.get());
        let is_team = S::HAS_TEAMS && task.first & Task::TEAM != 0;
        // A timeline would show the child as running while it waits.
        if earlier.is_some_and(|entry| entry == UNLAUNCHED || is_grid || is_team || profile::has_timeline()) {
            return false;
        }
        if (busy | awaited) >> position.entry() & 1 != 0 {
            core::hint::cold_path();
            awaited =
                bits(busy).fold(0, |awaited, entry| awaited | 1 << schedule.child_in(entry).summary.get().awaited());
            schedule.awaited.set(awaited);
            if busy | awaited == u32::MAX {
                return false;
            }
            while (busy | awaited) >> position.entry() & 1 != 0 {
                position.skip(control_block.task_word(position.entry(), 0));
                position = position.next();
            }
        }
        let entry = position.entry();
        if S::HAS_TEAMS && !teams::admit(scheduler, task, entry) {
            schedule.next_task.set(position);
            return false;
        }
        let shares = task.blocks.min(if is_grid { MAX_SHARES as u32 } else { workers });
        let earlier = earlier.map(u32::from);
        if let Some(earlier) = earlier {
            task.first |= Awaited::new(earlier, schedule.child_in(earlier).finished_at_count.get()).0;
            schedule.awaited.set(awaited | 1 << earlier);
        }
        hardware::launched(entry, earlier.unwrap_or(entry));
        match S::grid_entry().filter(|_| is_grid) {
            None => {
                position.publish(|word| control_block.task_word(entry, word), task, S::TASK_WORDS, has_written);
                scheduler.record(slot.flow()).has_written.set(false);
            }
            Some(kernel) => {
                let grid = GridParams {
                    control_block: control_block.address(),
                    mailbox: context::mailbox().address(),
                    entry,
                    shares,
                    watch: context::watch() as u32,
                    tag: position.lap(),
                    task: *task,
                };
                let (lanes, on_chip) = const { (S::MANIFEST.concurrency.grid_lanes, grid_layout::<S>().pool) };
                // SAFETY: the kernel, its lanes, its memory and the task's length are all those of `S`.
                if !unsafe { hardware::launch_grid(kernel, lanes, on_chip, grid, S::TASK_WORDS) } {
                    schedule.next_task.set(position);
                    return false;
                }
                if const { S::MANIFEST.concurrency.workers > 0 } {
                    position.skip(control_block.task_word(entry, 0));
                }
            }
        }
        // The bookkeeping follows the launch, and so overlaps with the child.
        let child = schedule.child_in(entry);
        child.finished_at_count.set(child.finished_at_count.get_volatile().wrapping_add(shares));
        schedule.next_task.set(position.next());
        schedule.busy.set(busy | 1 << entry);
        child.summary.set(ChildSummary::new(slot, shares, earlier.unwrap_or(entry), task.child()));
        scheduler.child(slot).entry.set(entry as u8);
        scheduler.child(slot).tag.set(position.lap());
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

/// Launches the waiting children that can be launched.
///
/// This must follow every child's end before any flow is polled, so that no keyed request overtakes one that found the task
/// queue full.
///
/// # Safety
///
/// `S` must be the running service.
#[inline(always)]
pub unsafe fn launch_waiting<S: Service>(scheduler: SchedulerRole) {
    let has_all_workers = S::HAS_TEAMS && teams::call_roll(scheduler);
    scheduler.schedule().remove_waiting(|slot| {
        let child = scheduler.child(slot);
        let after = child.after();
        if !has_finished(scheduler, after) && scheduler.child(after.slot).entry.get() == UNLAUNCHED {
            return false;
        }
        let mut task = Task::zeroed();
        let payloads: &mut [u32; TASK_WORDS] = bytemuck::cast_mut(&mut task);
        let kept = scheduler.control_block().waiting_task(slot.number()).cast::<u32>();
        // SAFETY: `defer` wrote this many words there.
        (0..S::TASK_WORDS).for_each(|i| payloads[i] = unsafe { kept.add(i).read() });
        let has_written = scheduler.record(slot.flow()).has_written.get();
        // SAFETY: the task is that of a child of the running service.
        unsafe { Launcher::new(scheduler).launch::<S>(slot, &mut task, child.is_grid.get(), Some(after), has_written) }
    });
    if has_all_workers {
        teams::note_full_roll(scheduler);
    }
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
    let own =
        || bits(schedule.busy.get()).filter(|&entry| schedule.child_in(entry).summary.get().slot().flow() == flow);
    let mark = |entry, flag: u32| {
        let word = scheduler.control_block().task_word(entry, Task::FIRST_WORD);
        word.store(word.read() | u64::from(flag));
    };
    // No child may start on the strength of one that was cut short. A worker that sees that one end has seen the first marks.
    own().for_each(|entry| mark(entry, Task::WITHHELD));
    hardware::device_fence();
    own().for_each(|entry| mark(entry, Task::CANCELLED));
}
