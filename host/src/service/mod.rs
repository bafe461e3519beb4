//! A service's life on a device: starting it, keeping it there, upgrading and stopping it, and its statistics and logs.

mod control;
mod description;
mod diagnosis;
mod holds;
mod keeper;
mod lifecycle;
mod log_reader;
mod start;
mod started;
mod stats;
mod timeline;

pub use self::start::start;
pub use self::started::{ServiceOwner, StartedService};
pub use self::stats::{MethodTime, Stats};
