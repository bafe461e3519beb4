//! The board: a ring in device memory on which the supervisor announces children to its workers.
//!
//! An entry's words each have 4 bytes of a [`Task`] below the lap, so one read fetches flag and task. A
//! child keeps its entry until all its shares are home, and later laps pass over that entry meanwhile.
//! Every worker reads every lap of every entry, in order.

use core::sync::atomic::Ordering::{Acquire, Release};

use bytemuck::{Pod, Zeroable};

use crate::steps::Atom;

/// Entries on the board, which is how many children run at once.
pub const ENTRIES: usize = 32;
/// Words in an entry.
pub const WORDS: usize = size_of::<Task>() / 4;
/// The most bytes in a child's arguments.
pub const MAX_ARGUMENTS: usize = 112;

/// What a child needs to run.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(16))]
pub struct Task {
    /// Set by a lap that has no child for the workers, and writes only this word.
    pub passed: u32,
    /// Its flow's method, below the child's number plus one in the upper half.
    pub name: u32,
    /// Its logical blocks.
    pub blocks: u32,
    /// The worker that has the first share, below [`Task::FENCED`] and [`Task::CANCELLED`].
    pub first: u32,
    /// Its arguments, in the layout of this build.
    pub arguments: [u32; MAX_ARGUMENTS / 4],
}

impl Task {
    /// It can reach buffers, so its launch and its end publish writes.
    pub const FENCED: u32 = 1 << 16;
    /// Its remaining logical blocks are to be left out.
    pub const CANCELLED: u32 = 1 << 17;

    /// The words in use when the arguments take `bytes`, which come in pairs.
    pub const fn words(bytes: usize) -> usize {
        (size_of::<Self>() - MAX_ARGUMENTS + bytes).div_ceil(8) * 2
    }
}

/// A word of the hub.
pub trait HubAtom: Atom {
    /// Writes it and the next word, each relaxed. It is the first of an aligned pair.
    fn store_pair(self, values: [u64; 2]);
    /// Adds one, relaxed.
    fn increment(self);
}

/// How many entries have been announced or passed over.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Launch(pub u64);

/// What a worker makes of one read of an entry.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sight {
    /// This lap has not come, or not all of it.
    Nothing,
    /// The whole task.
    Task,
    /// This lap has nothing for the worker.
    Passed,
    /// A later lap has come. Only a read after this one is sure to show a task that is still there.
    Lapped,
}

impl Launch {
    /// Its place on the board.
    #[inline(always)]
    pub const fn entry(self) -> u32 {
        self.0 as u32 % ENTRIES as u32
    }

    #[inline(always)]
    const fn lap(self) -> u32 {
        (self.0 / ENTRIES as u64) as u32
    }

    /// The first lap's tag is 1.
    #[inline(always)]
    const fn word(self, payload: u32) -> u64 {
        (self.lap().wrapping_add(1) as u64) << 32 | payload as u64
    }

    /// Whether word `index` of its entry is that of its task.
    #[inline(always)]
    pub const fn is_task(self, index: usize, word: u64) -> bool {
        (self.lead(word) == 0) & ((index != 0) | (word as u32 == 0))
    }

    /// How many laps a word of its entry is ahead of it.
    #[inline(always)]
    pub const fn lead(self, word: u64) -> i32 {
        ((word >> 32) as u32).wrapping_sub(self.lap().wrapping_add(1)) as i32
    }

    /// Writes a task's first `words`, which are the same number at every launch, so none stays stale.
    #[inline(always)]
    pub fn announce<A: HubAtom>(self, entry: impl Fn(usize) -> A, task: &Task, words: usize) {
        if task.first & Task::FENCED != 0 {
            // Publishes what the flow and its finished children wrote. Pairs with `look`.
            A::fence(Release);
        }
        let payloads: &[[u32; 2]; WORDS / 2] = bytemuck::cast_ref(task);
        // A plain count, which LLVM unrolls, so that the task stays in registers.
        let mut pair = 0;
        while pair < words / 2 {
            entry(2 * pair).store_pair([self.word(payloads[pair][0]), self.word(payloads[pair][1])]);
            pair += 1;
        }
    }

    /// Leaves the entry's task in place, and lets the workers move on.
    #[inline(always)]
    pub fn pass_over<A: HubAtom>(self, first_word: A) {
        // Publishes that task to a worker that has been lapped. Pairs with `look`.
        A::fence(Release);
        first_word.store(self.word(1));
    }

    /// Judges a read of the entry from its first word, and whether the others are its task's.
    /// `lapped` says that the read before gave [`Sight::Lapped`].
    #[inline(always)]
    pub const fn sight(self, first_word: u64, whole: bool, lapped: bool) -> Sight {
        let ahead = self.lead(first_word);
        if whole && (self.is_task(0, first_word) || ahead > 0) {
            Sight::Task
        } else if first_word == self.word(1) || lapped {
            Sight::Passed
        } else if ahead > 0 {
            Sight::Lapped
        } else {
            Sight::Nothing
        }
    }
}

/// Reads a word of an entry, or its count of shares that are home.
#[inline(always)]
pub fn look(word: impl HubAtom) -> u64 {
    word.load(Acquire)
}

/// Counts a share home. `publishes` says that it has a result or may have written buffers.
#[inline(always)]
pub fn come_home<A: HubAtom>(count: A, publishes: bool) {
    if publishes {
        // Pairs with `look`.
        A::fence(Release);
    }
    count.increment();
}

const _: () = assert!(WORDS == 32 && ENTRIES == 32, "a lane has one word, and one entry");
