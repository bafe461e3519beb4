//! The handles through which a program calls a service: clients, requests, tickets, streams and receivers.

pub(crate) mod call;
mod connection;
mod controls;
mod events;
mod handle;
mod link;
pub(crate) mod map;
mod request;
mod stream;
mod ticket;
mod transport;
mod waker;

pub(crate) use self::connection::Connection;
pub use self::events::{Event, Overflow, Receiver};
pub use self::handle::{Client, Handle, attach};
pub use self::request::{Request, TrySubmitError};
pub use self::stream::{AsyncStream, Stream};
pub use self::ticket::Ticket;
