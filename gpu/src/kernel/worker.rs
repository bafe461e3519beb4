//! A worker: a resident block that runs its share of each child, one logical block at a time.
//!
//! No block waits for one that has not begun, so the blocks need not be resident together. A worker that comes late finds its
//! shares still in the task queue.

use dwell_shared::mailbox::LeaseParams;
use dwell_shared::tagged::TaggedWord;
use dwell_shared::task_queue::{self, ENTRIES, Observation, QueuePosition, TASK_WORDS, Task};

use crate::collectives::{block::Block, warp};
use crate::context::{self, ControlBlockRef, WorkerRole};
use crate::flow::agreement::Proposal;
use crate::flow::completion::RunsChildren;
use crate::flow::share::{Assignment, Share};
use crate::flow::worker_state::NONE;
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
    }
    loop {
        hardware::hoist_nothing();
        if hardware::lane() < WARP {
            Chooser::new(worker, control_block, S::TASK_WORDS).choose(lease.number, owes_progress);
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

/// The first warp's search for the next logical block, with one word of a task to a lane.
///
/// The lanes vote between reading the worker's state and writing it. All write the same values, which is faster than a branch.
struct Chooser {
    worker: WorkerRole,
    control_block: ControlBlockRef,
    lane: usize,
    /// The word of a task that this lane reads. Lanes past the task's end repeat its last.
    own_word: usize,
    position: QueuePosition,
    /// The entries whose children the worker has logical blocks left of.
    unfinished: u32,
}

impl Chooser {
    #[inline(always)]
    fn new(worker: WorkerRole, control_block: ControlBlockRef, task_words: usize) -> Self {
        let lane = hardware::lane();
        // This publishes what the first lane wrote after the last logical block.
        hardware::warp_barrier();
        let state = worker.state();
        Self {
            worker,
            control_block,
            lane,
            own_word: lane.min(task_words - 1),
            position: state.next_task.get(),
            unfinished: state.unfinished.get(),
        }
    }

    /// Waits for a new child, an unfinished one, or the end of the lease, and writes which into the worker's state.
    ///
    /// New and unfinished children take turns. A worker that `owes_progress` stays until it has run a logical block or there is
    /// none, so that one which always comes late still gets somewhere.
    #[inline(always)]
    fn choose(mut self, lease: u64, mut owes_progress: bool) {
        let state = self.worker.state();
        let last_resumed = state.resumed.get();
        // After the first logical block of a new child, it is the turn of the unfinished ones.
        let mut may_start = self.unfinished == 0 || state.index.get() != NONE;
        let mut was_lapped = false;
        let mut polls = 0u32;
        let deadline = context::deadline();
        let mut now;
        let (entry, index) = loop {
            let is_dismissed = self.control_block.leave().read() > lease;
            let proposal = Proposal::read(self.control_block);
            now = hardware::now();
            let entry = self.position.entry();
            let word = self.read_task(entry);
            let is_supervised = proposal.is_of(lease);
            let is_over = is_dismissed | !is_supervised & (now >= deadline);
            let is_asked = is_supervised & proposal.is_open();
            let is_task = self.position.is_task(self.own_word, word);

            // Two votes settle the usual cases: a whole new task, and nothing at all.
            let unusual = hardware::ballot(!is_task | is_over | is_asked | !may_start);
            let has_news = (self.position.laps_behind(word) >= 0) | is_over | is_asked | (self.unfinished != 0);
            let has_news = hardware::ballot(has_news) != 0;
            if unusual == 0 {
                self.position = self.position.next();
                break (entry, NONE);
            }
            polls = polls.saturating_add(1);
            if !has_news {
                hardware::idle(polls);
                continue;
            }

            let is_whole = hardware::ballot(!is_task) <= 1;
            let observation = self.position.observe(warp::shuffle(word, 0), is_whole, was_lapped);
            let has_work = observation != Observation::Nothing || self.unfinished != 0;
            let may_stop = !(owes_progress && has_work);
            if hardware::ballot(is_over) != 0 && may_stop {
                // The index says which kind has the next turn, and a lease may have room for only one.
                break (NONE, state.index.get());
            }
            let holds = self.lane == 0
                && is_asked
                && may_stop
                && state.consent.holds(self.control_block, proposal, now, has_work);
            if hardware::ballot(holds) != 0 {
                owes_progress = false;
                hardware::idle(0);
            } else if may_start && observation != Observation::Nothing {
                was_lapped = observation == Observation::Lapped;
                self.position.0 += u64::from(!was_lapped);
                if observation == Observation::Task {
                    break (entry, NONE);
                }
                // A long run of skipped entries must not starve the unfinished children.
                may_start = self.unfinished == 0 || polls < ENTRIES as u32;
            } else if self.unfinished != 0 {
                let entry = self.unfinished_after(last_resumed);
                if self.resume(entry) {
                    break (entry, state.next_block(entry).get());
                }
                may_start = true;
            } else {
                hardware::idle(polls);
            }
        };
        state.entry.set(entry);
        state.index.set(index);
        state.next_task.set(self.position);
        if self.lane == 0 {
            state.consent.note_start(now);
        }
    }

    /// Reads this lane's word of an entry, and keeps it in the worker's copy of the task.
    #[inline(always)]
    fn read_task(&self, entry: u32) -> TaggedWord {
        let word = task_queue::read_word(self.control_block.task_word(entry, self.own_word));
        self.worker.state().task[self.lane % TASK_WORDS].set(word.payload());
        if self.lane == Task::NAME_WORD {
            self.worker.set_task_name(word.payload());
        }
        word
    }

    /// The entry of the first unfinished child after the entry `last`.
    #[inline(always)]
    fn unfinished_after(&self, last: u32) -> u32 {
        (self.unfinished.rotate_right(last + 1).trailing_zeros() + last + 1) % ENTRIES as u32
    }

    /// Goes back to an unfinished child, and returns whether it is still to run. If it has been cancelled, this completes
    /// the worker's share of it instead.
    #[inline(always)]
    fn resume(&mut self, entry: u32) -> bool {
        let state = self.worker.state();
        let word = self.read_task(entry);
        state.resumed.set(entry);
        if hardware::shuffle(word.payload(), Task::FIRST_WORD) & Task::CANCELLED == 0 {
            return true;
        }
        self.unfinished &= !(1 << entry);
        state.unfinished.set(self.unfinished);
        if self.lane == 0 {
            task_queue::complete_share(self.control_block.completions(entry), true);
        }
        false
    }
}
