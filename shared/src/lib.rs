//! What a dwell host and its services agree on: the one definition of every packet, flag and ring.
//!
//! Programs use `dwell` and services use `dwell-gpu`. This crate is their common ground, and not a
//! public interface: its items can change in any release.
#![no_std]

#[cfg(feature = "module")]
extern crate alloc;

pub mod callback;
pub mod checksummed;
pub mod control_block;
pub mod events;
pub mod fallible;
pub mod hash;
pub mod interface;
pub mod journal;
pub mod landing;
pub mod mailbox;
pub mod manifest;
#[cfg(feature = "module")]
pub mod module;
pub mod packet;
#[cfg(not(target_os = "cuda"))]
pub mod relaxed;
pub mod ring;
pub mod steps;
pub mod stream;
pub mod tagged;
pub mod task_queue;
pub mod team;
pub mod text;
pub mod transport;

/// Names the mailbox layout, the entry point's parameters and the layout of saved state.
pub const WIRE_VERSION: u32 = 1;
