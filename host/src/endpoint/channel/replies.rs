//! Taking replies out of the ring, and handing them to their callers.

use dwell_shared::manifest::Method;
use dwell_shared::packet::{CANCELLED, EXPIRED, Header, MAX_IDS};

use super::{Channel, UNEXPECTED_REPLY};
use crate::Result;
use crate::endpoint::common::Common;
use crate::endpoint::packed::{self, CallArguments};
use crate::endpoint::slots::{DIRECT, Decode, Refusal, RequestId, SlotReply, SlotStage};

impl Channel {
    /// Moves the replies that have come into their slots, and sends what was waiting for their room.
    #[inline(always)]
    pub fn pump(&mut self) {
        while !self.rings.is_idle()
            && let Some(header) = self.rings.peek()
            && self.try_take_reply(header)
        {}
    }

    /// Takes the next reply, and returns whether all of it had come.
    fn try_take_reply(&mut self, header: Header) -> bool {
        let id = header.id % MAX_IDS as u32;
        let reply = &mut self.slots[id].reply;
        reply.resize(header.bytes.into(), 0);
        if self.rings.try_receive(reply).is_none() {
            return false;
        }
        self.answered(id, header.method);
        self.send_cancellations();
        if self.handlers_out == 0 {
            self.flush();
        }
        true
    }

    /// Gives up all that a slot's request held. `outcome` is the method in the reply's header.
    fn answered(&mut self, id: u32, outcome: u16) {
        self.counts().remove_queued(self.slots[id].batch.as_ref().map_or(1, |batch| batch.len()));
        let slot = &mut self.slots[id];
        assert!(slot.stage == SlotStage::Pending, "{UNEXPECTED_REPLY}");
        self.rings.release(slot.lines);
        slot.loans.clear();
        if std::mem::take(&mut slot.is_flow) {
            self.common.counters.flows.leave(self.client);
            self.cancelled.retain(|&flow| flow != id);
        } else {
            self.handlers_out -= 1;
        }
        slot.expiry = None;
        slot.refusal = match outcome {
            EXPIRED => Some(Refusal::Expired),
            CANCELLED => Some(Refusal::Cancelled),
            _ => None,
        };
        if outcome == EXPIRED {
            slot.given.drain(..).for_each(|span| drop(self.common.kept.reclaim(span)));
        }
        if std::mem::take(&mut slot.returns_buffer) && slot.refusal.is_none() {
            slot.returned = self.common.kept.reclaim(bytemuck::pod_read_unaligned(&slot.reply));
        }
        self.batches_out -= usize::from(slot.batch.is_some());
        // A ticket can be kept for any time, and should not keep pinned memory.
        if let Some(batch) = slot.batch.take_if(|batch| batch.is_gathered) {
            batch.replies().clone_into(&mut slot.reply);
            self.add_spare_batch(batch);
        }
        self.slots.complete(id);
    }

    /// Whether a request has its reply already.
    #[inline(always)]
    pub fn has_reply(&self, id: RequestId) -> bool {
        self.slots[id.slot].stage == SlotStage::Ready
    }

    /// Polls for replies, and returns whether a request has its own or is sure to get none.
    #[inline]
    pub fn is_decided(&mut self, id: RequestId) -> bool {
        self.has_reply(id) || {
            self.pump();
            self.has_outcome(id)
        }
    }

    pub(super) fn has_outcome(&mut self, id: RequestId) -> bool {
        let Common { counters, mailbox, .. } = &*self.common;
        let slot = &mut self.slots[id.slot];
        if slot.expiry.take_if(|expiry| counters.clock.has_passed(*expiry)).is_some() {
            let taken = counters.clock.publish(mailbox, self.client);
            if !slot.sent_at.is_some_and(|sent_at| self.rings.was_taken(sent_at, taken)) {
                slot.refusal = Some(Refusal::Expired);
            }
        }
        slot.stage == SlotStage::Ready || slot.refusal.is_some()
    }

    /// The result of a request that is decided.
    #[inline(always)]
    pub fn outcome<R>(&mut self, id: RequestId, method: &Method, decode: Decode<R>) -> Result<R> {
        let slot = &mut self.slots[id.slot];
        match slot.refusal {
            Some(refusal) => Err(refusal.error(&self.common.service, method)),
            None => decode(SlotReply { slot, member: id.member as usize, method, device: &self.common.device }),
        }
    }

    /// Gives up [`DIRECT`], and fills `reply` if that has come.
    ///
    /// If it has not, the caller's borrows are about to end. So their buffers go on loan, if `may_still_run`.
    pub fn end_call(&mut self, method: &Method, arguments: CallArguments<'_>, reply: &mut [u8], may_still_run: bool) {
        let slot = &mut self.slots[DIRECT.slot];
        match slot.stage {
            SlotStage::Ready if slot.refusal.is_none() => reply.copy_from_slice(&slot.reply),
            SlotStage::Pending if may_still_run => slot.loans.extend(packed::loans(method, arguments)),
            _ => {}
        }
        self.slots.release(DIRECT.slot);
    }
}
