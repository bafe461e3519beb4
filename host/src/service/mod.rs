//! A service's life on a device: starting it, keeping it there, upgrading and stopping it, and its snapshots, statistics and logs.

mod control;
mod description;
mod diagnosis;
mod freeze;
mod holds;
mod keeper;
mod lifecycle;
mod log_reader;
mod saved_layout;
mod snapshot;
mod socket_file;
mod start;
mod started;
mod stats;
mod timeline;

pub use self::description::Description;
pub use self::diagnosis::awaited_by;
pub use self::freeze::FrozenService;
pub use self::snapshot::Snapshot;
pub use self::socket_file::SocketFile;
pub use self::start::{ServicePlan, SharedParts};
pub use self::started::{ServiceOwner, StartedService};
pub use self::stats::{MethodTime, Stats};
