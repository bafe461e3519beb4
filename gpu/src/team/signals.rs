//! Waits for one chosen member, and the question whether a team should make way.

use dwell_shared::tagged::TaggedWord;
use dwell_shared::task_queue::Task;

use super::handle::Team;
use crate::collectives::block::Block;
use crate::hardware;

/// Nanoseconds for which a team may keep other children waiting.
const TURN: u64 = 500_000;

impl Team {
    /// Raises this member's count of signals, which starts at 0 in each team. It waits for no other member.
    ///
    /// ```
    /// # use dwell_gpu::*;
    /// # fn example(block: &mut Block, team: &mut Team, totals: Cells<u32>, own: u32) {
    /// // A running total, handed from each member to the next.
    /// let member = team.index();
    /// if member > 0 {
    ///     team.wait_for(block, member - 1, 1);
    /// }
    /// block.once((), |()| totals.set(member + 1, totals.get(member) + own));
    /// team.signal(block);
    /// # }
    /// ```
    #[inline(always)]
    #[track_caller]
    pub fn signal(&mut self, block: &mut Block) {
        let _inside = hardware::collective();
        block.sync();
        if block.lane() == 0 {
            let count = self.state().signals.get().saturating_add(1);
            self.state().signals.set(count);
            hardware::signalled(count);
            // Pairs with `wait_for`. The barrier has ordered the other lanes' writes before it.
            hardware::device_fence();
            self.shared().signals(self.index).post(TaggedWord::new(self.position() as u32, count).0);
        }
    }

    /// Waits until `member` has given `count` signals, and then sees what it wrote before those.
    ///
    /// # Panics
    ///
    /// If there is no such member.
    #[inline(always)]
    #[track_caller]
    pub fn wait_for(&mut self, block: &mut Block, member: usize, count: u32) {
        let _inside = hardware::collective();
        assert!(member < self.size(), "no such member in the team");
        if block.lane() == 0 && count > 0 {
            let signals = self.shared().signals(member as u32);
            let tag = self.position() as u32;
            self.wait((tag << 20 ^ (member as u32) << 10).wrapping_add(count), || {
                let seen = TaggedWord(signals.poll(true));
                (seen.tag() == tag) & (seen.payload() >= count)
            });
        }
        block.sync();
        hardware::saw_signals(member as u32, count);
    }

    /// Whether the team should return, so that its flow can launch it again to go on. Every member gets the same answer.
    ///
    /// Nothing interrupts a team, so one that runs for more than a millisecond or so should ask. The answer is yes if the lease has
    /// run out, if the flow has been cancelled, or if other children wait and the team has run for half a millisecond.
    #[inline(always)]
    #[track_caller]
    pub fn should_yield(&mut self, block: &mut Block) -> bool {
        // A collective takes the first lane's vote.
        let is_wanted = self.index == 0 && block.lane() == 0 && {
            let (shared, state) = (self.shared(), self.state());
            let is_closing = shared.closing().poll(false) >= self.position();
            let is_crowded = (shared.crowded().poll(false) >= self.position()) | (state.unfinished.get() != 0);
            let flags = shared.task_word(state.entry.get(), Task::FIRST_WORD).poll(false) as u32;
            let has_had_turn = hardware::now().saturating_sub(state.consent.started_at()) >= TURN;
            is_closing | (flags & Task::CANCELLED != 0) | is_crowded & has_had_turn
        };
        self.any(block, is_wanted)
    }
}
