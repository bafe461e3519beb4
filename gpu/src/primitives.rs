//! The types that both forms of the hardware layer use: the GPU's and the simulator's.

use dwell_shared::task_queue::Task;

/// Lanes in a warp.
#[doc(alias = "warpSize")]
pub const WARP: usize = 32;
/// The most lanes in a block.
pub const MOST_LANES: usize = 1024;

/// The widest unit that one instruction moves.
#[derive(Clone, Copy)]
#[repr(C, align(16))]
pub struct Chunk(pub u128);

/// The parameter of a child grid's kernel. Addresses are numbers, so that the compiler assumes nothing of their memory.
#[derive(Clone, Copy)]
#[repr(C)]
#[allow(missing_docs, reason = "only the runtime reads it")]
pub struct GridParams {
    pub control_block: u64,
    pub mailbox: u64,
    /// The child's entry in the task queue.
    pub entry: u32,
    /// The grid's real blocks.
    pub shares: u32,
    pub watch: u32,
    /// The tag of its results.
    pub tag: u32,
    pub task: Task,
}

/// What a lane does to an element that others may use.
#[derive(Clone, Copy)]
#[cfg_attr(target_os = "cuda", expect(dead_code, reason = "only the simulator checks accesses"))]
pub enum Access<'a> {
    Get,
    /// With the new bytes.
    Set(&'a [u8]),
    Update,
}

/// What some code may have done to buffers. The builder gives these numbers.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(transparent)]
pub struct BufferUse(u32);

impl BufferUse {
    pub const READ: Self = Self(1);
    pub const WRITTEN: Self = Self(2);
}

/// A reduction that the hardware may have an instruction for.
#[derive(Clone, Copy)]
pub enum Fold {
    Sum,
    Min,
    Max,
}

/// A format of 16-bit floats.
#[derive(Clone, Copy)]
pub enum HalfFormat {
    F16,
    Bf16,
}
