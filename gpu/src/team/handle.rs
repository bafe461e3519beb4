//! A member's handle to its team: who it is, how it waits, and the barrier.

use core::ops::Range;
use core::panic::Location;

use dwell_shared::control_block::MAX_SHARES;
use dwell_shared::tagged::TaggedWord;
use dwell_shared::task_queue::Task;
use dwell_shared::team::{self, STUCK};

use crate::collectives::block::Block;
use crate::context::{self, ControlBlockRef, WorkerRole};
use crate::flow::share::Part;
use crate::flow::worker_state::WorkerState;
use crate::hardware;

/// A waiting lane looks for a fault, and answers the supervisor's probe, after this many polls. That is some 30 µs.
const PATIENCE: u32 = if hardware::IS_SIMULATED { 2 } else { 64 };

/// One block's part in a team: a child that runs once on each of some workers, its *members*, all at the same time.
///
/// Each method that takes the block is a collective. Every member must call the same ones in the same order, from the same places in the source,
/// apart from [`signal`](Self::signal) and [`wait_for`](Self::wait_for). After one, a member sees what the others wrote to
/// [`Cells`](crate::Cells) before it.
///
/// ```
/// use dwell_gpu::{Block, Cells, State, Team};
///
/// #[derive(State)]
/// pub struct Vectors;
///
/// #[dwell_gpu::service(lanes = 256, workers = all)]
/// impl Vectors {
///     fn init(_: &mut Block) -> Self {
///         Self
///     }
///
///     /// Scales the values so that they add up to one, and returns what they did add up to.
///     #[team]
///     pub fn normalise(&mut self, block: &mut Block, team: &mut Team, values: Cells<'_, f32>) -> f32 {
///         let own = &values[team.share(values.len())];
///         let part = block.sum(own.len(), |i| own[i].get());
///         let total = team.sum(block, part);
///         block.for_each(own.len(), (), |i, ()| own[i].set(own[i].get() / total));
///         total
///     }
/// }
/// ```
///
/// # Panics
///
/// Members that can never go on, as when they wait in different collectives, panic and say so. A panic in one member ends all.
#[doc(alias = "grid.sync", alias = "cooperative groups", alias = "megakernel")]
pub struct Team {
    pub(super) index: u32,
    pub(super) size: u32,
    /// `u32::MAX / size`, which keeps a division out of each step.
    reciprocal: u32,
    /// The number of the next step. It runs on from team to team, so that no word of an earlier one looks new.
    pub(super) step: u32,
    /// A number, since the handle must be `Sync` for closures to ask it for its index.
    control_block: u64,
}

/// One step of a team.
#[derive(Clone, Copy)]
pub(super) struct Step {
    pub number: u32,
    /// The tag of its words. It depends on the line of the source, so that different collectives never complete each other.
    pub tag: u32,
}

/// Runs one member of a team.
///
/// # Safety
///
/// The block must be a worker's, running this logical block of a task that is a team.
#[inline(always)]
pub unsafe fn run_member<R>(block: &mut Block, part: Part, member: impl FnOnce(&mut Block, &mut Team) -> R) -> R {
    let control_block = context::control_block().map_or(0, ControlBlockRef::address);
    // The bounds always hold. They let the compiler work out the shape of most exchanges.
    let (index, size) = (part.index % MAX_SHARES as u32, part.count.clamp(1, MAX_SHARES as u32));
    let mut team = Team { index, size, reciprocal: u32::MAX / size, step: 0, control_block };
    let state = team.state();
    if state.task[Task::FIRST_WORD].get() & Task::HAS_NEWCOMERS != 0 {
        core::hint::cold_path();
        team.catch_up(block);
    }
    team.step = state.step.get();
    if block.lane() == 0 {
        state.signals.set(0);
    }
    let result = member(block, &mut team);
    // It has changed only if there has been a barrier since the lanes read it.
    if block.lane() == 0 {
        state.step.set(team.step);
    }
    result
}

/// One of some runs of `each` items, of which the first `longer` have one more.
#[inline(always)]
fn run(index: usize, each: usize, longer: usize) -> Range<usize> {
    let start = index * each + index.min(longer);
    start..start + each + usize::from(index < longer)
}

impl Team {
    /// This member's number, from 0. It is also the number of its worker.
    #[inline(always)]
    pub fn index(&self) -> usize {
        self.index as usize
    }

    /// How many members there are.
    #[inline(always)]
    pub fn size(&self) -> usize {
        self.size as usize
    }

    /// This member's share of `len` items. The shares cover them all in order, and their lengths differ by one at most.
    #[inline(always)]
    pub fn share(&self, len: usize) -> Range<usize> {
        // A GPU does this in a third of the instructions with 32 bits.
        let Ok(len) = u32::try_from(len) else {
            return run(self.index(), len / self.size().max(1), len % self.size().max(1));
        };
        let each = self.divide(len);
        let (start, longer) = (self.index * each, len - each * self.size);
        (start + self.index.min(longer)) as usize..(start + each + (self.index + 1).min(longer)) as usize
    }

    /// What [`share`](Self::share) gives member `index` of a team of `size`. The host can lay data out by it.
    ///
    /// ```
    /// assert_eq!([0, 1, 2].map(|index| dwell_gpu::Team::share_of(10, index, 3)), [0..4, 4..7, 7..10]);
    /// ```
    ///
    /// # Panics
    ///
    /// Unless `index` is below `size`.
    #[inline(always)]
    #[track_caller]
    pub fn share_of(len: usize, index: usize, size: usize) -> Range<usize> {
        assert!(index < size, "no such member in the team");
        run(index, len / size, len % size)
    }

    /// Waits until every member has come here.
    ///
    /// ```
    /// # use dwell_gpu::*;
    /// # fn example(block: &mut Block, team: &mut Team, marks: Cells<u32>) {
    /// let own = team.index();
    /// block.once((), |()| marks.set(own, 7));
    /// team.sync(block);
    /// let total = block.sum(team.size(), |member| marks.get(member));
    /// # }
    /// ```
    #[inline(always)]
    #[track_caller]
    #[doc(alias = "barrier")]
    pub fn sync(&mut self, block: &mut Block) {
        let _inside = hardware::collective();
        let step = self.next_step();
        block.barrier();
        if block.lane() == 0 {
            hardware::entered_step(step.number);
            let weight = team::weight(Location::caller().line());
            let arrivals = self.shared().arrivals(step.number);
            // A member that has lost a lane must not arrive. With no branch for that, the fence hides the look.
            team::arrive(arrivals, if context::has_faulted() { 0 } else { weight });
            let count = &self.state().arrivals[step.number as usize % 2];
            let goal = count.get().wrapping_add(weight.wrapping_mul(self.size));
            count.set(goal);
            self.wait(step.tag, || team::have_arrived(arrivals, goal));
        }
        hardware::count_buffer_use();
        block.sync();
        hardware::passed_step(step.number, self.size);
    }

    /// `len / size`.
    #[inline(always)]
    fn divide(&self, len: u32) -> u32 {
        // It is at most one too small.
        let estimate = ((u64::from(len) * u64::from(self.reciprocal)) >> 32) as u32;
        estimate + u32::from(len - estimate * self.size >= self.size)
    }

    #[inline(always)]
    pub(super) fn shared(&self) -> ControlBlockRef {
        // SAFETY: a service with workers has a control block.
        unsafe { ControlBlockRef::new_unchecked(self.control_block) }
    }

    #[inline(always)]
    pub(super) fn state(&self) -> &'static WorkerState {
        // SAFETY: only a worker runs a member.
        unsafe { WorkerRole::assume() }.state()
    }

    /// The position after the team's own in the task queue, which tells it from other teams.
    #[inline(always)]
    pub(super) fn position(&self) -> u64 {
        self.state().next_task.get().0
    }

    #[inline(always)]
    #[track_caller]
    pub(super) fn next_step(&mut self) -> Step {
        // Multiples of the golden ratio keep lines that are a thousand apart over a million steps apart.
        const SPREAD: u32 = 0x9e37_79b1;
        let number = self.step;
        self.step = number.wrapping_add(1);
        Step { number, tag: number.wrapping_add(Location::caller().line().wrapping_mul(SPREAD)) }
    }

    /// Polls on this lane until something `has_come`. `what` tells this wait from the member's others.
    #[inline(always)]
    #[track_caller]
    pub(super) fn wait(&self, what: u32, mut has_come: impl FnMut() -> bool) {
        let mut polls = 0u32;
        loop {
            // A value is seen only when a poll returns, so this loop has as little as it can between two.
            for _ in 0..PATIENCE {
                hardware::keep_rolled();
                if has_come() {
                    return;
                }
                polls = polls.wrapping_add(1);
                hardware::idle(polls);
            }
            core::hint::cold_path();
            let shared = self.shared();
            let probe = shared.probe().read();
            hardware::still_waits(probe, self.size);
            // Only the first fault is reported, so after another block's this just ends the lane.
            assert!(
                (probe != STUCK) & !shared.has_faulted(),
                "the team is stuck: its members wait in different collectives, or for one that has returned or never signals"
            );
            shared.wait_of(self.index).post(TaggedWord::new(probe as u32, what).0);
        }
    }

    /// Takes the step and the counts of arrivals from the first member, which has been in every team.
    #[inline(always)]
    fn catch_up(&self, block: &mut Block) {
        let lane = block.lane();
        if lane < 3 {
            let state = self.state();
            let tag = self.position() as u32;
            let word = self.shared().progress(lane as usize);
            if self.index == 0 {
                // No member arrives at a barrier before it has these.
                let own = if lane == 2 { state.step.get() } else { self.shared().arrivals(lane).read() as u32 };
                word.post(TaggedWord::new(tag, own).0);
            }
            let mut seen = TaggedWord(0);
            self.wait(tag, || {
                seen = TaggedWord(word.poll(false));
                seen.tag() == tag
            });
            let own = if lane == 2 { &state.step } else { &state.arrivals[lane as usize] };
            own.set(seen.payload());
        }
        block.sync();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shares_cover_any_length_in_order() {
        for size in 1..=MAX_SHARES as u32 {
            let member = |index| Team { index, size, reciprocal: u32::MAX / size, step: 0, control_block: 0 };
            for len in [0, 1, 768, 1 << 31, size as usize * 1000, u32::MAX as usize, 5 << 32] {
                let end = (0..size).map(|index| member(index).share(len)).fold(0, |start, share| {
                    assert!(share.start == start && share.len() - len / size as usize <= 1, "{len} among {size}");
                    share.end
                });
                assert_eq!(end, len);
                assert_eq!(member(size / 2).share(len), Team::share_of(len, size as usize / 2, size as usize));
            }
        }
    }
}
