//! The task queue: a ring in device memory through which a supervisor hands children to its workers.
//!
//! An entry holds one [`Task`] as [tagged words](crate::tagged), so one read fetches both the news and the task. Every
//! worker reads every lap of every entry, in order. A child keeps its entry until all its *shares* are complete, a share
//! being the logical blocks that fall to one worker. A later lap that finds the entry in use skips it.
//!
//! A task can name another entry that it *awaits*. The workers then watch that entry's completions themselves, so a chain of
//! children needs no step of the supervisor's between them. The awaited entry is not reused until both children have finished.

use core::sync::atomic::Ordering::{Acquire, Release};

use bytemuck::{Pod, Zeroable};

use crate::steps::Atom;
use crate::tagged::{self, PAYLOAD_BYTES, TaggedWord};

/// Entries in the queue, which is how many children run at once.
pub const ENTRIES: usize = 32;
/// Words in an entry.
pub const TASK_WORDS: usize = size_of::<Task>() / PAYLOAD_BYTES;
/// The most bytes of a child's arguments that its task holds.
pub const MAX_ARGUMENTS: usize = 112;

/// What a child needs to run.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(16))]
pub struct Task {
    /// 1 if this lap has no child for the workers. Such a lap writes only this word.
    pub skipped: u32,
    /// Its flow's method in the low half, and the child's number plus one in the high half.
    pub name: u32,
    /// Its logical blocks.
    pub blocks: u32,
    /// The worker that has the first share in the low 9 bits, and above those the flags below and any [`Awaited`].
    pub first: u32,
    /// Its arguments, in the layout of this build.
    pub arguments: [u32; MAX_ARGUMENTS / PAYLOAD_BYTES],
}

impl Task {
    /// It is a [team](crate::team). Such a task awaits no other, so this flag and the next take bits of the [`Awaited`].
    pub const TEAM: u32 = 1 << 9;
    /// It is a team with members that the last one did not have.
    pub const HAS_NEWCOMERS: u32 = 1 << 10;
    /// It has an [`Awaited`].
    pub const AWAITS: u32 = 1 << 14;
    /// It must not start, since it is about to be cancelled together with the child that it awaits.
    pub const WITHHELD: u32 = 1 << 15;
    /// It can reach buffers, so its end publishes any writes.
    pub const FENCED: u32 = 1 << 16;
    /// Its remaining logical blocks are to be left out.
    pub const CANCELLED: u32 = 1 << 17;
    /// The word that holds `name`.
    pub const NAME_WORD: usize = core::mem::offset_of!(Self, name) / PAYLOAD_BYTES;
    /// The word that holds `blocks`.
    pub const BLOCKS_WORD: usize = core::mem::offset_of!(Self, blocks) / PAYLOAD_BYTES;
    /// The word that holds `first`.
    pub const FIRST_WORD: usize = core::mem::offset_of!(Self, first) / PAYLOAD_BYTES;

    /// The words in use when the arguments take `bytes`. They are written in pairs, so the count is even.
    pub const fn words(bytes: usize) -> usize {
        (size_of::<Self>() - MAX_ARGUMENTS + bytes).div_ceil(2 * PAYLOAD_BYTES) * 2
    }

    /// The child's number among its service's.
    #[inline(always)]
    pub const fn child(&self) -> u32 {
        (self.name >> 16) - 1
    }
}

/// The child that a task awaits, as it is packed into [`Task::first`].
#[derive(Clone, Copy)]
pub struct Awaited(pub u32);

impl Awaited {
    const ENTRY_SHIFT: u32 = 9;
    /// The count's low 14 bits are enough, since it rises by at most 512 and then stays.
    const COUNT_SHIFT: u32 = 18;

    /// The child in `entry`, which has finished when the entry's completions reach `count`.
    #[inline(always)]
    pub const fn new(entry: u32, count: u32) -> Self {
        Self(Task::AWAITS | entry << Self::ENTRY_SHIFT | count << Self::COUNT_SHIFT)
    }

    /// Its entry.
    #[inline(always)]
    pub const fn entry(self) -> u32 {
        (self.0 >> Self::ENTRY_SHIFT) % ENTRIES as u32
    }

    /// Whether it has finished, given its entry's completions.
    #[inline(always)]
    pub const fn has_finished(self, completions: u32) -> bool {
        (self.0 ^ completions << Self::COUNT_SHIFT) >> Self::COUNT_SHIFT == 0
    }
}

/// A word of device memory that blocks share.
pub trait DeviceAtom: Atom {
    /// Writes it and the next word, each relaxed. It is the first of an aligned pair.
    fn store_pair(self, values: [u64; 2]);
    /// Adds to it, relaxed.
    fn add(self, amount: u64);
}

/// A place in the queue, as the count of entries that have been published or skipped before it.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct QueuePosition(pub u64);

/// What a worker makes of one read of an entry.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Observation {
    /// This lap has not come, or not all of it.
    Nothing,
    /// The whole task.
    Task,
    /// This lap has nothing for the worker.
    Skipped,
    /// A later lap has come. Only a read after this one is sure to show a task that is still there.
    Lapped,
}

impl QueuePosition {
    /// The entry that it falls on.
    #[inline(always)]
    pub const fn entry(self) -> u32 {
        tagged::locate(self.0, ENTRIES as u64).0 as u32
    }

    /// The position after it.
    #[inline(always)]
    pub const fn next(self) -> Self {
        Self(self.0 + 1)
    }

    /// How often its entry has come round, which is the tag of its words.
    #[inline(always)]
    pub const fn lap(self) -> u32 {
        tagged::locate(self.0, ENTRIES as u64).1
    }

    #[inline(always)]
    const fn word(self, payload: u32) -> TaggedWord {
        TaggedWord::new(self.lap(), payload)
    }

    /// Whether word `index` of its entry belongs to a task that was published at this position.
    #[inline(always)]
    pub const fn is_task(self, index: usize, word: TaggedWord) -> bool {
        (self.laps_behind(word) == 0) & ((index != 0) | (word.payload() == 0))
    }

    /// How many laps it is behind a word of its entry. That is negative until its own lap has been written.
    #[inline(always)]
    pub const fn laps_behind(self, word: TaggedWord) -> i32 {
        word.tag().wrapping_sub(self.lap()) as i32
    }

    /// Writes a task's first `words`. That count is the same at every launch, so no word that a worker reads stays stale.
    /// `has_written` says that the flow may have written buffers since its last fence.
    #[inline(always)]
    pub fn publish<A: DeviceAtom>(self, entry: impl Fn(usize) -> A, task: &Task, words: usize, has_written: bool) {
        if has_written {
            // Pairs with `read_word`. A worker that sees any word of the task then sees what the flow wrote to its buffers.
            A::fence(Release);
        }
        let payloads: &[[u32; 2]; TASK_WORDS / 2] = bytemuck::cast_ref(task);
        // A plain count, which LLVM unrolls, so that the task stays in registers.
        let mut pair = 0;
        while pair < words / 2 {
            entry(2 * pair).store_pair([self.word(payloads[pair][0]).0, self.word(payloads[pair][1]).0]);
            pair += 1;
        }
    }

    /// Leaves the entry's earlier task in place, and lets the workers move on.
    #[inline(always)]
    pub fn skip<A: DeviceAtom>(self, first_word: A) {
        // Pairs with `read_word`. A worker that is a lap late and sees this word then sees all of the earlier task.
        A::fence(Release);
        first_word.store(self.word(1).0);
    }

    /// Judges a read of the entry from its first word, and from whether the others all belong to this position's task.
    /// `was_lapped` says that the read before gave [`Observation::Lapped`].
    #[inline(always)]
    pub const fn observe(self, first_word: TaggedWord, is_whole: bool, was_lapped: bool) -> Observation {
        let is_late = self.laps_behind(first_word) > 0;
        if is_whole && (self.is_task(0, first_word) || is_late) {
            Observation::Task
        } else if first_word.0 == self.word(1).0 || was_lapped {
            Observation::Skipped
        } else if is_late {
            Observation::Lapped
        } else {
            Observation::Nothing
        }
    }
}

/// Reads a word of an entry.
#[inline(always)]
pub fn read_word(word: impl DeviceAtom) -> TaggedWord {
    TaggedWord(word.load(Acquire))
}

/// Reads an entry's count of completed shares, modulo 2³².
#[inline(always)]
pub fn read_completions(count: impl DeviceAtom) -> u32 {
    count.load(Acquire) as u32
}

/// Counts a share as complete. `publishes` says that it has a result with no tags, or may have written buffers.
#[inline(always)]
pub fn complete_share<A: DeviceAtom>(count: A, publishes: bool) {
    if publishes {
        // Pairs with `read_completions`. A supervisor that sees the full count sees every share's writes.
        A::fence(Release);
    }
    count.add(1);
}

const _: () = assert!(TASK_WORDS == 32 && ENTRIES == 32, "a lane has one word, and one entry");
