//! The device memory through which a supervisor hands children to other blocks.
//!
//! Each flow has its own slots. The supervisor writes a task, fences, and sets the slot's header. A block
//! that has done its share writes its result, fences, and counts itself home.

/// The most flows that a service runs at once.
pub const MAX_FLOWS: usize = 32;
/// The children that one flow can have at once.
pub const CHILDREN: usize = 8;
/// The most blocks that share one child: workers, or the blocks of a grid.
pub const MAX_SHARES: usize = 512;
/// The most logical blocks in a child.
pub const MAX_BLOCKS: usize = (1 << 24) - 1;
/// The most bytes in a child's arguments.
pub const MAX_ARGUMENTS: usize = 112;
/// The most bytes in a flow's reply, or in a callback's question or answer.
pub const MAX_MESSAGE: usize = 128;

const SLOTS: usize = MAX_FLOWS * CHILDREN;

/// The host zeroes `flags` before the first lease.
#[repr(C, align(128))]
pub struct Hub {
    /// What blocks poll.
    pub flags: Flags,
    /// Written by the supervisor.
    pub tasks: [Task; SLOTS],
    /// Each written by the block that has that share.
    pub results: [[u128; MAX_SHARES]; SLOTS],
}

/// The words that blocks poll.
#[repr(C, align(128))]
pub struct Flags {
    /// Written by the supervisor.
    pub headers: [Header; SLOTS],
    /// How many shares of each slot's children have been done, ever.
    pub home: [u32; SLOTS],
    /// Workers leave every lease whose number is below this.
    pub leave: u64,
    /// Set by the first block to panic.
    pub faulted: u32,
}

/// What a child needs to run.
#[repr(C, align(16))]
pub struct Task {
    /// The child's number in its service.
    pub child: u32,
    /// The method of its flow, for a panic's report.
    pub method: u32,
    /// Its logical blocks.
    pub blocks: u64,
    /// Its arguments, in the layout of this build.
    pub arguments: [u128; MAX_ARGUMENTS / 16],
}

/// Announces a child to the workers, in one word. All zeros announces none.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(transparent)]
pub struct Header(pub u64);

impl Header {
    /// `generation` tells it from the slot's earlier children, and worker `first` has its first share.
    #[inline(always)]
    pub const fn new(generation: u32, first: u32, blocks: u32) -> Self {
        Self((generation as u64) << 33 | (first as u64) << 24 | blocks as u64)
    }

    /// Its logical blocks.
    #[inline(always)]
    pub const fn blocks(self) -> u32 {
        self.0 as u32 & MAX_BLOCKS as u32
    }

    /// The worker that has the first share.
    #[inline(always)]
    pub const fn first(self) -> u32 {
        (self.0 >> 24) as u32 % MAX_SHARES as u32
    }
}

const _: () = assert!(size_of::<Task>() == 128 && MAX_SHARES == 1 << 9);
