//! The hardware layer: all that differs between a GPU and the simulator.
//!
//! Both forms offer the same functions, which `ptx` documents.

#[cfg_attr(target_os = "cuda", path = "ptx.rs")]
#[cfg_attr(not(target_os = "cuda"), path = "sim/mod.rs")]
mod form;

pub use form::*;

/// The widest unit that one instruction moves.
#[derive(Clone, Copy)]
#[repr(C, align(16))]
pub struct Chunk(pub u128);

/// A reduction that the hardware may have an instruction for.
#[derive(Clone, Copy)]
pub enum Fold {
    Sum,
    Min,
    Max,
}
