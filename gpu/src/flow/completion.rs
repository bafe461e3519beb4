//! Seeing children finish.
//!
//! A child has finished when its entry's count of completions has risen by its number of shares. There are two ways to watch
//! for that, and both end in [`finish`].

use core::hint::cold_path;

use dwell_shared::journal::TimelineSpan;
use dwell_shared::task_queue::{self, ENTRIES};

use super::gather::Gather;
use super::ids::{ChildSlot, ChildSummary, FlowSet, bits};
use super::share::Share;
use super::sizes::ChildSizes;
use super::state::{Asking, SchedulerWarp};
use super::teams;
use crate::collectives::block::Block;
use crate::context::SchedulerRole;
use crate::endpoint::profile;
use crate::hardware::{self, OnDevice};
use crate::service::Service;

/// The code of a service's children. `#[service]` implements it.
///
/// # Safety
///
/// Each function must use the types of the child whose number it is given.
#[doc(hidden)]
pub unsafe trait RunsChildren: Service {
    /// The sizes of each child, in the order that numbers them.
    const CHILD_SIZES: &[ChildSizes];

    /// Runs one logical block. A grid's block has no state.
    unsafe fn run_child(state: Option<&mut Self>, block: &mut Block, share: Share<'_>);

    /// Returns whether a child has finished, and if so combines its results.
    unsafe fn gather(gather: Gather) -> bool;
}

/// Frees the slot and the entry of a child whose result is in place. `still_busy` has the entries of the other children.
#[inline(always)]
fn finish(scheduler: SchedulerRole, entry: u32, slot: ChildSlot, still_busy: u32) {
    scheduler.record(slot.flow()).unfinished.update(|unfinished| unfinished & !slot.bit());
    scheduler.schedule().busy.set(still_busy);
    hardware::finished(entry);
}

/// Watches all the running children, with lane `i` on entry `i`.
///
/// It reads what it needs beforehand, so it holds only until a child is launched or finishes.
pub struct CompletionWatch {
    scheduler: SchedulerWarp,
    busy: u32,
    /// These three are of this lane's entry.
    count: OnDevice,
    finished_at_count: u32,
    child: ChildSummary,
    has_timeline: bool,
}

impl CompletionWatch {
    #[inline(always)]
    pub fn new(scheduler: SchedulerWarp) -> Self {
        let entry = scheduler.lane();
        let schedule = scheduler.role.schedule();
        Self {
            scheduler,
            has_timeline: profile::has_timeline(),
            busy: schedule.busy.get(),
            count: scheduler.role.control_block().completions(entry),
            finished_at_count: schedule.child_in(entry).finished_at_count.get(),
            child: schedule.child_in(entry).summary.get(),
        }
    }

    /// Polls each running child's count once, finishes those that are full, and returns the flows that can resume.
    ///
    /// # Safety
    ///
    /// `S` must be the running service.
    #[inline(always)]
    pub unsafe fn poll<S: RunsChildren>(&self) -> FlowSet {
        let mut resumable = FlowSet::default();
        if self.busy == 0 {
            return resumable;
        }
        // A lone child's results are read in the same trip as its count.
        let is_lone = self.busy.is_power_of_two();
        let mut candidates = self.busy;
        if !is_lone {
            candidates &= hardware::ballot(task_queue::read_completions(self.count) == self.finished_at_count);
        }
        let mut still_busy = self.busy;
        for entry in bits(candidates) {
            let child = self.child.shuffle(entry);
            let finished_at_count = hardware::shuffle(self.finished_at_count, entry as usize);
            // The entry's lane may have acquired the child's writes, and this passes them on to the others.
            hardware::warp_barrier();
            let gather = Gather { scheduler: self.scheduler, entry, child, finished_at_count, is_counted: !is_lone };
            // SAFETY: the child is one of `S`.
            if !unsafe { S::gather(gather) } {
                continue;
            }
            still_busy &= !(1 << entry);
            if self.scheduler.is_first_lane {
                let role = self.scheduler.role;
                finish(role, entry, child.slot(), still_busy);
                if S::HAS_TEAMS {
                    teams::note_end(role, entry);
                }
                if self.has_timeline {
                    cold_path();
                    let span =
                        TimelineSpan { kind: TimelineSpan::CHILD, track: entry as u8, number: child.number() as u16 };
                    let launched_at = role.schedule().launched_at[entry as usize % ENTRIES].get();
                    profile::send_span(role.profiler(), span, launched_at, hardware::now());
                }
            }
            resumable = resumable.union(FlowSet::only(child.slot().flow()));
        }
        resumable
    }
}

/// Whether there is one flow with one child, which is running and whose end no timeline needs.
#[inline(always)]
pub fn has_lone_child(scheduler: SchedulerRole) -> bool {
    let schedule = scheduler.schedule();
    schedule.live.get().is_single()
        & schedule.busy.get().is_power_of_two()
        & (schedule.waiting_count.get() == 0)
        & !profile::has_timeline()
}

/// Waits a while, inside its flow's turn, for an unfinished child that has no result, and returns whether it has finished.
/// The flow then goes on at once, which saves the half microsecond that it takes to resume it.
///
/// It waits only if that child is all that anything waits for. A team is never given such a turn.
#[inline(always)]
pub fn wait_in_turn(scheduler: SchedulerRole, slot: ChildSlot) -> bool {
    const POLLS: u32 = 128;
    let schedule = scheduler.schedule();
    let is_asking = scheduler.record(slot.flow()).question.stage.get() != Asking::No;
    if !schedule.may_wait_in_turn.take() || is_asking || !has_lone_child(scheduler) {
        return false;
    }
    // The child is the only one, so the one busy entry is its own.
    let entry = schedule.busy.get().trailing_zeros();
    let count = scheduler.control_block().completions(entry);
    let finished_at_count = schedule.child_in(entry).finished_at_count.get();
    for polls in 0..POLLS {
        let is_interrupted = scheduler.request_waits();
        if task_queue::read_completions(count) == finished_at_count {
            finish(scheduler, entry, slot, 0);
            return true;
        } else if is_interrupted {
            break;
        }
        hardware::idle(polls);
    }
    false
}
