//! Sending batches: those that a caller has filled, and those into which single lane requests gather.

use std::time::Duration;

use dwell_shared::packet::{BATCHED, BatchRequest};
use dwell_shared::ring::RING_LINES;

use super::{Channel, Gathering, MOST_BATCHES};
use crate::Result;
use crate::endpoint::batch::Batch;
use crate::endpoint::packed::PackedRequest;
use crate::endpoint::rings::RingLines;
use crate::endpoint::slots::RequestId;

impl Channel {
    /// The fast path of a ticket: adds a request that [can gather](PackedRequest::can_gather) to the batch that is
    /// gathering, if that is for its method and has room, and the device is still busy.
    ///
    /// The service then needs no waking. The packets before the batch are unanswered, and their senders have seen to that.
    #[inline(always)]
    pub fn try_join(&mut self, method: u16, request: &[u8]) -> Option<RequestId> {
        self.pump();
        self.join(method, request)
    }

    #[inline(always)]
    fn join(&mut self, method: u16, request: &[u8]) -> Option<RequestId> {
        let Gathering { batch, slot } = self.gathering.as_mut()?;
        if batch.route.0 != method || batch.is_full() || self.common.is_closed() {
            return None;
        }
        let id = RequestId { slot: *slot, member: batch.len() as u32 };
        batch.extend(1).1[..request.len()].copy_from_slice(request);
        self.slots[id.slot].tickets += 1;
        self.counts().add_accepted(1);
        self.counts().add_queued(1);
        Some(id)
    }

    /// While the device is busy, lane requests gather into a batch at no cost in latency.
    pub(super) fn gather(&mut self, request: &PackedRequest, timeout: Duration) -> Result<Option<RequestId>> {
        if let Some(id) = self.join(request.route.0, &request.bytes) {
            return Ok(Some(id));
        }
        // The batch takes an id now, and must leave enough for `admit` to pass it later.
        if !self.flush() || self.common.is_closed() || !self.slots.has_spare_ids(3 * RING_LINES) {
            return Ok(None);
        }
        let mut batch = Batch::reuse(self.take_spare_batch(), &self.common.device, request.route, timeout)?;
        batch.is_gathered = true;
        self.gathering = Some(Gathering { batch, slot: self.slots.take_free(0) });
        Ok(self.join(request.route.0, &request.bytes))
    }

    /// Sends the requests that have gathered, and returns whether none are left.
    pub(super) fn flush(&mut self) -> bool {
        if self.gathering.is_some()
            && self.admit_batch()
            && let Some(Gathering { batch, slot }) = self.gathering.take()
        {
            self.send_batch(batch, slot);
        }
        self.gathering.is_none()
    }

    /// Takes a batch that was filled elsewhere and sends it, after any gathered requests. The result is as for `submit`.
    pub fn submit_batch(&mut self, batch: &mut Option<Box<Batch>>) -> Option<RequestId> {
        self.pump();
        let batch = batch.take_if(|_| self.flush() && self.admit_batch())?;
        self.counts().add_accepted(batch.len());
        self.counts().add_queued(batch.len());
        let slot = self.slots.take_free(1);
        self.send_batch(batch, slot);
        Some(RequestId { slot, member: 0 })
    }

    fn admit_batch(&self) -> bool {
        self.batches_out < MOST_BATCHES && self.admit(batch_lines(), false)
    }

    fn send_batch(&mut self, batch: Box<Batch>, slot: u32) {
        let sent_at = self.rings.write(BATCHED + batch.route.0, slot, 0, bytemuck::bytes_of(&batch.packet()));
        self.batches_out += 1;
        self.await_reply(slot, batch_lines(), sent_at, false).batch = Some(batch);
    }

    pub fn take_spare_batch(&mut self) -> Option<Box<Batch>> {
        self.slots.spare_batches.pop()
    }

    pub fn add_spare_batch(&mut self, batch: Box<Batch>) {
        self.slots.spare_batches.push(batch);
    }
}

/// What the packet that announces a batch takes, with its empty reply.
fn batch_lines() -> RingLines {
    RingLines::of(size_of::<BatchRequest>(), 0)
}
