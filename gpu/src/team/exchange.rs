//! How values move among a team's members, as tagged words.
//!
//! A value is its own flag, so an exchange takes one trip through memory. It needs a fence only to publish what the member
//! has written to buffers, and the builder knows whether there can be any such write.

use bytemuck::Pod;
use dwell_shared::tagged::{self, PAYLOAD_BYTES, TaggedWord};

use super::handle::{Step, Team};
use crate::collectives::{block::Block, loops::unrolled};
use crate::context::{ControlBlockRef, WARP_SLOT};
use crate::hardware;
use crate::primitives::BufferUse;

/// Reads of one address take turns. So a short exchange is written this often, and each member reads one copy.
const COPIES: u32 = 4;
/// The most words in such an exchange.
const SHORT: u32 = 4096;

pub(super) const fn words<T>() -> usize {
    size_of::<T>().div_ceil(PAYLOAD_BYTES)
}

/// The words of one step.
#[derive(Clone, Copy)]
pub(super) struct Exchange {
    shared: ControlBlockRef,
    pub(super) step: Step,
    is_short: bool,
    /// Where this member's copy starts.
    own_copy: u32,
    /// Whether it also orders writes to buffers.
    pub(super) is_fenced: bool,
}

impl Exchange {
    #[inline(always)]
    #[track_caller]
    pub(super) fn begin<T>(team: &mut Team, block: &mut Block, words: u32) -> Self {
        const { assert!(size_of::<T>() > 0 && size_of::<T>() <= WARP_SLOT, "a team exchanges values of 1 to 32 bytes") };
        let is_fenced = hardware::buffer_use() == BufferUse::WRITTEN;
        if is_fenced {
            block.sync();
        }
        hardware::count_buffer_use();
        let step = team.next_step();
        if block.lane() == 0 {
            hardware::entered_step(step.number);
        }
        let is_short = words <= SHORT;
        let own_copy = if is_short { team.index % COPIES * SHORT } else { 0 };
        Self { shared: team.shared(), step, is_short, own_copy, is_fenced }
    }

    /// It must come before this lane's first `post`, where it releases what the barrier in `begin` has ordered before it.
    /// After a lane's last `await_pairs` it acquires that.
    #[inline(always)]
    pub(super) fn fence(self) {
        if self.is_fenced {
            hardware::device_fence();
        }
    }

    /// Writes a value's words, from word `first` on and `stride` apart.
    #[inline(always)]
    pub(super) fn post<T: Pod>(self, first: u32, stride: u32, value: T) {
        for i in 0..words::<T>() {
            let word = TaggedWord::new(self.step.tag, tagged::payload_of(&value, i));
            let at = first + i as u32 * stride;
            if self.is_short {
                // The remainder changes nothing, but lets the copies share one address in a register.
                (0..COPIES)
                    .for_each(|copy| self.shared.exchange(self.step.number, copy * SHORT + at % SHORT).post(word.0));
            } else {
                self.shared.exchange(self.step.number, at).post(word.0);
            }
        }
    }

    /// Reads and acquires what `post` writes, and says whether all of it has come.
    #[inline(always)]
    pub(super) fn poll<T: Pod>(self, first: u32, stride: u32) -> (T, bool) {
        let mut has_come = true;
        let mut i = 0;
        let value = tagged::map_payloads(T::zeroed(), |_| {
            let word = self.shared.exchange(self.step.number, self.own_copy + first + i * stride);
            i += 1;
            // Every word follows the fence, so it is enough to acquire the last. Loads after that would wait for it.
            let word = TaggedWord(word.poll(self.is_fenced && i as usize == words::<T>()));
            has_come &= word.tag() == self.step.tag;
            word.payload()
        });
        (value, has_come)
    }

    /// Waits for `DEPTH` pairs of words, from the even word `first` on and `stride` apart, and gives their payloads. It leaves
    /// out the words from `count` on, and acquires nothing.
    #[inline(always)]
    #[track_caller]
    pub(super) fn await_pairs<const DEPTH: usize>(
        self,
        team: &Team,
        first: u32,
        stride: u32,
        count: u32,
    ) -> [[u32; 2]; DEPTH] {
        let Step { number, tag } = self.step;
        let even = |pair: usize| first + pair as u32 * stride;
        let blank = TaggedWord::new(tag, 0);
        let mut pairs = [[blank; 2]; DEPTH];
        team.wait(tag, || {
            pairs = unrolled(|i| {
                let word = self.shared.exchange(number, self.own_copy + even(i));
                word.read_pair_if(even(i) < count, blank.0).map(TaggedWord)
            });
            let wrong_bits = |i: usize| {
                let [first, second] = pairs[i].map(|word| word.tag() ^ tag);
                first | if even(i) + 1 == count { 0 } else { second }
            };
            (0..DEPTH).fold(0, |bits, i| bits | wrong_bits(i)) == 0
        });
        pairs.map(|pair| pair.map(TaggedWord::payload))
    }

    /// Waits for this lane's share of `count` words, `DEPTH` pairs at a time, and gives each to `keep` with its place.
    #[inline(always)]
    #[track_caller]
    pub(super) fn receive<const DEPTH: usize>(self, team: &Team, block: &Block, count: u32, keep: impl Fn(u32, u32)) {
        let (mut first, stride) = (2 * block.lane(), 2 * block.lanes() as u32);
        while first < count {
            hardware::keep_rolled();
            let pairs = self.await_pairs::<DEPTH>(team, first, stride, count);
            unrolled::<DEPTH, _>(|i| {
                [0, 1].map(|which| keep(first + i as u32 * stride + which, pairs[i][which as usize]))
            });
            first += DEPTH as u32 * stride;
        }
    }
}
