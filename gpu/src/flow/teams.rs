//! The supervisor's part in teams: when one may start, how it keeps the lease open, and how a stuck one is found.
//!
//! Members wait for each other, so a team must have all its workers or not start:
//!
//! 1. A worker that has seen the supervisor begin a lease *enlists*. From then on it leaves only when it is dismissed.
//! 2. Once all have enlisted, the scheduler launches teams, one at a time, through the [gate](team::Gate).
//! 3. When the lease runs out, the poller closes the gate, and serves on until the running team has finished.
//! 4. Only then does it ask the workers to leave. A team that found the gate closed starts in the next lease.

use dwell_shared::steps::Atom;
use dwell_shared::tagged::TaggedWord;
use dwell_shared::task_queue::{self, Task};
use dwell_shared::team::{self, Gate, RUNNING, STUCK};

use super::agreement::Proposal;
use super::state::{Schedule, SchedulerWarp, UNLAUNCHED};
use crate::collectives::warp;
use crate::context::on_chip::Volatile;
use crate::context::{self, ControlBlockRef, SchedulerRole};
use crate::hardware;
use crate::hardware::atomic::{AtomicU32, Ordering::Relaxed};
use crate::primitives::{Fold, WARP};

/// The poller's rounds for which even the shortest lease waits for its workers, if a child is waiting. Each takes a microsecond
/// or two.
const GRACE: u16 = 1000;
/// The scheduler's polls between two probes.
const PROBE_EVERY: u8 = if hardware::IS_SIMULATED { 2 } else { 255 };
/// A team is stuck once every member that has not returned has been in one wait for this many probes in a row. A value that is
/// on its way arrives long before.
const PROBES: u32 = 64;

impl Gate for &Schedule {
    #[inline(always)]
    fn set(self, bits: u32) -> u32 {
        // SAFETY: every access to the word is atomic or volatile.
        unsafe { AtomicU32::from_ptr(self.gate.as_ptr()) }.fetch_or(bits, Relaxed)
    }

    #[inline(always)]
    fn clear(self, bits: u32) {
        // SAFETY: every access to the word is atomic or volatile.
        unsafe { AtomicU32::from_ptr(self.gate.as_ptr()) }.fetch_and(!bits, Relaxed);
    }
}

/// The roll of a lease that no worker has begun.
#[inline(always)]
fn empty_roll(lease: u64) -> u64 {
    (lease + 1) << 16
}

/// Step 1, for one lane of a worker. It gives up when the worker would leave anyway.
#[inline(always)]
pub fn enlist(shared: ControlBlockRef, lease: u64) {
    while !Proposal::read(shared).is_of(lease) {
        if shared.leave().read() > lease || hardware::now() >= context::deadline() {
            return;
        }
        hardware::idle(0);
    }
    shared.enlist(empty_roll(lease));
}

/// Opens the gate for a new lease. A barrier must follow.
#[inline(always)]
pub fn begin(scheduler: SchedulerRole, lease: u64) {
    let schedule = scheduler.schedule();
    schedule.gate.set_volatile(0);
    schedule.team_size.set(0);
    schedule.team_entry.set(UNLAUNCHED);
    schedule.full_roll.set(empty_roll(lease) as u32 | context::workers());
    schedule.grace.set(if schedule.waiting_count.get() > 0 { GRACE } else { 0 });
}

/// Whether some workers were missing at the last look.
#[inline(always)]
pub fn lacks_workers(scheduler: SchedulerRole) -> bool {
    scheduler.schedule().full_roll.get_volatile() != 0
}

/// Whether all the workers have enlisted.
#[inline(always)]
pub fn call_roll(scheduler: SchedulerRole) -> bool {
    let full = scheduler.schedule().full_roll.get();
    full == 0 || scheduler.control_block().roll().read() as u32 == full
}

/// Notes that the roll is full, once every team that waited for that has had its chance to start.
#[inline(always)]
pub fn note_full_roll(scheduler: SchedulerRole) {
    scheduler.schedule().full_roll.set_volatile(0);
}

#[inline(always)]
pub fn is_running(scheduler: SchedulerRole) -> bool {
    scheduler.schedule().team_entry.get() != UNLAUNCHED
}

/// Step 2: whether a task can be launched in this entry now, which any but a team's can. It tells a running team that others
/// want the workers.
#[inline(always)]
pub fn admit(scheduler: SchedulerRole, task: &mut Task, entry: u32) -> bool {
    let schedule = scheduler.schedule();
    if is_running(scheduler) {
        scheduler.control_block().crowded().store(schedule.next_task.get().0);
    }
    if task.first & Task::TEAM == 0 {
        return true;
    } else if !(call_roll(scheduler) && team::try_admit(schedule)) {
        return false;
    }
    note_full_roll(scheduler);
    schedule.team_entry.set(entry as u8);
    if task.blocks > schedule.team_size.replace(task.blocks as u16).into() {
        task.first |= Task::HAS_NEWCOMERS;
    }
    true
}

/// Notes that the child in this entry has finished.
#[inline(always)]
pub fn note_end(scheduler: SchedulerRole, entry: u32) {
    let schedule = scheduler.schedule();
    if u32::from(schedule.team_entry.get()) == entry {
        schedule.team_entry.set(UNLAUNCHED);
        schedule.clear(RUNNING);
    }
}

/// Step 3, for the poller's first lane in a service with teams: whether the lease may go on to its end.
#[inline(always)]
pub fn may_end_lease(shared: ControlBlockRef) -> bool {
    // SAFETY: this is the supervisor's block. It takes only fields that the scheduler shares or leaves to the poller.
    let scheduler = unsafe { SchedulerRole::assume() };
    let schedule = scheduler.schedule();
    if shared.has_faulted() {
        return true;
    } else if lacks_workers(scheduler) && schedule.grace.get() > 0 {
        schedule.grace.update(|grace| grace - 1);
        return false;
    }
    let has_finished = team::try_close(schedule);
    if !has_finished {
        shared.closing().store(schedule.next_task.get_volatile().0);
    }
    has_finished
}

/// Counts one of the scheduler's polls, and now and then asks whether the running team is stuck. Its members then panic.
#[inline(always)]
#[allow(clippy::absurd_extreme_comparisons, reason = "the limit is the type's largest value only on a GPU")]
pub fn watch(scheduler: SchedulerWarp) {
    let schedule = scheduler.role.schedule();
    let is_due = scheduler.is_first_lane && is_running(scheduler.role) && {
        let polls = schedule.polls_since_probe.get();
        schedule.polls_since_probe.set(if polls < PROBE_EVERY { polls + 1 } else { 0 });
        polls >= PROBE_EVERY
    };
    if hardware::ballot(is_due) == 0 {
        return;
    }
    core::hint::cold_path();
    hardware::warp_barrier();
    let shared = scheduler.role.control_block();
    let entry = schedule.team_entry.get().into();
    let probe = shared.probe().read();
    let mut waiting = 0;
    let mut sum = 0u32;
    for member in (scheduler.lane()..schedule.team_size.get().into()).step_by(WARP) {
        hardware::keep_rolled();
        let answer = TaggedWord(shared.wait_of(member).read());
        if answer.tag() == probe as u32 {
            waiting += 1;
            sum = sum.wrapping_add(answer.payload());
        }
    }
    let [waiting, sum] = [waiting, sum].map(|part| warp::fold(Fold::Sum, part));
    let completed = task_queue::read_completions(shared.completions(entry));
    let unfinished = schedule.child_in(entry).finished_at_count.get().wrapping_sub(completed);
    if scheduler.is_first_lane && waiting > 0 && waiting >= unfinished && probe != STUCK {
        let last = TaggedWord(shared.verdicts().read());
        // A member that has answered and then returned counts until the next probe.
        let in_a_row = if waiting == unfinished && last.payload() == sum { last.tag() + 1 } else { 0 };
        shared.verdicts().store(TaggedWord::new(in_a_row, sum).0);
        shared.probe().store(if in_a_row < PROBES { probe + 1 } else { STUCK });
    }
    hardware::warp_barrier();
}
