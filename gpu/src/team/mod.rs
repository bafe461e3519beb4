//! Teams: workers that run one child at the same time, and synchronise among themselves.
//!
//! This is the members' side. `flow/teams.rs` has the supervisor's, and `dwell_shared::team` the memory between them.

mod exchange;
mod gather;
mod handle;
mod reduce;
mod signals;

pub use self::handle::{Team, run_member};
