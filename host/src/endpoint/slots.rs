//! What a channel knows of each request in flight.
//!
//! A request's id is the number of its slot. A slot is not reused until the reply has come and its ticket has gone, so no
//! reply can reach another caller.
//!
//! ```text
//!            1              2            3
//!    Free ───────▶ Pending ─────▶ Ready ────▶ Free
//!                     │ 4                      ▲
//!                     ▼              5         │
//!                 Abandoned ───────────────────┘
//! ```
//!
//! 1. The request is sent, or joins a batch that is gathering. The slot holds its loans.
//! 2. The reply comes, and the loans end.
//! 3. The ticket takes the reply, or is dropped.
//! 4. The ticket is dropped or times out first. A cancellation, and a gathered batch, have no ticket and go here at once.
//! 5. The reply comes, the loans end, and the reply is discarded.

use std::ops::{Index, IndexMut};
use std::task::Waker;
use std::time::Instant;

use dwell_shared::manifest::Method;
use dwell_shared::packet::{MAX_IDS, MAX_INLINE, Span};

use super::batch::Batch;
use super::rings::RingLines;
use crate::backend::MemorySpace;
use crate::driver::{DRIVER_TIMEOUT, DeviceRef};
use crate::memory::{Loan, Memory};
use crate::{Error, Result};

/// The slot of a blocking call, which needs none unless it outlasts its spinning.
pub const DIRECT: u32 = 0;

/// Takes the result out of a slot whose reply has come.
pub type Decode<R> = fn(&mut RequestSlot, &DeviceRef) -> Result<R>;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum SlotStage {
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
    pub fn error(self, service: &str, method: &Method) -> Error {
        match self {
            Self::Expired => Error::Expired { service: service.into(), method: method.name },
            Self::Cancelled => Error::Cancelled { service: service.into(), method: method.name },
        }
    }
}

/// A task that awaits a reply.
pub struct AwaitingTask {
    /// Dropping it can drop the task and its tickets, so that is never done under the channel's lock.
    pub waker: Waker,
    pub deadline: Option<Instant>,
}

#[derive(Default)]
pub struct RequestSlot {
    pub(super) stage: SlotStage,
    /// What its packets have reserved in the rings.
    pub(super) lines: RingLines,
    /// How many lines the channel had sent before it. A request that is still gathering has none.
    pub(super) sent_at: Option<u64>,
    /// When it expires on the service's clock, until it is known whether it has.
    pub(super) expiry: Option<u64>,
    pub(super) refusal: Option<Refusal>,
    pub(super) reply: Vec<u8>,
    pub(super) loans: Vec<Loan>,
    /// The buffers that it gives to the service.
    pub(super) given: Vec<Span>,
    pub(super) is_flow: bool,
    pub(super) returns_buffer: bool,
    pub(super) returned: Option<Memory>,
    pub(super) batch: Option<Box<Batch>>,
    pub(super) task: Option<AwaitingTask>,
    /// Whether it is in [`SlotTable::awaited`].
    pub(super) is_awaited: bool,
}

impl RequestSlot {
    #[inline]
    pub fn reply(&self) -> &[u8] {
        &self.reply
    }

    /// The buffer that the handler has given back. If it returned an empty `Kept`, this is an empty buffer.
    pub fn take_buffer(&mut self, device: &DeviceRef) -> Result<Memory> {
        self.returned.take().map_or_else(|| Memory::zeroed(device, MemorySpace::Pinned, 0, 1, DRIVER_TIMEOUT), Ok)
    }

    /// The batch that was sent in this slot, with its replies.
    pub fn take_batch(&mut self) -> Box<Batch> {
        self.batch.take().expect("a batch stays in its slot")
    }
}

/// One channel's slots, by id.
#[derive(Default)]
pub struct SlotTable {
    slots: Vec<RequestSlot>,
    free: Vec<u32>,
    /// The slots that a task may be awaiting.
    pub awaited: Vec<u32>,
    /// The batches of slots that have been freed, for reuse.
    #[allow(clippy::vec_box, reason = "batches move between here and slots, which are kept small")]
    pub spare_batches: Vec<Box<Batch>>,
}

impl SlotTable {
    /// Makes the [`DIRECT`] slot, with room for any reply so that a blocking call never allocates.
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

    /// The id of a free slot, which the caller must make pending.
    #[inline]
    pub fn take_free(&mut self) -> u32 {
        self.free.pop().unwrap_or_else(|| {
            self.slots.push(RequestSlot::default());
            self.slots.len() as u32 - 1
        })
    }

    /// Notes that a slot's reply has come: transition 2 or 5.
    #[inline]
    pub fn complete(&mut self, id: u32) {
        if std::mem::replace(&mut self[id].stage, SlotStage::Ready) == SlotStage::Abandoned {
            self.release(id);
        }
    }

    /// Notes that nobody wants a slot's reply any more: transition 3 or 4.
    #[inline]
    pub fn release(&mut self, id: u32) {
        let slot = &mut self.slots[id as usize];
        if slot.stage == SlotStage::Pending {
            slot.stage = SlotStage::Abandoned;
            return;
        }
        slot.stage = SlotStage::Free;
        slot.returned = None;
        slot.refusal = None;
        slot.given.clear();
        self.spare_batches.extend(slot.batch.take());
        if id != DIRECT {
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
