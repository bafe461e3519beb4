//! The device's end of the rings: taking requests, and sending replies and events.
//!
//! It knows nothing of flows, or of when a lease ends.

mod batch;
pub mod call;
pub mod direct;
pub mod events;
mod intake;
pub mod overlapped;
pub mod profile;
pub mod reply;
mod seating;
