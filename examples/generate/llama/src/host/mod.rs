//! The host's side: reading a checkpoint, laying it out for the workers, and asking for tokens.

mod checkpoint;
mod config;
mod model;
mod plan;
mod tapes;

pub use checkpoint::{Checkpoint, Format, shard_names};
pub use config::Config;
pub use model::{Generation, Model, Settings, Step};
