//! The control block: the device memory that all the blocks of one service share.

use crate::journal::JournalCursor;
use crate::packet::{MAX_INLINE, Span};
use crate::task_queue::{ENTRIES, TASK_WORDS, Task};
use crate::team::TeamArea;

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

/// The most bytes in a child's arguments. Those that do not fit its task lie beside the queue.
pub const MAX_LONG_ARGUMENTS: usize = 640;
/// The most buffers that a service keeps for all its blocks to read.
pub const MAX_SHARED_BUFFERS: usize = 256;

/// The room for a child's result.
pub type ChildResult = [u128; 2];

/// A result of up to this many bytes travels as two [tagged words](crate::tagged), and needs no fence.
pub const TAGGED_RESULT: usize = 8;

/// Only a service with flows or children has one. The host zeroes it before the first lease.
#[repr(C, align(128))]
pub struct ControlBlock {
    /// What blocks poll.
    pub flags: ControlFlags,
    /// The supervisor's copies of the children that it cannot launch yet.
    pub waiting: [Task; MAX_FLOWS * CHILDREN],
    /// Each flow's inline slice, where its children can read it.
    pub slices: [[u128; MAX_INLINE / 16]; MAX_FLOWS],
    /// For each entry of the task queue, the result of each share, written by the block that ran it.
    pub results: [[ChildResult; MAX_SHARES]; ENTRIES],
    /// The same for small results, whose tag is the lap of their task.
    pub tagged_results: [[[u64; 2]; MAX_SHARES]; ENTRIES],
    /// For each slot of each flow, the arguments that its child's task has no room for.
    pub long_arguments: [[u128; MAX_LONG_ARGUMENTS / 16]; MAX_FLOWS * CHILDREN],
    /// The buffers that every block can read, with their lengths in bytes.
    pub shared_buffers: [Span; MAX_SHARED_BUFFERS],
    /// What teams use.
    pub team: TeamArea,
}

/// The words that blocks poll.
#[repr(C, align(128))]
pub struct ControlFlags {
    /// The [task queue](crate::task_queue), which the supervisor writes.
    pub tasks: [[u64; TASK_WORDS]; ENTRIES],
    /// For each entry, how many shares of its children have been completed since the service started.
    pub completions: [u64; ENTRIES],
    /// Workers leave every lease whose number is below this.
    pub leave: u64,
    /// Set by the first block to panic.
    pub faulted: u32,
    /// Where all the blocks write the log.
    pub log: JournalCursor,
    /// The supervisor's request to end the lease.
    pub proposal: u64,
    /// The workers' answers to it.
    pub tally: u64,
}
