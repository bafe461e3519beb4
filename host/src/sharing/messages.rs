//! What the owner and an attacher say to each other.

use serde::{Deserialize, Serialize};

use crate::endpoint::RingStart;

/// Both sides must have the same. It changes with these messages, and with the layout of what they map.
pub const PROTOCOL: u32 = 1;

/// The owner's first message. In every release it starts with the protocol's number. The segment's file comes with it.
#[derive(Serialize, Deserialize)]
pub struct Greeting {
    pub protocol: u32,
    pub device: String,
    pub is_simulated: bool,
    pub workers: usize,
}

/// What an attacher sends.
#[derive(Serialize, Deserialize)]
pub enum ToOwner {
    /// The service is parked, and has a request.
    Wake,
    /// The memory that has this device address is no longer in use.
    Unpin(u64),
    /// A question, with a number that its answer repeats.
    Ask(u64, Query),
}

#[derive(Serialize, Deserialize)]
pub enum Query {
    /// One more pair of rings.
    Port,
    /// The device address of the file that comes with it.
    Pin,
    /// What is keeping the service from taking requests.
    Hindrance,
}

/// What the owner sends after its greeting.
#[derive(Serialize, Deserialize)]
pub enum ToAttacher {
    Answer(u64, Answer),
    /// No more replies are to be waited for. Once the service has retired, it is certain which requests have run.
    Ended {
        cause: EndCause,
        is_retired: bool,
    },
}

#[derive(Serialize, Deserialize)]
pub enum Answer {
    Port(Option<(usize, RingStart)>),
    Pinned(Result<u64, String>),
    Hindrance(Option<String>),
}

#[derive(Serialize, Deserialize)]
pub enum EndCause {
    Stopped,
    /// The mailbox has the rest of the report. Only the owner knows the names of an upgraded service's children.
    Panicked {
        child: Option<String>,
    },
    DeviceLost {
        code: u32,
        name: String,
    },
    /// Any other error, as its message.
    Failed(String),
}
