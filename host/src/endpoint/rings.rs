//! One client's pair of rings, and the room in them.
//!
//! A request is sent only when both rings have room for it, counting every packet that is still unanswered. So the
//! device never waits for the host to read a reply.

use std::sync::atomic::Ordering::Release;

use dwell_shared::mailbox::Taken;
use dwell_shared::packet::{self, Header, LINE_WORDS};
use dwell_shared::ring::{PacketReader, PacketWriter, Position, RING_LINES};
use serde::{Deserialize, Serialize};

use crate::mailbox::MailboxView;

/// A number of cache lines in each ring.
#[derive(Clone, Copy, Default)]
pub struct RingLines {
    requests: usize,
    replies: usize,
}

impl RingLines {
    /// What a request and its reply take.
    #[inline(always)]
    pub fn of(request_bytes: usize, reply_bytes: usize) -> Self {
        Self { requests: packet::lines(request_bytes), replies: packet::lines(reply_bytes) }
    }
}

/// The position in each ring at which a user of the pair starts.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct RingStart {
    pub requests: u16,
    pub replies: u16,
}

pub struct ClientRings {
    mailbox: MailboxView,
    client: usize,
    writer: PacketWriter,
    reader: PacketReader,
    /// The lines that unanswered requests have reserved.
    reserved: RingLines,
    /// The request lines that have been written, counted from where the rings started.
    written: u64,
}

impl ClientRings {
    /// Rings that are empty from `start` on.
    pub fn new(mailbox: MailboxView, client: usize, start: RingStart) -> Self {
        Self {
            mailbox,
            client,
            writer: PacketWriter::at(Position(start.requests)),
            reader: PacketReader::at(Position(start.replies)),
            reserved: RingLines::default(),
            written: start.requests.into(),
        }
    }

    /// Where a later user of the rings starts, if they are idle.
    pub fn next_start(&self) -> RingStart {
        RingStart { requests: self.writer.position().0, replies: self.reader.position().0 }
    }

    /// Whether every request that has reserved lines has been answered.
    #[inline(always)]
    pub fn is_idle(&self) -> bool {
        self.reserved.requests == 0
    }

    /// Whether `lines` fit, with `spare` lines of each ring left over.
    #[inline(always)]
    pub fn has_room(&self, lines: RingLines, spare: usize) -> bool {
        self.reserved.requests + lines.requests + spare <= RING_LINES
            && self.reserved.replies + lines.replies + spare <= RING_LINES
    }

    #[inline]
    pub fn reserve(&mut self, lines: RingLines) {
        self.reserved.requests += lines.requests;
        self.reserved.replies += lines.replies;
    }

    #[inline]
    pub fn release(&mut self, lines: RingLines) {
        self.reserved.requests -= lines.requests;
        self.reserved.replies -= lines.replies;
    }

    /// Writes a packet, for which there must be room, and rings the doorbell. Returns how many lines came before it.
    #[inline(always)]
    pub fn write(&mut self, method: u16, id: u32, expiry: u64, payload: &[u8]) -> u64 {
        let doorbell = self.writer.send(self.mailbox.request_ring(self.client), method, id, expiry, payload);
        self.mailbox.doorbell(self.client).store(doorbell, Release);
        let sent_at = self.written;
        self.written += packet::lines(payload.len()) as u64;
        sent_at
    }

    /// Moves the packet for which `write` returned `sent_at`, and the doorbell, from this core's cache to the shared one, where
    /// the GPU's polls find them sooner. It suits only a caller that now waits, since the next write must fetch the doorbell back.
    #[inline(always)]
    pub fn hasten(&self, sent_at: u64) {
        let ring = self.mailbox.request_ring(self.client);
        for line in sent_at..self.written {
            demote(&ring[line as usize % RING_LINES * LINE_WORDS]);
        }
        demote(self.mailbox.doorbell(self.client));
    }

    /// The header of the next reply, if that has come.
    #[inline]
    pub fn peek(&self) -> Option<Header> {
        self.reader.peek(self.mailbox.reply_ring(self.client))
    }

    /// Takes the next reply if all of it has come. `payload` must be as long as that reply.
    #[inline(always)]
    pub fn try_receive(&mut self, payload: &mut [u8]) -> Option<Header> {
        self.reader.try_receive(self.mailbox.reply_ring(self.client), payload)
    }

    /// Whether the supervisor had taken the packet for which `write` returned `sent_at`, when it noted `taken`.
    pub fn was_taken(&self, sent_at: u64, taken: Taken) -> bool {
        let unread = (self.written as u16).wrapping_sub(taken.reached.0);
        sent_at + u64::from(unread) < self.written
    }
}

/// Moves a line from this core's cache to the shared one. It is a hint, which processors that lack the instruction ignore.
#[inline(always)]
#[cfg_attr(not(target_arch = "x86_64"), expect(unused_variables))]
pub fn demote<T>(place: &T) {
    // SAFETY: the instruction changes no memory, and never faults.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        std::arch::asm!("cldemote [{}]", in(reg) place, options(nostack, preserves_flags, readonly));
    }
}
