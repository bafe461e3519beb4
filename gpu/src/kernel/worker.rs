//! A worker: a resident block that runs its share of each child, one logical block at a time.
//!
//! No block waits for one that has not begun, so the blocks need not be resident together. A worker that comes late finds its
//! shares still in the task queue, and no team starts without it.

use dwell_shared::mailbox::LeaseParams;

use super::chooser::Chooser;
use crate::collectives::block::Block;
use crate::context::{ControlBlockRef, WorkerRole};
use crate::flow::completion::RunsChildren;
use crate::flow::share::{Assignment, Share};
use crate::flow::{teams, worker_state::NONE};
use crate::hardware;
use crate::primitives::WARP;

/// Nanoseconds past its own lease that a worker waits for a supervisor that has not begun, or is a raw kernel.
const GRACE: u64 = 1_000_000;

/// Works until the lease is over.
///
/// # Safety
///
/// `service` must be this worker's state, and every lane must call it with the block's lease.
#[inline(always)]
pub unsafe fn work<S: RunsChildren>(worker: WorkerRole, service: &mut S, block: &mut Block, lease: &LeaseParams) {
    // SAFETY: the lease of a service with workers has a control block.
    let control_block = unsafe { ControlBlockRef::new_unchecked(lease.control_block) };
    let shares = lease.workers as u32;
    let state = worker.state();
    let mut owes_progress = true;
    if hardware::lane() == 0 {
        worker.set_deadline(hardware::now().saturating_add(lease.length).saturating_add(GRACE));
        state.consent.arrive(control_block);
        if S::HAS_TEAMS {
            teams::enlist(control_block, lease.number);
        }
    }
    loop {
        hardware::hoist_nothing();
        if hardware::lane() < WARP {
            Chooser::new(worker, control_block, S::TASK_WORDS, shares).choose(lease.number, owes_progress);
        }
        hardware::barrier();
        let assignment = Assignment::chosen_by(worker, shares);
        if (assignment.entry != NONE) & (assignment.part.index < assignment.part.count) {
            block.begin_request();
            // SAFETY: the task is a copy of one of the service's, and the first warp leaves it alone until the share's barrier.
            unsafe {
                let share = Share::new(state.task.as_ptr().cast(), shares, control_block, assignment, Some(worker));
                S::run_child(Some(service), block, share);
            }
            if hardware::lane() == 0 {
                note_progress(worker, shares);
            }
            owes_progress = false;
        } else {
            // Every lane must have read the choice before the first warp makes the next.
            hardware::barrier();
            if assignment.entry == NONE {
                if hardware::lane() == 0 {
                    state.consent.depart(control_block);
                }
                return;
            }
        }
    }
}

/// Notes that the chosen logical block has run, and whether the worker has more of that child.
#[inline(always)]
fn note_progress(worker: WorkerRole, shares: u32) {
    let state = worker.state();
    state.consent.note_end(hardware::now());
    let Assignment { entry, part, .. } = Assignment::chosen_by(worker, shares);
    let has_more = u32::from(part.index + shares < part.count);
    state.unfinished.update(|unfinished| unfinished & !(1 << entry) | has_more << entry);
    state.next_block(entry).set(part.index + shares);
}
