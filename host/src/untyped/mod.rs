//! Clients that know their service only by its manifest, and so deal in bytes. The C interface is built on them.
#![allow(clippy::missing_errors_doc, clippy::missing_panics_doc, reason = "they fail as their typed twins do")]

mod client;
mod map;
mod receiver;
mod ticket;

pub use self::client::Untyped;
pub use self::receiver::UntypedReceiver;
pub use self::ticket::{Patience, UntypedCallback, UntypedReply, UntypedStream, UntypedTicket};
