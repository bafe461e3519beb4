//! How a worker chooses its next logical block.

use dwell_shared::tagged::TaggedWord;
use dwell_shared::task_queue::{self, Awaited, ENTRIES, Observation, QueuePosition, TASK_WORDS, Task};

use crate::collectives::warp;
use crate::context::{self, ControlBlockRef, WorkerRole};
use crate::flow::agreement::Proposal;
use crate::flow::share;
use crate::flow::worker_state::NONE;
use crate::hardware;

/// How often an idle worker polls for a task between two looks at whether the lease is over. Each poll takes about 0.3 µs.
const WATCHES: u32 = if hardware::IS_SIMULATED { 1 } else { 4 };

/// The first warp's search for the next logical block, with one word of a task to a lane.
///
/// The lanes vote between reading the worker's state and writing it. All write the same values, which is faster than a branch.
pub struct Chooser {
    worker: WorkerRole,
    control_block: ControlBlockRef,
    /// How many workers there are.
    shares: u32,
    lane: usize,
    /// The word of a task that this lane reads. Lanes past the task's end repeat its last.
    own_word: usize,
    position: QueuePosition,
    /// The entries whose children the worker has logical blocks left of.
    unfinished: u32,
}

impl Chooser {
    #[inline(always)]
    pub fn new(worker: WorkerRole, control_block: ControlBlockRef, task_words: usize, shares: u32) -> Self {
        let lane = hardware::lane();
        // This publishes what the first lane wrote after the last logical block.
        hardware::warp_barrier();
        let state = worker.state();
        Self {
            worker,
            control_block,
            shares,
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
    pub fn choose(mut self, lease: u64, mut owes_progress: bool) {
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
            let unusual = hardware::ballot(!self.is_plain_task(word) | is_over | is_asked | !may_start);
            let has_news = (self.position.laps_behind(word) >= 0) | is_over | is_asked | (self.unfinished != 0);
            let has_news = hardware::ballot(has_news) != 0;
            if unusual == 0 {
                self.position = self.position.next();
                break (entry, NONE);
            }
            polls = polls.saturating_add(1);
            if !has_news {
                hardware::idle(polls);
                if self.watch_for_task() {
                    self.position = self.position.next();
                    now = hardware::now();
                    break (entry, NONE);
                }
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
                continue;
            }
            if may_start && observation != Observation::Nothing {
                was_lapped = observation == Observation::Lapped;
                self.position.0 += u64::from(!was_lapped);
                if observation != Observation::Task {
                    // A long run of skipped entries must not starve the unfinished children.
                    may_start = self.unfinished == 0 || polls < ENTRIES as u32;
                    continue;
                } else if !self.hold_back(entry, word) {
                    break (entry, NONE);
                }
            }
            may_start = true;
            match self.runnable() {
                0 => {
                    owes_progress &= observation != Observation::Nothing;
                    hardware::idle(polls);
                }
                runnable => {
                    let entry =
                        (runnable.rotate_right(last_resumed + 1).trailing_zeros() + last_resumed + 1) % ENTRIES as u32;
                    if self.resume(entry) {
                        break (entry, state.next_block(entry).get());
                    }
                }
            }
        };
        state.entry.set(entry);
        state.index.set(index);
        state.next_task.set(self.position);
        if self.lane == 0 {
            state.consent.note_start(now);
        }
    }

    /// Polls only the next entry for a while, which sees a task sooner than the whole loop does. Returns whether a plain one has
    /// come.
    #[inline(always)]
    fn watch_for_task(&self) -> bool {
        for _ in 0..WATCHES {
            hardware::keep_rolled();
            let word = self.read_task(self.position.entry());
            if hardware::ballot(!self.is_plain_task(word)) == 0 {
                return true;
            }
        }
        false
    }

    /// Whether this lane's word belongs to the next task, and does not say that it awaits another.
    #[inline(always)]
    fn is_plain_task(&self, word: TaggedWord) -> bool {
        let flags = if self.own_word == Task::FIRST_WORD { Task::AWAITS } else { 0 };
        self.position.is_task(self.own_word, word) & (word.payload() & flags == 0)
    }

    /// Reads this lane's word of an entry, and keeps it in the worker's copy of the task.
    #[inline(always)]
    fn read_task(&self, entry: u32) -> TaggedWord {
        let word = task_queue::read_word(self.control_block.task_word(entry, self.own_word));
        self.worker.state().task[self.lane % TASK_WORDS].set(word.payload());
        if self.lane == Task::NAME_WORD {
            self.worker.set_task_name(word.payload());
            self.worker.state().tag.set(word.tag());
        }
        word
    }

    /// Makes a new child an unfinished one if it awaits another and this worker has a share of it, and returns whether so.
    /// `word` is this lane's of its task.
    #[inline(always)]
    fn hold_back(&mut self, entry: u32, word: TaggedWord) -> bool {
        let [first, blocks] = [Task::FIRST_WORD, Task::BLOCKS_WORD].map(|from| hardware::shuffle(word.payload(), from));
        if first & Task::AWAITS == 0 || share::first_index(first, self.shares) >= blocks {
            return false;
        }
        let state = self.worker.state();
        self.unfinished |= 1 << entry;
        state.unfinished.set(self.unfinished);
        state.next_block(entry).set(NONE);
        state.awaited(entry).set(first);
        true
    }

    /// The unfinished children that await no other, or one that has now finished. Lane `i` looks at entry `i`.
    #[inline(always)]
    fn runnable(&self) -> u32 {
        let state = self.worker.state();
        let entry = self.lane as u32;
        let awaited = Awaited(state.awaited(entry).get());
        let is_held_back = (self.unfinished >> entry & 1 != 0) & (state.next_block(entry).get() == NONE);
        let completions = self.control_block.completions(awaited.entry());
        self.unfinished
            & !hardware::ballot(is_held_back && !awaited.has_finished(task_queue::read_completions(completions)))
    }

    /// Goes back to an unfinished child, and returns whether it is still to run. If it has been cancelled, this completes
    /// the worker's share of it instead.
    #[inline(always)]
    fn resume(&mut self, entry: u32) -> bool {
        let state = self.worker.state();
        // One lane has acquired the end of any child that it awaits, and this passes that on to the others.
        hardware::warp_barrier();
        let word = self.read_task(entry);
        state.resumed.set(entry);
        let first = hardware::shuffle(word.payload(), Task::FIRST_WORD);
        if first & Task::CANCELLED == 0 {
            return first & Task::WITHHELD == 0;
        }
        self.unfinished &= !(1 << entry);
        state.unfinished.set(self.unfinished);
        if self.lane == 0 {
            task_queue::complete_share(self.control_block.completions(entry), true);
        }
        false
    }
}
