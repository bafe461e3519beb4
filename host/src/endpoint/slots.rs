//! What a channel knows of each packet in flight.
//!
//! A packet's id is the number of its slot. A slot is not reused until the reply has come and its tickets have gone, so no
//! reply can reach another caller. Lane requests that have gathered into a batch share one slot, and each has a ticket.
//!
//! ```text
//!            1              2            3
//!    Free ───────▶ Pending ─────▶ Ready ────▶ Free
//! ```
//!
//! 1. The request is sent, or starts a batch that gathers others. The slot holds its loans.
//! 2. The reply comes, and the loans end.
//! 3. The last ticket takes its reply, or is dropped. If that happened earlier, or there never was one, as for a
//!    cancellation, this follows at once and the reply is discarded.

use std::ops::{Index, IndexMut};

use dwell_shared::manifest::Method;
use dwell_shared::packet::{MAX_IDS, MAX_INLINE, Span};

use super::batch::Batch;
use super::rings::RingLines;
use crate::backend::MemorySpace;
use crate::driver::{DRIVER_TIMEOUT, DeviceRef};
use crate::memory::{Loan, Memory};
use crate::{Error, Result};

/// Names a request on its channel.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct RequestId {
    pub slot: u32,
    /// Its place in the batch that it has gathered into, or 0.
    pub member: u32,
}

/// The request of a blocking call, which needs no slot unless it outlasts its spinning.
pub const DIRECT: RequestId = RequestId { slot: 0, member: 0 };

/// Takes the result out of a reply.
pub type Decode<R> = fn(SlotReply<'_>) -> Result<R>;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum SlotStage {
    #[default]
    Free,
    Pending,
    Ready,
}

/// Why a request gives no reply.
#[derive(Clone, Copy)]
pub enum Refusal {
    Expired,
    Cancelled,
}

impl Refusal {
    #[cold]
    pub fn error(self, service: &str, method: &Method) -> Error {
        match self {
            Self::Expired => Error::Expired { service: service.into(), method: method.name },
            Self::Cancelled => Error::Cancelled { service: service.into(), method: method.name },
        }
    }
}

#[derive(Default)]
pub struct RequestSlot {
    pub(super) stage: SlotStage,
    /// How many callers still want its reply.
    pub(super) tickets: u32,
    /// What its packets have reserved in the rings.
    pub(super) lines: RingLines,
    /// How many lines the channel had sent before it. A batch that is still gathering has none.
    pub(super) sent_at: Option<u64>,
    /// When it expires on the service's clock, until it is known whether it has.
    pub(super) expiry: Option<u64>,
    pub(super) refusal: Option<Refusal>,
    /// The reply, or those of all the members side by side.
    pub(super) reply: Vec<u8>,
    pub(super) loans: Vec<Loan>,
    /// The buffers that it gives to the service.
    pub(super) given: Vec<Span>,
    pub(super) is_flow: bool,
    pub(super) returns_buffer: bool,
    pub(super) returned: Option<Memory>,
    pub(super) batch: Option<Box<Batch>>,
}

/// One request's reply, which has come.
pub struct SlotReply<'a> {
    pub(super) slot: &'a mut RequestSlot,
    pub(super) member: usize,
    pub(super) method: &'a Method,
    pub(super) device: &'a DeviceRef,
}

impl SlotReply<'_> {
    /// The reply of a method that returns a `T`.
    #[inline]
    pub fn value<T: bytemuck::Pod>(&self) -> T {
        bytemuck::pod_read_unaligned(self.part(size_of::<T>()))
    }

    #[inline]
    pub fn bytes(&self) -> &[u8] {
        self.part(self.method.reply_bytes())
    }

    #[inline]
    fn part(&self, size: usize) -> &[u8] {
        &self.slot.reply[self.member * size..][..size]
    }

    /// The buffer that the handler has given back. If it returned an empty `Kept`, this is an empty buffer.
    pub fn take_buffer(self) -> Result<Memory> {
        let empty = || Memory::zeroed(self.device, MemorySpace::Pinned, 0, 1, DRIVER_TIMEOUT);
        self.slot.returned.take().map_or_else(empty, Ok)
    }

    /// The batch that was sent whole, with its replies.
    pub fn take_batch(self) -> Box<Batch> {
        self.slot.batch.take().expect("a batch stays in its slot")
    }
}

/// One channel's slots, by id.
#[derive(Default)]
pub struct SlotTable {
    slots: Vec<RequestSlot>,
    free: Vec<u32>,
    /// The batches that have been answered, for reuse.
    #[allow(clippy::vec_box, reason = "batches move between here and slots, which are kept small")]
    pub spare_batches: Vec<Box<Batch>>,
}

impl SlotTable {
    /// Makes the slot of [`DIRECT`], with room for any reply so that a blocking call never allocates.
    pub fn open(&mut self) {
        if self.slots.is_empty() {
            self.slots.push(RequestSlot { reply: Vec::with_capacity(MAX_INLINE), ..RequestSlot::default() });
        }
    }

    /// Whether more than `count` ids are unused.
    #[inline(always)]
    pub fn has_spare_ids(&self, count: usize) -> bool {
        self.slots.len() - self.free.len() + count < MAX_IDS
    }

    /// Makes a free slot pending, with so many tickets: transition 1.
    #[inline]
    pub fn take_free(&mut self, tickets: u32) -> u32 {
        let id = self.free.pop().unwrap_or_else(|| {
            self.slots.push(RequestSlot::default());
            self.slots.len() as u32 - 1
        });
        self.begin(id, tickets);
        id
    }

    /// As `take_free`, for this very slot.
    #[inline]
    pub fn begin(&mut self, id: u32, tickets: u32) {
        let slot = &mut self[id];
        slot.stage = SlotStage::Pending;
        slot.tickets = tickets;
        slot.sent_at = None;
    }

    /// Notes that a slot's reply has come: transition 2.
    #[inline]
    pub fn complete(&mut self, id: u32) {
        self[id].stage = SlotStage::Ready;
        if self[id].tickets == 0 {
            self.set_free(id);
        }
    }

    /// Notes that one caller no longer wants a slot's reply.
    #[inline]
    pub fn release(&mut self, id: u32) {
        let slot = &mut self[id];
        slot.tickets -= 1;
        if slot.tickets == 0 && slot.stage == SlotStage::Ready {
            self.set_free(id);
        }
    }

    /// Transition 3.
    fn set_free(&mut self, id: u32) {
        let slot = &mut self.slots[id as usize];
        slot.stage = SlotStage::Free;
        slot.returned = None;
        slot.refusal = None;
        slot.given.clear();
        // Otherwise every slot would come to have room for the longest batch.
        if slot.reply.capacity() > 2 * MAX_INLINE {
            slot.reply = Vec::new();
        }
        self.spare_batches.extend(slot.batch.take());
        if id != DIRECT.slot {
            self.free.push(id);
        }
    }

    /// Ends every loan, and gives the spare batches' memory back.
    pub fn retire(&mut self) {
        self.slots.iter_mut().for_each(|slot| slot.loans.clear());
        self.spare_batches.clear();
    }
}

impl Index<u32> for SlotTable {
    type Output = RequestSlot;

    #[inline(always)]
    fn index(&self, id: u32) -> &RequestSlot {
        &self.slots[id as usize]
    }
}

impl IndexMut<u32> for SlotTable {
    #[inline(always)]
    fn index_mut(&mut self, id: u32) -> &mut RequestSlot {
        &mut self.slots[id as usize]
    }
}
