//! The loops that a service's kernels run: one lease of the supervisor or of a worker, and a child's grid.
//!
//! These are the places where barriers hand the roles of the block context from lane to lane.

mod chooser;
pub mod grid;
mod handoff;
pub mod lease;
#[cfg(test)]
mod poller_model;
mod polling;
#[cfg(test)]
mod saved_layout;
pub mod supervisor;
mod worker;
