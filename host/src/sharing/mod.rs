//! One service for several processes. Its *owner* has the device, and each *attacher* calls the service through rings of its own.
//!
//! The mailbox and the counters lie in memory that all of them map, so an attacher's calls take the path that the owner's do. A
//! Unix socket carries what is rare: ports, memory to pin, wake-ups and the end. Its closing tells each side that the other has
//! died.

mod attachment;
mod backend;
mod line;
mod listener;
mod messages;
mod segment;
mod server;
mod session;
mod socket;

pub use self::attachment::Attachment;
pub use self::server::start;
