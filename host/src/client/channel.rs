//! One pair of rings, and the requests in flight on it.
//!
//! A request is sent only when both rings have room for it, counting every packet that is still
//! unanswered. So the device never waits for the host. A request's id is the number of its slot, which
//! is not reused until the reply has come and its ticket has gone, so no reply can reach another caller.

use std::sync::atomic::{Ordering, fence};
use std::task::Waker;
use std::time::Instant;

use dwell_shared::manifest::Kind;
use dwell_shared::packet::{self, BATCHED, MAX_IDS, MAX_INLINE};
use dwell_shared::ring::{RING_LINES, Receiver, Sender};
use dwell_shared::transport::Route;

use super::batch::Batch;
use super::request::Packed;
use crate::Result;
use crate::buffer::{Loan, Memory};
use crate::service::Core;

/// The slot of a blocking call, which needs none unless it leaves the fast path.
pub const DIRECT: u32 = 0;
/// Batches in flight on a channel. More would only add to other clients' waits.
pub const MOST_BATCHES: usize = 3;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Stage {
    #[default]
    Free,
    Pending,
    /// Pending, and nobody wants the reply.
    Abandoned,
    Ready,
}

#[derive(Default)]
pub struct Slot {
    pub stage: Stage,
    /// The lines that its packets take in the request ring and in the reply ring.
    lines: [usize; 2],
    pub reply: Vec<u8>,
    pub loans: Vec<Loan>,
    is_flow: bool,
    returns_buffer: bool,
    pub returned: Option<Memory>,
    pub batch: Option<Box<Batch>>,
    /// Who awaits it, and until when. Dropping a waker can drop a task and its tickets, so that is never
    /// done under the channel's lock.
    pub waker: Option<(Waker, Option<Instant>)>,
    /// Whether it is in [`Channel::awaited`].
    pub watched: bool,
}

#[derive(Default)]
pub struct Channel {
    client: usize,
    pub requests: Sender,
    pub replies: Receiver,
    /// The lines of unanswered packets in each ring.
    lines: [usize; 2],
    pub slots: Vec<Slot>,
    free: Vec<u32>,
    /// Lane requests that wait for the device to finish with earlier ones.
    gathering: Option<Box<Batch>>,
    batches_out: usize,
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
    pub fn write(&mut self, core: &Core, number: u16, id: u32, payload: &[u8]) {
        let (ring, _, bell) = core.mailbox.client(self.client);
        // Pairs with the supervisor's fence before it reads buffers or a batch.
        fence(Ordering::Release);
        bell.store(self.requests.send(ring, number, id, payload), Ordering::Release);
    }

    /// Notes that a slot's packet has been written.
    pub fn expect(&mut self, core: &Core, id: u32, request_bytes: usize, reply_bytes: usize) -> &mut Slot {
        let lines = [request_bytes, reply_bytes].map(packet::lines);
        self.lines = [0, 1].map(|ring| self.lines[ring] + lines[ring]);
        core.ports[self.client].busy.store(true, Ordering::Relaxed);
        let slot = &mut self.slots[id as usize];
        (slot.stage, slot.lines) = (Stage::Pending, lines);
        slot
    }

    fn has_room(&self, request_bytes: usize, reply_bytes: usize) -> bool {
        let fits = |ring: usize, bytes| self.lines[ring] + packet::lines(bytes) <= RING_LINES;
        fits(0, request_bytes) && fits(1, reply_bytes) && self.slots.len() - self.free.len() < MAX_IDS
    }

    fn new_slot(&mut self) -> u32 {
        self.free.pop().unwrap_or_else(|| {
            self.slots.push(Slot::default());
            self.slots.len() as u32 - 1
        })
    }

    /// Sends a request, or takes it to send soon, and gives its slot. With `None` there is no room.
    pub fn submit(&mut self, core: &Core, request: &mut Packed) -> Result<Option<u32>> {
        core.check()?;
        self.pump(core);
        let Route(number, method) = request.route;
        if method.per_lane && self.lines[0] > 0 {
            return self.gather(core, request);
        }
        if !self.flush(core) || !self.has_room(request.bytes.len(), method.reply_bytes()) {
            return Ok(None);
        }
        if method.is_flow && !core.flows.try_enter() {
            return Ok(None);
        }
        if !request.kept.is_empty() {
            core.kept.lock().append(&mut request.kept);
        }
        let id = self.new_slot();
        self.write(core, number, id, &request.bytes);
        let slot = self.expect(core, id, request.bytes.len(), method.reply_bytes());
        slot.is_flow = method.is_flow;
        slot.returns_buffer = method.reply.kind == Kind::Keep;
        slot.loans.append(&mut request.loans);
        Ok(Some(id))
    }

    /// While the device is busy, lane requests gather into a batch at no cost in latency.
    fn gather(&mut self, core: &Core, request: &Packed) -> Result<Option<u32>> {
        let joins = self.gathering.as_ref().is_some_and(|batch| batch.route.0 == request.route.0 && !batch.is_full());
        if !(joins || self.flush(core)) || self.slots.len() - self.free.len() + 1 >= MAX_IDS {
            return Ok(None);
        }
        let mut batch = match self.gathering.take() {
            Some(batch) => batch,
            None => Batch::reuse(self.spare_batches.pop(), &core.device, request.route)?,
        };
        let id = self.new_slot();
        self.slots[id as usize].stage = Stage::Pending;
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
        Ok(if self.flush(core) { self.send_batch(core, batch) } else { None })
    }

    fn send_batch(&mut self, core: &Core, batch: &mut Option<Box<Batch>>) -> Option<u32> {
        let bytes = size_of::<packet::Batch>();
        let batch = batch.take_if(|_| self.batches_out < MOST_BATCHES && self.has_room(bytes, 0))?;
        let id = self.new_slot();
        self.write(core, BATCHED + batch.route.0, id, bytemuck::bytes_of(&batch.packet()));
        self.batches_out += 1;
        self.expect(core, id, bytes, 0).batch = Some(batch);
        Some(id)
    }

    /// Moves the replies that have come into their slots.
    pub fn pump(&mut self, core: &Core) {
        let ring = core.mailbox.client(self.client).1;
        while self.lines[0] > 0
            && let Some(header) = self.replies.peek(ring)
        {
            let reply = &mut self.slots[header.id as usize].reply;
            reply.resize(header.bytes.into(), 0);
            if self.replies.try_receive(ring, reply).is_none() {
                break;
            }
            // Pairs with the supervisor's fence before a reply that follows writes to buffers or a batch.
            fence(Ordering::Acquire);
            self.answered(core, header.id);
            if self.lines[0] == 0 {
                self.flush(core);
                core.ports[self.client].busy.store(self.lines[0] > 0, Ordering::Relaxed);
            }
        }
    }

    fn answered(&mut self, core: &Core, id: u32) {
        let slot = &mut self.slots[id as usize];
        assert!(matches!(slot.stage, Stage::Pending | Stage::Abandoned), "a reply came that no request awaits");
        self.lines = [0, 1].map(|ring| self.lines[ring] - slot.lines[ring]);
        slot.loans.clear();
        if std::mem::take(&mut slot.is_flow) {
            core.flows.leave();
        }
        if std::mem::take(&mut slot.returns_buffer) {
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
        (slot.stage, slot.returned) = (Stage::Free, None);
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
