//! The hardware layer: all that differs between a GPU and the simulator.
//!
//! Both forms offer the same functions, which `ptx` documents.

#[cfg_attr(target_os = "cuda", path = "ptx.rs")]
#[cfg_attr(not(target_os = "cuda"), path = "sim/mod.rs")]
mod form;

#[cfg(target_os = "cuda")]
mod grid;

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
    /// The child's slot in the hub.
    pub slot: u32,
    /// The grid's real blocks.
    pub shares: u32,
}

/// A reduction that the hardware may have an instruction for.
#[derive(Clone, Copy)]
pub enum Fold {
    Sum,
    Min,
    Max,
}
