//! The cases of the conformance suite: safe Rust that a GPU's lanes and the host both run.
//!
//! A *case* is a function from an [`Input`] to a [`Record`]. A *shard* is a service that holds some of the cases.
//! There are many, since the driver compiles each service by itself, in time that grows faster than its size.
//! `docs/conformance.md` describes the suite.

#![no_std]
#![forbid(unsafe_code)]
// Which helpers are needed depends on the groups that are built.
#![cfg_attr(not(feature = "default"), allow(unused))]

#[macro_use]
mod shard;

#[cfg(feature = "core")]
mod core_library;
mod crates;
mod data;
#[cfg(not(target_os = "cuda"))]
pub mod host;
mod input;
#[cfg(feature = "operations")]
mod operations;
#[cfg(feature = "programs")]
mod programs;
mod record;
#[cfg(feature = "transport")]
mod transport;

pub use input::{Input, Kind};
pub use record::Record;
