//! One pair of rings and the requests in flight on it. Every packet of every kind passes [`Channel::admit`].
//!
//! This file sends single packets. The others gather lane requests into batches, take replies, and wake the tasks that await those.

mod batches;
mod replies;
mod tasks;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::task::Waker;
use std::time::{Duration, Instant};

use dwell_shared::manifest::Kind;
use dwell_shared::packet::{CANCEL, EXPIRES, Header};
use dwell_shared::ring::RING_LINES;
use dwell_shared::transport::Route;

use super::batch::Batch;
use super::common::Common;
use super::counters::RequestCounts;
use super::packed::{self, CallArguments, HeldBuffers, PackedRequest};
use super::rings::{ClientRings, RingLines, RingStart};
use super::slots::{DIRECT, Refusal, RequestId, RequestSlot, SlotStage, SlotTable};
use super::stream::StreamRing;
use crate::Result;

/// Batches in flight on a channel. More would only add to other clients' waits.
pub const MOST_BATCHES: usize = 3;

const UNEXPECTED_REPLY: &str = "a reply came that no request awaits";

/// How far [`Channel::call`] came.
pub enum DirectCall {
    Replied,
    /// The request was sent, and is pending as [`DIRECT`].
    Unanswered,
    /// The request was not sent, and must go through [`Channel::submit`].
    NotSent,
}

/// Lane requests that wait for the device to finish with earlier ones.
struct Gathering {
    batch: Box<Batch>,
    slot: u32,
}

/// A task that awaits a reply.
struct AwaitingTask {
    /// Dropping it can drop the task and its tickets, so that is never done under the channel's lock.
    waker: Waker,
    deadline: Option<Instant>,
    /// The stream whose next item wakes it too.
    stream: Option<Arc<StreamRing>>,
    is_woken: bool,
}

pub struct Channel {
    common: Arc<Common>,
    client: usize,
    rings: ClientRings,
    slots: SlotTable,
    gathering: Option<Gathering>,
    batches_out: usize,
    /// The unanswered packets that are not flows. A flow can wait for any time, so nothing gathers behind one.
    handlers_out: usize,
    /// The flows whose cancellation waits for room.
    cancelled: Vec<u32>,
    tasks: BTreeMap<RequestId, AwaitingTask>,
}

impl Channel {
    pub(super) fn new(common: Arc<Common>, client: usize, start: RingStart) -> Self {
        let rings = ClientRings::new(common.mailbox.clone(), client, start);
        Self {
            common,
            client,
            rings,
            slots: SlotTable::default(),
            gathering: None,
            batches_out: 0,
            handlers_out: 0,
            cancelled: Vec::new(),
            tasks: BTreeMap::new(),
        }
    }

    /// Makes it ready for a client.
    pub(super) fn open(&mut self) {
        self.slots.open();
    }

    #[inline(always)]
    fn counts(&self) -> &RequestCounts {
        &self.common.counters.requests[self.client]
    }

    /// Decides whether a packet can be sent now. If it is a flow, it then counts against the service's limit.
    #[inline(always)]
    fn admit(&self, lines: RingLines, is_flow: bool) -> bool {
        // A line and some ids are kept for cancellations, since the flows that fill a ring may never end without one.
        !self.common.is_closed()
            && self.rings.has_room(lines, self.common.has_flows.into())
            && self.slots.has_spare_ids(2 * RING_LINES)
            && (!is_flow || self.common.counters.flows.try_enter(self.client))
    }

    /// Notes that a pending slot's packet has been written.
    #[inline]
    fn await_reply(&mut self, id: u32, lines: RingLines, sent_at: u64, is_flow: bool) -> &mut RequestSlot {
        self.rings.reserve(lines);
        self.handlers_out += usize::from(!is_flow);
        let slot = &mut self.slots[id];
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
        let is_clear =
            self.rings.is_idle() && self.gathering.is_none() && self.slots[DIRECT.slot].stage == SlotStage::Free;
        if !(is_clear && self.admit(lines, method.is_flow)) {
            return DirectCall::NotSent;
        }
        let id = DIRECT.slot | packed::id_flags(method, arguments);
        let sent_at = self.rings.write(number, id, 0, request);
        self.rings.hasten(sent_at);
        self.counts().add_accepted(1);

        for _ in 0..spins() {
            if let Some(header) = self.rings.try_receive(reply) {
                assert!(header == Header { method: number, bytes: reply.len() as u16, id }, "{UNEXPECTED_REPLY}");
                if method.is_flow {
                    self.common.counters.flows.leave(self.client);
                }
                return DirectCall::Replied;
            }
        }
        self.counts().add_queued(1);
        self.slots.begin(DIRECT.slot, 1);
        self.await_reply(DIRECT.slot, lines, sent_at, method.is_flow);
        DirectCall::Unanswered
    }

    /// Sends a request, or takes it to send soon. With `None` there is no room, or the endpoint is closed. `timeout` is for
    /// memory to gather it in.
    pub fn submit(&mut self, request: &mut PackedRequest, timeout: Duration) -> Result<Option<RequestId>> {
        self.pump();
        let Route(number, method) = request.route;
        if request.expiry.is_some_and(|expiry| self.common.counters.clock.has_passed(expiry)) {
            return Err(Refusal::Expired.error(&self.common.service, method));
        }
        if request.can_gather() && self.handlers_out > 0 {
            return self.gather(request, timeout);
        }
        let lines = RingLines::of(request.bytes.len(), method.reply_bytes());
        if !(self.flush() && self.admit(lines, method.is_flow)) {
            return Ok(None);
        }
        let HeldBuffers { mut loans, given } = request.buffers.take().map(|buffers| *buffers).unwrap_or_default();
        let given_spans = given.iter().map(|buffer| buffer.memory.span()).collect();
        self.common.kept.add(given);

        let id = self.slots.take_free(1);
        let flags = request.id_flags | if request.expiry.is_some() { EXPIRES } else { 0 };
        let sent_at = self.rings.write(number, id | flags, request.expiry.unwrap_or_default(), &request.bytes);
        self.counts().add_accepted(1);
        self.counts().add_queued(1);
        let slot = self.await_reply(id, lines, sent_at, method.is_flow);
        slot.expiry = request.expiry;
        slot.given = given_spans;
        slot.returns_buffer = method.reply.kind == Kind::Keep;
        slot.loans.append(&mut loans);
        Ok(Some(RequestId { slot: id, member: 0 }))
    }

    /// Cancels a request, if it is a flow which has not replied.
    pub fn cancel(&mut self, id: RequestId) {
        if self.is_flow(id) && !self.cancelled.contains(&id.slot) {
            self.cancelled.push(id.slot);
            self.send_cancellations();
        }
    }

    /// Cancellations use the line and the ids that `admit` keeps for them.
    fn send_cancellations(&mut self) {
        let lines = RingLines::of(size_of::<u32>(), 0);
        while self.rings.has_room(lines, 0)
            && let Some(flow) = self.cancelled.pop()
        {
            let id = self.slots.take_free(0);
            let sent_at = self.rings.write(CANCEL, id, 0, &flow.to_le_bytes());
            self.counts().add_queued(1);
            self.await_reply(id, lines, sent_at, false);
        }
    }

    /// Whether the supervisor has taken a request.
    pub fn has_started(&self, id: RequestId) -> bool {
        let taken = self.common.mailbox.taken(self.client);
        self.slots[id.slot].sent_at.is_some_and(|sent_at| self.rings.was_taken(sent_at, taken))
    }

    /// Whether a request is a flow that has not replied.
    pub fn is_flow(&self, id: RequestId) -> bool {
        self.slots[id.slot].is_flow
    }

    /// Where a later user of its rings starts, unless a request is still in flight.
    pub(super) fn next_start(&self) -> Option<RingStart> {
        (self.rings.is_idle() && self.gathering.is_none()).then(|| self.rings.next_start())
    }

    /// Whether it has requests in flight other than flows.
    pub(super) fn has_handlers_out(&self) -> bool {
        self.handlers_out > 0 || self.gathering.is_some()
    }

    /// Takes the last replies and ends every loan. The device must have finished with the service.
    pub(super) fn retire(&mut self) {
        self.gathering = None;
        self.pump();
        self.slots.retire();
    }
}
