//! The device memory through which a supervisor hands children to other blocks.

use crate::board::{self, ENTRIES, Task};
use crate::journal::Pen;
use crate::packet::MAX_INLINE;

/// The most flows that a service runs at once.
pub const MAX_FLOWS: usize = 32;
/// The children that one flow can have at once.
pub const CHILDREN: usize = 8;
/// The most blocks that share one child: workers, or the blocks of a grid.
pub const MAX_SHARES: usize = 512;
/// The most logical blocks in a child.
pub const MAX_BLOCKS: usize = (1 << 24) - 1;
/// The most bytes in a flow's reply, or in a callback's question or answer.
pub const MAX_MESSAGE: usize = 128;

/// The room for a child's result.
pub type Outcome = [u128; 2];

/// The host zeroes `flags` before the first lease.
#[repr(C, align(128))]
pub struct Hub {
    /// What blocks poll.
    pub flags: Flags,
    /// The supervisor's copies of the children that it cannot launch yet.
    pub waiting: [Task; MAX_FLOWS * CHILDREN],
    /// Each flow's inline slice, where its children can read it.
    pub slices: [[u128; MAX_INLINE / 16]; MAX_FLOWS],
    /// For each entry of the board. Each is written by the block that has that share.
    pub results: [[Outcome; MAX_SHARES]; ENTRIES],
}

/// The words that blocks poll.
#[repr(C, align(128))]
pub struct Flags {
    /// Written by the supervisor.
    pub board: [[u64; board::WORDS]; ENTRIES],
    /// How many shares of each entry's children have been done, ever.
    pub home: [u64; ENTRIES],
    /// Workers leave every lease whose number is below this.
    pub leave: u64,
    /// Set by the first block to panic.
    pub faulted: u32,
    /// All the blocks' end of the log.
    pub log: Pen,
    /// The supervisor's request to end the lease.
    pub proposal: u64,
    /// The workers' answers to it.
    pub tally: u64,
}
