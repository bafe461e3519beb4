//! A language model of the Llama architecture as one resident kernel. `docs/generate.md` builds it up step by step.
#![cfg_attr(target_os = "cuda", no_std)]

mod attention;
#[cfg(not(target_os = "cuda"))]
mod host;
mod sampling;
mod service;
mod shape;
mod tape;

#[cfg(not(target_os = "cuda"))]
pub use host::{Checkpoint, Config, Format, Generation, Model, Settings, Step, shard_names};
pub use service::{Bf16Decoder, Decoder, F16Decoder, Request};
pub use shape::{Plan, Shape};

/// The lanes of each block. With more, each has too few registers.
const LANES: usize = 256;
