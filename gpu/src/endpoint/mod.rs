//! The device's end of the rings: taking requests, and sending replies and events.
//!
//! It knows nothing of flows, or of when a lease ends.

pub mod call;
pub mod events;
pub mod poller;
pub mod profile;
pub mod reply;
