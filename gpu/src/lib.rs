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
#![warn(clippy::missing_errors_doc, clippy::missing_panics_doc)]
#![no_std]
#![cfg_attr(target_os = "cuda", allow(internal_features))]
#![cfg_attr(target_os = "cuda", feature(allow_internal_unstable, asm_experimental_arch, rustc_attrs))]
#![allow(unexpected_cfgs, reason = "only Rust-CUDA knows the `compute_` features, and it always sets `compute_70`")]
#![cfg_attr(target_feature = "compute_70", feature(link_llvm_intrinsics))]

#[cfg(not(target_os = "cuda"))]
extern crate std;
// For the macros' paths.
extern crate self as dwell_gpu;

// Imports point only to the layers that `xtask/src/layers.rs` lists before a module's own.
mod collectives;
mod context;
mod describe;
mod endpoint;
mod flow;
mod hardware;
mod kernel;
mod limits;
#[cfg(not(target_os = "cuda"))]
mod linked;
mod log;
pub mod math;
mod primitives;
pub mod raw;
#[cfg(not(target_os = "cuda"))]
mod saved;
mod service;
#[cfg(not(target_os = "cuda"))]
mod simulator;
mod team;

pub use collectives::array::{Array, Inline, Kept, OnChip, Slice, SliceMut};
pub use collectives::block::Block;
pub use collectives::cells::{Cell, Cells};
pub use collectives::index::{ArrayIndex, Rows};
pub use collectives::loops::{rolled, unhoisted, unrolled};
pub use collectives::number::{Integer, Number};
pub use collectives::packed::{Bf16x8, F16x8, F32x4, HalfChunk, U8x16};
pub use collectives::per_lane::{Lane, PerLane};
pub use collectives::stages::{Pipeline, Stages};
pub use collectives::state::State;
pub use collectives::target::Target;
pub use collectives::tile::{Accumulator, Tile};
pub use collectives::top_k::TopK;
pub use collectives::warp::Warp;
pub use describe::Describe;
pub use dwell_macros::{Describe, Portable, State, debug, error, info, service, trace, warn};
pub use dwell_shared::checksummed;
pub use endpoint::events::{Emits, Events};
pub use endpoint::reply::{Replied, Reply};
pub use flow::arguments::Portable;
pub use flow::callback::{Callback, CallbackError};
pub use flow::child::{Child, Parent, Running};
pub use flow::handle::Flow;
pub use flow::sender::Sender;
pub use flow::share::Part;
pub use flow::shared_buffer::SharedBuffer;
pub use half::{bf16, f16};
pub use primitives::WARP;
pub use service::{Instance, Service};
pub use team::Team;

/// What generated code and the host library use. It can change in any release.
#[doc(hidden)]
pub mod __private {
    pub use bytemuck::Pod;
    pub use dwell_shared::fallible::Fallible;
    pub use dwell_shared::hash::Hash;
    pub use dwell_shared::interface::{
        Contents, FieldLayout, Interface, StateField, TypeArgument, TypeLayout, VariantLayout,
    };
    pub use dwell_shared::journal::LogSite;
    pub use dwell_shared::mailbox::LeaseParams;
    pub use dwell_shared::manifest::{Concurrency, Field, Kind, Manifest, Method};
    pub use dwell_shared::packet::{BATCHED, MAX_INLINE};
    pub use dwell_shared::transport::{Argument, ChunkOutcome, Route, Transport};

    pub use crate::collectives::number::{max, min, sum};
    pub use crate::collectives::state::Store;
    pub use crate::context::EndpointRole;
    #[cfg(target_os = "cuda")]
    pub use crate::context::reports::panic;
    pub use crate::describe::{AsBytes, LayoutOf};
    pub use crate::endpoint::{call::Call, reply::serve_early};
    pub use crate::flow::request::{callback, sender, serve_control, start_flow, stash_slice, stashed_slice};
    pub use crate::flow::sizes::{ChildSizes, FlowSizes, task_words};
    pub use crate::flow::turn::{PollsFlows, Turn};
    pub use crate::flow::{arguments::Arguments, completion::RunsChildren, gather::Gather, share::Share};
    pub use crate::hardware::{GridEntry, exports::*};
    pub use crate::kernel::{grid::run_grid, lease::run, supervisor::Dispatch};
    pub use crate::limits::{check_child, check_event, check_flow, check_method, check_option};
    #[cfg(not(target_os = "cuda"))]
    pub use crate::linked::{EXPORTS_SYMBOL, Export, Exports, LINKED_SERVICES, LINKED_SITES, Linked, Registered};
    pub use crate::log::{Loggable, is_wanted, log, speaks_for};
    pub use crate::primitives::GridParams;
    pub use crate::raw::kernel::{serve_raw, shared_field};
    #[cfg(not(target_os = "cuda"))]
    pub use crate::saved::{ClientProgress, POOL_STEP, PoolMarks, pool_start};
    pub use crate::service::{InstanceNames, Message, bytes_of, bytes_of_slice, field, manifest, put, wrap_result};
    pub use crate::team::run_member;
}
