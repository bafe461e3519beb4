//! What a channel knows of one request.

use std::task::Waker;
use std::time::Instant;

use dwell_shared::manifest::Method;
use dwell_shared::packet::Span;

use super::batch::Batch;
use crate::buffer::{Loan, Memory};
use crate::{Error, service::Core};

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Stage {
    #[default]
    Free,
    Pending,
    /// Pending, and nobody wants the reply.
    Abandoned,
    Ready,
}

/// Why a request gives no reply.
#[derive(Clone, Copy)]
pub enum Refusal {
    Expired,
    Cancelled,
}

impl Refusal {
    pub fn error(self, core: &Core, method: &Method) -> Error {
        let (service, method) = (core.listing.name.clone(), method.name);
        match self {
            Self::Expired => Error::Expired { service, method },
            Self::Cancelled => Error::Cancelled { service, method },
        }
    }
}

#[derive(Default)]
pub struct Slot {
    pub stage: Stage,
    /// The lines that its packets take in the request ring and in the reply ring.
    pub lines: [usize; 2],
    /// How many lines the channel had sent before it. A request that is still gathering has none.
    pub sent_at: Option<u64>,
    /// When it expires on the service's clock, until it is known whether it has.
    pub expiry: Option<u64>,
    pub refusal: Option<Refusal>,
    pub reply: Vec<u8>,
    pub loans: Vec<Loan>,
    /// The buffers that it gives to the service.
    pub given: Vec<Span>,
    pub is_flow: bool,
    pub returns_buffer: bool,
    pub returned: Option<Memory>,
    pub batch: Option<Box<Batch>>,
    /// Who awaits it, and until when. Dropping a waker can drop a task and its tickets, so that is never
    /// done under the channel's lock.
    pub waker: Option<(Waker, Option<Instant>)>,
    /// Whether it is among the channel's awaited slots.
    pub watched: bool,
}
