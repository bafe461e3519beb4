//! Write a service that stays resident on a GPU. The same code runs on the simulator.
//!
//! ```
//! use dwell_gpu::{Block, OnChip, State};
//!
//! #[derive(State)]
//! pub struct Scores {
//!     table: OnChip<f32, 1024>,
//! }
//!
//! #[dwell_gpu::service(lanes = 128)]
//! impl Scores {
//!     fn init(block: &mut Block) -> Self {
//!         Self { table: block.on_chip(|i| i as f32) }
//!     }
//!
//!     pub fn scale(&mut self, block: &mut Block, by: f32) -> f32 {
//!         block.update(&mut self.table, |_, x| x * by);
//!         block.sum(1024, |i| self.table.get(i))
//!     }
//! }
//! ```
//!
//! Every lane runs a handler's body on its own copy of `self`, with the same values. Lanes differ
//! only inside the closures that [`Block`] and [`Warp`] run.
#![no_std]
#![cfg_attr(target_os = "cuda", allow(internal_features))]
#![cfg_attr(target_os = "cuda", feature(allow_internal_unstable, asm_experimental_arch))]
#![allow(unexpected_cfgs, reason = "only Rust-CUDA knows the `compute_` features, and it always sets `compute_70`")]
#![cfg_attr(target_feature = "compute_70", feature(link_llvm_intrinsics))]

#[cfg(not(target_os = "cuda"))]
extern crate std;
// For the macros' paths.
extern crate self as dwell_gpu;

mod array;
mod block;
mod cells;
mod events;
mod flow;
mod hardware;
mod log;
pub mod math;
mod number;
mod packed;
mod per_lane;
pub mod raw;
mod service;
mod state;
mod supervisor;
mod target;
mod top_k;
mod warp;

pub use array::{Array, Inline, Kept, OnChip, Slice, SliceMut};
pub use block::Block;
pub use cells::Cells;
pub use dwell_macros::{State, debug, error, info, service, trace, warn};
pub use dwell_shared::checksummed;
pub use events::{Emits, Events};
pub use flow::{Callback, CallbackError, Child, Flow, Parent, Part, Portable, Running};
pub use number::{Integer, Number};
pub use packed::{F16x8, F32x4, U8x16};
pub use per_lane::{Lane, PerLane};
pub use service::Service;
pub use state::State;
pub use supervisor::call::{Replied, Reply};
pub use target::Target;
pub use top_k::TopK;
pub use warp::Warp;

/// Lanes in a warp.
pub const WARP: usize = 32;

/// What generated code and the host library use. It can change in any release.
#[doc(hidden)]
pub mod __private {
    pub use dwell_shared::fallible::Fallible;
    pub use dwell_shared::journal::Site;
    pub use dwell_shared::mailbox::Lease;
    pub use dwell_shared::manifest::{Field, Hash, Kind, Manifest, Method, Team};
    pub use dwell_shared::packet::{BATCHED, MAX_INLINE};
    pub use dwell_shared::transport::{Argument, Route, Transport};

    pub use crate::flow::{Arguments, Gather, Share, Turn, run_grid};
    pub use crate::hardware::{Grid, GridEntry, exports::*};
    pub use crate::log::{Loggable, is_wanted, log, speaks_for};
    pub use crate::number::{max, min, sum};
    pub use crate::raw::kernel::{serve_raw, shared_field};
    pub use crate::service::{Message, bytes_of, bytes_of_slice, field, manifest, put, task_words, wrap_result};
    pub use crate::state::Store;
    pub use crate::supervisor::{call::Call, run};
}
