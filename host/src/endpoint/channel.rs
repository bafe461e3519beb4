//! One pair of rings and the requests in flight on it. Every request of every kind passes [`Channel::admit`].

use std::sync::Arc;
use std::task::Waker;
use std::time::{Duration, Instant};

use dwell_shared::manifest::{Kind, Method};
use dwell_shared::packet::{BATCHED, BatchRequest, CANCEL, CANCELLED, EXPIRED, EXPIRES, Header, MAX_IDS};
use dwell_shared::ring::RING_LINES;
use dwell_shared::transport::Route;

use super::batch::Batch;
use super::common::{Common, RequestCounts};
use super::packed::{self, CallArguments, HeldBuffers, PackedRequest};
use super::rings::{ClientRings, RingLines};
use super::slots::{AwaitingTask, DIRECT, Decode, Refusal, RequestSlot, SlotStage, SlotTable};
use crate::Result;
use crate::memory::Memory;

/// Batches in flight on a channel. More would only add to other clients' waits.
pub const MOST_BATCHES: usize = 3;

/// What a request needs of its channel.
#[derive(Clone, Copy)]
enum Need {
    /// Room for a packet of its own, and for the reply.
    Packet { lines: RingLines, is_flow: bool },
    /// Only a slot, since it joins a batch.
    Member,
}

/// How far [`Channel::call`] came.
pub enum DirectCall {
    Replied,
    /// The request was sent, and is pending in the [`DIRECT`] slot.
    Unanswered,
    /// The request was not sent, and must go through [`Channel::submit`].
    NotSent,
}

pub struct Channel {
    common: Arc<Common>,
    client: usize,
    rings: ClientRings,
    slots: SlotTable,
    /// Lane requests that wait for the device to finish with earlier ones.
    gathering: Option<Box<Batch>>,
    batches_out: usize,
    /// The unanswered packets that are not flows. A flow can wait for any time, so nothing gathers behind one.
    handlers_out: usize,
    /// The flows whose cancellation waits for room.
    cancelled: Vec<u32>,
}

/// Sending.
impl Channel {
    pub(super) fn new(common: Arc<Common>, client: usize) -> Self {
        let rings = ClientRings::new(common.mailbox.clone(), client);
        Self {
            common,
            client,
            rings,
            slots: SlotTable::default(),
            gathering: None,
            batches_out: 0,
            handlers_out: 0,
            cancelled: Vec::new(),
        }
    }

    /// Makes it ready for a client.
    pub(super) fn open(&mut self) {
        self.slots.open();
    }

    #[inline(always)]
    fn counts(&self) -> &RequestCounts {
        &self.common.counts[self.client]
    }

    /// Decides whether a request can be accepted now. If it is a flow, it then counts against the service's limit.
    #[inline(always)]
    fn admit(&self, need: Need) -> bool {
        // Ids are kept for cancellations, and by members for their batches too.
        !self.common.is_closed()
            && match need {
                Need::Member => self.slots.has_spare_ids(3 * RING_LINES),
                Need::Packet { lines, is_flow } => {
                    // A line is kept for a cancellation, since the flows that fill a ring may never end without one.
                    self.rings.has_room(lines, self.common.flows.allows_any().into())
                        && self.slots.has_spare_ids(2 * RING_LINES)
                        && (!is_flow || self.common.flows.try_enter())
                }
            }
    }

    /// Makes a slot pending for a packet that has been written.
    #[inline]
    fn await_reply(&mut self, id: u32, lines: RingLines, sent_at: u64, is_flow: bool) -> &mut RequestSlot {
        self.rings.reserve(lines);
        self.handlers_out += usize::from(!is_flow);
        let slot = &mut self.slots[id];
        slot.stage = SlotStage::Pending;
        slot.is_flow = is_flow;
        slot.lines = lines;
        slot.sent_at = Some(sent_at);
        slot
    }

    /// The fast path of a blocking call: if nothing else is in flight, sends `request` and polls for the reply up to
    /// `spins()` times. It allocates nothing, and calls neither the driver nor the system.
    #[inline(always)]
    pub fn call(
        &mut self,
        Route(number, method): Route,
        arguments: CallArguments<'_>,
        request: &[u8],
        reply: &mut [u8],
        spins: impl FnOnce() -> u32,
    ) -> DirectCall {
        let lines = RingLines::of(request.len(), reply.len());
        let is_clear = self.rings.is_idle() && self.gathering.is_none() && self.slots[DIRECT].stage == SlotStage::Free;
        if !(is_clear && self.admit(Need::Packet { lines, is_flow: method.is_flow })) {
            return DirectCall::NotSent;
        }
        let id = DIRECT | packed::id_flags(method, arguments);
        let sent_at = self.rings.write(number, id, 0, request);
        self.rings.hasten(sent_at);
        self.counts().add_accepted(1);

        for _ in 0..spins() {
            if let Some(header) = self.rings.try_receive(reply) {
                assert!(header == Header { method: number, bytes: reply.len() as u16, id }, "{UNEXPECTED_REPLY}");
                if method.is_flow {
                    self.common.flows.leave();
                }
                return DirectCall::Replied;
            }
        }
        self.counts().add_queued(1);
        self.await_reply(DIRECT, lines, sent_at, method.is_flow);
        DirectCall::Unanswered
    }

    /// Sends a request, or takes it to send soon, and returns its slot. With `None` there is no room, or the endpoint is
    /// closed. `timeout` is for memory to gather it in.
    pub fn submit(&mut self, request: &mut PackedRequest, timeout: Duration) -> Result<Option<u32>> {
        self.pump();
        let Route(number, method) = request.route;
        if request.expiry.is_some_and(|expiry| self.common.clock.has_passed(expiry)) {
            return Err(Refusal::Expired.error(&self.common.service, method));
        }
        if method.per_lane && self.handlers_out > 0 && request.expiry.is_none() {
            return self.gather(request, timeout);
        }
        let lines = RingLines::of(request.bytes.len(), method.reply_bytes());
        if !(self.flush() && self.admit(Need::Packet { lines, is_flow: method.is_flow })) {
            return Ok(None);
        }
        let HeldBuffers { mut loans, given } = request.buffers.take().map(|buffers| *buffers).unwrap_or_default();
        let given_spans = given.iter().map(Memory::span).collect();
        self.common.kept.add(given);

        let id = self.slots.take_free();
        let flags = request.id_flags | if request.expiry.is_some() { EXPIRES } else { 0 };
        let sent_at = self.rings.write(number, id | flags, request.expiry.unwrap_or_default(), &request.bytes);
        self.counts().add_accepted(1);
        self.counts().add_queued(1);
        let slot = self.await_reply(id, lines, sent_at, method.is_flow);
        slot.expiry = request.expiry;
        slot.given = given_spans;
        slot.returns_buffer = method.reply.kind == Kind::Keep;
        slot.loans.append(&mut loans);
        Ok(Some(id))
    }

    /// While the device is busy, lane requests gather into a batch at no cost in latency.
    fn gather(&mut self, request: &PackedRequest, timeout: Duration) -> Result<Option<u32>> {
        let joins = self.gathering.as_ref().is_some_and(|batch| batch.route.0 == request.route.0 && !batch.is_full());
        if !((joins || self.flush()) && self.admit(Need::Member)) {
            return Ok(None);
        }
        let mut batch = match self.gathering.take() {
            Some(batch) => batch,
            None => Batch::reuse(self.take_spare_batch(), &self.common.device, request.route, timeout)?,
        };
        let id = self.slots.take_free();
        self.slots[id].stage = SlotStage::Pending;
        self.slots[id].sent_at = None;
        self.counts().add_accepted(1);
        self.counts().add_queued(1);
        batch.fill(std::iter::once(()), |(), place| place[..request.bytes.len()].copy_from_slice(&request.bytes));
        batch.members.push(id);
        self.gathering = Some(batch);
        Ok(Some(id))
    }

    /// Sends the requests that have gathered, and returns whether none are left.
    fn flush(&mut self) -> bool {
        let mut batch = self.gathering.take();
        if let Some(id) = self.send_batch(&mut batch) {
            // Its members have the tickets.
            self.slots.release(id);
        }
        self.gathering = batch;
        self.gathering.is_none()
    }

    /// Takes a batch that was filled elsewhere and sends it, after any gathered requests. The result is as for `submit`.
    pub fn submit_batch(&mut self, batch: &mut Option<Box<Batch>>) -> Option<u32> {
        self.pump();
        let len = batch.as_ref().map_or(0, |batch| batch.len());
        let id = self.flush().then(|| self.send_batch(batch))??;
        self.counts().add_accepted(len);
        self.counts().add_queued(len);
        Some(id)
    }

    fn send_batch(&mut self, batch: &mut Option<Box<Batch>>) -> Option<u32> {
        let lines = RingLines::of(size_of::<BatchRequest>(), 0);
        let batch =
            batch.take_if(|_| self.batches_out < MOST_BATCHES && self.admit(Need::Packet { lines, is_flow: false }))?;
        let id = self.slots.take_free();
        let sent_at = self.rings.write(BATCHED + batch.route.0, id, 0, bytemuck::bytes_of(&batch.packet()));
        batch.members.iter().for_each(|&member| self.slots[member].sent_at = Some(sent_at));
        self.batches_out += 1;
        self.await_reply(id, lines, sent_at, false).batch = Some(batch);
        Some(id)
    }

    pub fn take_spare_batch(&mut self) -> Option<Box<Batch>> {
        self.slots.spare_batches.pop()
    }

    pub fn add_spare_batch(&mut self, batch: Box<Batch>) {
        self.slots.spare_batches.push(batch);
    }

    /// Cancels a slot's request, if that is a flow which has not replied.
    pub fn cancel(&mut self, id: u32) {
        if self.slots[id].is_flow && !self.cancelled.contains(&id) {
            self.cancelled.push(id);
            self.send_cancellations();
        }
    }

    /// Cancellations use the line and the ids that `admit` keeps for them.
    fn send_cancellations(&mut self) {
        let lines = RingLines::of(size_of::<u32>(), 0);
        while self.rings.has_room(lines, 0)
            && let Some(flow) = self.cancelled.pop()
        {
            let id = self.slots.take_free();
            let sent_at = self.rings.write(CANCEL, id, 0, &flow.to_le_bytes());
            self.counts().add_queued(1);
            self.await_reply(id, lines, sent_at, false).stage = SlotStage::Abandoned;
        }
    }
}

const UNEXPECTED_REPLY: &str = "a reply came that no request awaits";

/// Receiving.
impl Channel {
    /// Moves the replies that have come into their slots, and sends what was waiting for their room.
    pub fn pump(&mut self) {
        while !self.rings.is_idle()
            && let Some(header) = self.rings.peek()
        {
            let id = header.id % MAX_IDS as u32;
            let reply = &mut self.slots[id].reply;
            reply.resize(header.bytes.into(), 0);
            if self.rings.try_receive(reply).is_none() {
                break;
            }
            self.answered(id, header.method);
            self.send_cancellations();
            if self.handlers_out == 0 {
                self.flush();
            }
        }
    }

    /// Gives up all that a slot's request held. `outcome` is the method in the reply's header.
    fn answered(&mut self, id: u32, outcome: u16) {
        self.counts().remove_queued(self.slots[id].batch.as_ref().map_or(1, |batch| batch.len()));
        let slot = &mut self.slots[id];
        assert!(matches!(slot.stage, SlotStage::Pending | SlotStage::Abandoned), "{UNEXPECTED_REPLY}");
        self.rings.release(slot.lines);
        slot.loans.clear();
        if std::mem::take(&mut slot.is_flow) {
            self.common.flows.leave();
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
        if let Some(batch) = slot.batch.take() {
            self.batches_out -= 1;
            for (index, &member) in batch.members.iter().enumerate() {
                batch.reply(index).clone_into(&mut self.slots[member].reply);
                self.slots.complete(member);
            }
            self.slots[id].batch = Some(batch);
        }
        self.slots.complete(id);
    }

    /// Polls for replies, and returns whether a slot has its own or is sure to get none.
    #[inline]
    pub fn is_decided(&mut self, id: u32) -> bool {
        if self.slots[id].stage != SlotStage::Ready {
            self.pump();
        }
        self.has_outcome(id)
    }

    #[inline]
    fn has_outcome(&mut self, id: u32) -> bool {
        let Common { clock, mailbox, .. } = &*self.common;
        let slot = &mut self.slots[id];
        if slot.expiry.take_if(|expiry| clock.has_passed(*expiry)).is_some() {
            let taken = clock.publish(mailbox, self.client);
            if !slot.sent_at.is_some_and(|sent_at| self.rings.was_taken(sent_at, taken)) {
                slot.refusal = Some(Refusal::Expired);
            }
        }
        slot.stage == SlotStage::Ready || slot.refusal.is_some()
    }

    /// The result of a request that is decided.
    #[inline]
    pub fn outcome<R>(&mut self, id: u32, method: &Method, decode: Decode<R>) -> Result<R> {
        match self.slots[id].refusal {
            Some(refusal) => Err(refusal.error(&self.common.service, method)),
            None => decode(&mut self.slots[id], &self.common.device),
        }
    }

    /// Gives up a slot, at once if its reply has come and otherwise when it does. Returns the waker of the task that was
    /// awaiting it, which must be dropped after the channel's lock.
    #[inline]
    #[must_use]
    pub fn release(&mut self, id: u32) -> Option<Waker> {
        let task = self.slots[id].task.take();
        self.slots.release(id);
        task.map(|task| task.waker)
    }

    /// Gives up the [`DIRECT`] slot, and fills `reply` if that has come.
    ///
    /// If it has not, the caller's borrows are about to end. So their buffers go on loan, if `may_still_run`.
    pub fn end_call(&mut self, method: &Method, arguments: CallArguments<'_>, reply: &mut [u8], may_still_run: bool) {
        let slot = &mut self.slots[DIRECT];
        match slot.stage {
            SlotStage::Ready if slot.refusal.is_none() => reply.copy_from_slice(&slot.reply),
            SlotStage::Pending if may_still_run => slot.loans.extend(packed::loans(method, arguments)),
            _ => {}
        }
        self.slots.release(DIRECT);
    }

    /// Whether the supervisor has taken a slot's request.
    pub fn has_started(&self, id: u32) -> bool {
        let taken = self.common.mailbox.taken(self.client);
        self.slots[id].sent_at.is_some_and(|sent_at| self.rings.was_taken(sent_at, taken))
    }

    /// Whether a slot's request is a flow that has not replied.
    pub fn is_flow(&self, id: u32) -> bool {
        self.slots[id].is_flow
    }

    /// Notes the task that awaits a slot. Returns the slot's deadline, which is the first that it was given, and the waker
    /// that this one replaces, which must be dropped after the channel's lock.
    pub fn set_waker(&mut self, id: u32, waker: Waker, deadline: Option<Instant>) -> (Option<Instant>, Option<Waker>) {
        let slot = &mut self.slots[id];
        let deadline = slot.task.as_ref().map_or(deadline, |task| task.deadline);
        let earlier = slot.task.replace(AwaitingTask { waker, deadline });
        if !std::mem::replace(&mut slot.is_awaited, true) {
            self.slots.awaited.push(id);
        }
        (deadline, earlier.map(|task| task.waker))
    }

    /// Adds to `due` the waker of each task whose request is decided or past its deadline, or of every task if `wakes_all`.
    /// Returns whether other tasks are still waiting.
    pub fn collect_wakers(&mut self, wakes_all: bool, due: &mut Vec<Waker>) -> bool {
        let now = Instant::now();
        self.pump();
        let mut awaited = std::mem::take(&mut self.slots.awaited);
        awaited.retain(|&id| {
            let is_over = self.has_outcome(id) || wakes_all;
            let slot = &mut self.slots[id];
            let Some(task) = &slot.task else {
                slot.is_awaited = false;
                return false;
            };
            slot.is_awaited = !is_over && task.deadline.is_none_or(|deadline| now < deadline);
            if !slot.is_awaited {
                due.push(task.waker.clone());
            }
            slot.is_awaited
        });
        self.slots.awaited = awaited;
        !self.slots.awaited.is_empty()
    }

    /// Takes the last replies and ends every loan. The device must have finished with the service.
    pub(super) fn retire(&mut self) {
        self.gathering = None;
        self.pump();
        self.slots.retire();
    }
}
