//! The hardware layer: all that differs between a GPU and the simulator.
//!
//! Both forms offer the same functions, which `ptx` documents. What differs between the two compilers
//! of the PTX form is in `compiler`.

#[cfg_attr(target_os = "cuda", path = "ptx.rs")]
#[cfg_attr(not(target_os = "cuda"), path = "sim/mod.rs")]
mod form;

#[cfg(target_os = "cuda")]
mod arithmetic;
mod atoms;
#[cfg(all(target_os = "cuda", not(target_feature = "compute_70")))]
#[path = "rustc.rs"]
mod compiler;
#[cfg(target_feature = "compute_70")]
#[path = "nvvm/mod.rs"]
mod compiler;
#[cfg(target_os = "cuda")]
mod grid;
#[cfg(target_os = "cuda")]
mod racy;
#[cfg(target_os = "cuda")]
mod reports;
#[cfg(target_os = "cuda")]
mod unchecked;

#[cfg(not(target_feature = "compute_70"))]
pub use core::sync::atomic;

pub use atoms::{OnDevice, OnHost};
#[cfg(target_feature = "compute_70")]
pub use compiler::atomic;
use dwell_shared::board::Task;
pub use form::*;

/// The widest unit that one instruction moves.
#[derive(Clone, Copy)]
#[repr(C, align(16))]
pub struct Chunk(pub u128);

/// The parameter of a grid's kernel. Addresses are numbers, so that nothing is assumed of their memory.
#[derive(Clone, Copy)]
#[repr(C)]
#[allow(missing_docs)]
pub struct Grid {
    pub hub: u64,
    pub mailbox: u64,
    /// The child's entry on the board.
    pub entry: u32,
    /// The grid's real blocks.
    pub shares: u32,
    pub watch: u64,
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

/// A reduction that the hardware may have an instruction for.
#[derive(Clone, Copy)]
pub enum Fold {
    Sum,
    Min,
    Max,
}
