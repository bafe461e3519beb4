//! One pair of rings, and the requests in flight on it.
//!
//! A request is sent only when both rings have room for it, counting every packet that is still
//! unanswered. So the device never waits for the host. A request's id is the number of its slot, which
//! is not reused until the reply has come and its ticket has gone, so no reply can reach another caller.

use std::sync::atomic::Ordering::{Relaxed, Release};
use std::time::{Duration, Instant};

use dwell_shared::mailbox::Taken;
use dwell_shared::manifest::Kind;
use dwell_shared::packet::{self, BATCHED, CANCEL, CANCELLED, EXPIRED, EXPIRES, Header, MAX_IDS, MAX_INLINE};
use dwell_shared::ring::{RING_LINES, Receiver, Sender};
use dwell_shared::transport::Route;

use super::batch::Batch;
use super::request::{Buffers, Packed};
use super::slot::{Refusal, Slot, Stage};
use crate::Result;
use crate::buffer::Memory;
use crate::service::Core;

/// The slot of a blocking call, which needs none unless it leaves the fast path.
pub const DIRECT: u32 = 0;
/// Batches in flight on a channel. More would only add to other clients' waits.
pub const MOST_BATCHES: usize = 3;

#[derive(Default)]
pub struct Channel {
    client: usize,
    pub requests: Sender,
    pub replies: Receiver,
    /// The lines of unanswered packets in each ring.
    lines: [usize; 2],
    /// The lines that it has ever sent.
    sent: u64,
    pub slots: Vec<Slot>,
    free: Vec<u32>,
    /// Lane requests that wait for the device to finish with earlier ones.
    gathering: Option<Box<Batch>>,
    batches_out: usize,
    /// The flows whose cancellation waits for room.
    cancelled: Vec<u32>,
    #[allow(clippy::vec_box, reason = "batches move between here and slots, which are kept small")]
    pub spare_batches: Vec<Box<Batch>>,
    /// The slots that may have a waker.
    pub awaited: Vec<u32>,
}

impl Channel {
    /// Makes ready for its first client.
    pub fn open(&mut self, client: usize) {
        if self.slots.is_empty() {
            self.client = client;
            self.slots.push(Slot { reply: Vec::with_capacity(MAX_INLINE), ..Slot::default() });
        }
    }

    /// Whether the next reply will be to the next request.
    #[inline(always)]
    pub fn is_clear(&self) -> bool {
        self.lines[0] == 0 && self.gathering.is_none() && self.slots[DIRECT as usize].stage == Stage::Free
    }

    /// Writes a packet and rings the bell. The rings must have room.
    #[inline(always)]
    pub fn write(&mut self, core: &Core, number: u16, id: u32, expiry: u64, payload: &[u8]) {
        let (ring, _, bell) = core.mailbox.client(self.client);
        bell.store(self.requests.send(ring, number, id, expiry, payload), Release);
        self.sent += packet::lines(payload.len()) as u64;
    }

    /// Counts requests that have been accepted, and the change in those that are in flight.
    #[inline(always)]
    pub fn count(&mut self, core: &Core, accepted: usize, queued: isize) {
        let port = &core.ports[self.client];
        port.sent.store(port.sent.load(Relaxed) + accepted as u64, Relaxed);
        port.queued.store(port.queued.load(Relaxed).wrapping_add_signed(queued as i64), Relaxed);
    }

    /// Notes that the last packet was this slot's.
    pub fn expect(&mut self, id: u32, request_bytes: usize, reply_bytes: usize) -> &mut Slot {
        let lines = [request_bytes, reply_bytes].map(packet::lines);
        self.lines = [0, 1].map(|ring| self.lines[ring] + lines[ring]);
        let slot = &mut self.slots[id as usize];
        (slot.stage, slot.lines, slot.sent_at) = (Stage::Pending, lines, Some(self.sent - lines[0] as u64));
        slot
    }

    /// A line is kept for a cancellation, since the flows that fill a ring may never end without one.
    fn has_room(&self, core: &Core, request_bytes: usize, reply_bytes: usize) -> bool {
        let lines = RING_LINES - usize::from(core.listing.team.flows > 0);
        let fits = |ring: usize, bytes| self.lines[ring] + packet::lines(bytes) <= lines;
        fits(0, request_bytes) && fits(1, reply_bytes) && self.slots.len() - self.free.len() + 2 * RING_LINES < MAX_IDS
    }

    fn new_slot(&mut self) -> u32 {
        self.free.pop().unwrap_or_else(|| {
            self.slots.push(Slot::default());
            self.slots.len() as u32 - 1
        })
    }

    /// Sends a request, or takes it to send soon, and gives its slot. With `None` there is no room. `timeout` is
    /// for memory to gather it in.
    pub fn submit(&mut self, core: &Core, request: &mut Packed, timeout: Duration) -> Result<Option<u32>> {
        core.check()?;
        self.pump(core);
        let Route(number, method) = request.route;
        let expiry = (request.flags & EXPIRES != 0).then_some(request.expiry);
        if expiry.is_some_and(|expiry| core.clock_at(Instant::now()) >= expiry) {
            return Err(Refusal::Expired.error(core, method));
        }
        if method.per_lane && self.lines[0] > 0 && expiry.is_none() {
            return self.gather(core, request, timeout);
        }
        if !self.flush(core) || !self.has_room(core, request.bytes.len(), method.reply_bytes()) {
            return Ok(None);
        }
        if method.is_flow && !core.try_enter_flow() {
            return Ok(None);
        }
        let Buffers { mut loans, mut kept } = request.buffers.take().map_or_else(Buffers::default, |buffers| *buffers);
        let (id, given) = (self.new_slot(), kept.iter().map(Memory::span).collect());
        if !kept.is_empty() {
            core.kept.lock().append(&mut kept);
        }
        self.write(core, number, id | request.flags, request.expiry, &request.bytes);
        self.count(core, 1, 1);
        let slot = self.expect(id, request.bytes.len(), method.reply_bytes());
        (slot.is_flow, slot.expiry, slot.given) = (method.is_flow, expiry, given);
        slot.returns_buffer = method.reply.kind == Kind::Keep;
        slot.loans.append(&mut loans);
        Ok(Some(id))
    }

    /// While the device is busy, lane requests gather into a batch at no cost in latency.
    fn gather(&mut self, core: &Core, request: &Packed, timeout: Duration) -> Result<Option<u32>> {
        let joins = self.gathering.as_ref().is_some_and(|batch| batch.route.0 == request.route.0 && !batch.is_full());
        if !(joins || self.flush(core)) || self.slots.len() - self.free.len() + 3 * RING_LINES >= MAX_IDS {
            return Ok(None);
        }
        let mut batch = match self.gathering.take() {
            Some(batch) => batch,
            None => Batch::reuse(self.spare_batches.pop(), &core.device, request.route, timeout)?,
        };
        let id = self.new_slot();
        (self.slots[id as usize].stage, self.slots[id as usize].sent_at) = (Stage::Pending, None);
        self.count(core, 1, 1);
        batch.fill(std::iter::once(()), |(), place| place[..request.bytes.len()].copy_from_slice(&request.bytes));
        batch.members.push(id);
        self.gathering = Some(batch);
        Ok(Some(id))
    }

    /// Sends the requests that have gathered, and says whether none are left.
    fn flush(&mut self, core: &Core) -> bool {
        let mut batch = self.gathering.take();
        if let Some(id) = self.send_batch(core, &mut batch) {
            // Its members have the tickets.
            self.slots[id as usize].stage = Stage::Abandoned;
        }
        self.gathering = batch;
        self.gathering.is_none()
    }

    /// Sends a batch that was filled elsewhere, after any gathered requests. As `submit`.
    pub fn submit_batch(&mut self, core: &Core, batch: &mut Option<Box<Batch>>) -> Result<Option<u32>> {
        core.check()?;
        self.pump(core);
        let len = batch.as_ref().map_or(0, |batch| batch.len());
        let id = if self.flush(core) { self.send_batch(core, batch) } else { None };
        Ok(id.inspect(|_| self.count(core, len, len as isize)))
    }

    fn send_batch(&mut self, core: &Core, batch: &mut Option<Box<Batch>>) -> Option<u32> {
        let bytes = size_of::<packet::Batch>();
        let batch = batch.take_if(|_| self.batches_out < MOST_BATCHES && self.has_room(core, bytes, 0))?;
        let id = self.new_slot();
        batch.members.iter().for_each(|&member| self.slots[member as usize].sent_at = Some(self.sent));
        self.write(core, BATCHED + batch.route.0, id, 0, bytemuck::bytes_of(&batch.packet()));
        self.batches_out += 1;
        self.expect(id, bytes, 0).batch = Some(batch);
        Some(id)
    }

    /// Cancels a slot's request, if that is a flow which has not replied.
    pub fn cancel(&mut self, core: &Core, id: u32) {
        if self.slots[id as usize].is_flow && !self.cancelled.contains(&id) {
            self.cancelled.push(id);
            self.send_cancellations(core);
        }
    }

    fn send_cancellations(&mut self, core: &Core) {
        while self.lines.iter().all(|&lines| lines < RING_LINES)
            && let Some(flow) = self.cancelled.pop()
        {
            let id = self.new_slot();
            self.write(core, CANCEL, id, 0, &flow.to_le_bytes());
            self.count(core, 0, 1);
            self.expect(id, size_of_val(&flow), 0).stage = Stage::Abandoned;
        }
    }

    /// Whether the supervisor had taken a slot's request when it wrote `taken`.
    pub fn was_taken(&self, id: u32, taken: Taken) -> bool {
        let unread = (self.sent as u16).wrapping_sub(taken.reached.0);
        self.slots[id as usize].sent_at.is_some_and(|sent_at| sent_at + u64::from(unread) < self.sent)
    }

    /// Whether a slot has its reply, or is sure to get none.
    #[inline]
    pub fn is_decided(&mut self, core: &Core, id: u32) -> bool {
        if self.slots[id as usize].stage != Stage::Ready {
            self.pump(core);
        }
        self.has_outcome(core, id)
    }

    /// As `is_decided`, with no look for replies.
    #[inline]
    pub fn has_outcome(&mut self, core: &Core, id: u32) -> bool {
        let slot = &mut self.slots[id as usize];
        if slot.expiry.take_if(|expiry| core.clock_at(Instant::now()) >= *expiry).is_some()
            && !self.was_taken(id, core.advance_clock(self.client))
        {
            self.slots[id as usize].refusal = Some(Refusal::Expired);
        }
        let slot = &self.slots[id as usize];
        slot.stage == Stage::Ready || slot.refusal.is_some()
    }

    /// Moves the replies that have come into their slots.
    pub fn pump(&mut self, core: &Core) {
        let ring = core.mailbox.client(self.client).1;
        while self.lines[0] > 0
            && let Some(header) = self.replies.peek(ring)
        {
            let reply = &mut self.slots[header.id as usize % MAX_IDS].reply;
            reply.resize(header.bytes.into(), 0);
            if self.replies.try_receive(ring, reply).is_none() {
                break;
            }
            self.answered(core, header);
            self.send_cancellations(core);
            if self.lines[0] == 0 {
                self.flush(core);
            }
        }
    }

    fn answered(&mut self, core: &Core, header: Header) {
        let id = header.id % MAX_IDS as u32;
        self.count(core, 0, -(self.slots[id as usize].batch.as_ref().map_or(1, |batch| batch.len()) as isize));
        let slot = &mut self.slots[id as usize];
        assert!(matches!(slot.stage, Stage::Pending | Stage::Abandoned), "a reply came that no request awaits");
        self.lines = [0, 1].map(|ring| self.lines[ring] - slot.lines[ring]);
        slot.loans.clear();
        if std::mem::take(&mut slot.is_flow) {
            core.flows.leave();
            self.cancelled.retain(|&flow| flow != id);
        }
        (slot.expiry, slot.refusal) = match header.method {
            EXPIRED => {
                slot.given.drain(..).for_each(|span| drop(core.reclaim(span)));
                (None, Some(Refusal::Expired))
            }
            CANCELLED => (None, Some(Refusal::Cancelled)),
            _ => (None, None),
        };
        if std::mem::take(&mut slot.returns_buffer) && slot.refusal.is_none() {
            slot.returned = core.reclaim(bytemuck::pod_read_unaligned(&slot.reply));
        }
        if let Some(batch) = slot.batch.take() {
            self.batches_out -= 1;
            for (index, &member) in batch.members.iter().enumerate() {
                batch.reply(index).clone_into(&mut self.slots[member as usize].reply);
                self.ripen(member);
            }
            self.slots[id as usize].batch = Some(batch);
        }
        self.ripen(id);
    }

    fn ripen(&mut self, id: u32) {
        if std::mem::replace(&mut self.slots[id as usize].stage, Stage::Ready) == Stage::Abandoned {
            self.release(id);
        }
    }

    /// Gives up a slot, at once if its reply has come and otherwise when it does.
    pub fn release(&mut self, id: u32) {
        let slot = &mut self.slots[id as usize];
        if slot.stage == Stage::Pending {
            return slot.stage = Stage::Abandoned;
        }
        (slot.stage, slot.returned, slot.refusal) = (Stage::Free, None, None);
        slot.given.clear();
        self.spare_batches.extend(slot.batch.take());
        if id != DIRECT {
            self.free.push(id);
        }
    }

    /// Takes the last replies and ends every loan. The device must have finished with the service.
    pub fn retire(&mut self, core: &Core) {
        self.gathering = None;
        self.pump(core);
        self.slots.iter_mut().for_each(|slot| slot.loans.clear());
        self.spare_batches.clear();
    }
}
