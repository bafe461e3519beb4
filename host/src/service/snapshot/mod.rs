//! Snapshots: a service's own state, with nothing of the runtime's and no addresses.

mod file;
mod state;
mod suiting;

pub use self::file::Snapshot;
