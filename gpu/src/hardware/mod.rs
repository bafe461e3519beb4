//! The hardware layer: all that differs between a GPU and the simulator.
//!
//! Both offer the same functions, which `ptx` documents. What differs between the two compilers of PTX is in `compiler`.

#[cfg(target_os = "cuda")]
mod arithmetic;
mod atoms;
#[cfg(target_os = "cuda")]
mod bulk;
#[cfg(all(target_os = "cuda", not(target_feature = "compute_70")))]
#[path = "rustc.rs"]
mod compiler;
#[cfg(target_feature = "compute_70")]
#[path = "nvvm/mod.rs"]
mod compiler;
#[cfg(target_os = "cuda")]
mod fetches;
#[cfg(target_os = "cuda")]
mod float_methods;
#[cfg(target_os = "cuda")]
mod grid;
#[cfg(target_os = "cuda")]
mod keep;
#[cfg(target_os = "cuda")]
mod ptx;
#[cfg(target_os = "cuda")]
mod racy;
#[cfg(target_os = "cuda")]
mod unchecked;

#[cfg(not(target_feature = "compute_70"))]
pub use core::sync::atomic;

/// Whether lanes take turns on a CPU, so that spinning only wastes time.
pub const IS_SIMULATED: bool = cfg!(not(target_os = "cuda"));

pub use self::atoms::{OnDevice, OnHost};
#[cfg(target_feature = "compute_70")]
pub use self::compiler::atomic;
#[cfg(target_os = "cuda")]
pub use self::ptx::*;
#[cfg(not(target_os = "cuda"))]
pub use crate::simulator::instructions::*;
