//! The host's view of a mailbox.

use std::ptr::NonNull;
use std::sync::atomic::{AtomicU8, AtomicU64, Ordering};
use std::time::Duration;

use dwell_shared::events::EVENT_WORDS;
use dwell_shared::hub::MAX_FLOWS;
use dwell_shared::journal::{JOURNAL_WORDS, Journal};
use dwell_shared::mailbox::{self as wire, Awaiting, Fault, MAX_CLIENTS, Taken};
use dwell_shared::ring::RING_WORDS;
use dwell_shared::steps;

pub type Words = [AtomicU64; RING_WORDS];

pub struct Mailbox(NonNull<wire::Mailbox>);

// SAFETY: every access is atomic, or is to a fault record that no longer changes.
unsafe impl Send for Mailbox {}
// SAFETY: as above.
unsafe impl Sync for Mailbox {}

/// An atomic view of one of the mailbox's fields.
macro_rules! field {
    ($self:ident.$($path:tt)*) => {
        // SAFETY: the mailbox is alive, and each caller picks atomics of the field's own layout.
        unsafe { &*(&raw const (*$self.0.as_ptr()).$($path)*).cast() }
    };
}

impl Mailbox {
    /// Clears a mailbox. Nothing else may be using it, and it must outlive the result.
    pub unsafe fn fresh(mailbox: NonNull<wire::Mailbox>) -> Self {
        // SAFETY: the caller's promise.
        unsafe { mailbox.write_bytes(0, 1) };
        Self(mailbox)
    }

    /// A client's request ring, reply ring and bell.
    #[inline(always)]
    pub fn client(&self, client: usize) -> (&Words, &Words, &AtomicU8) {
        (field!(self.rings[client].requests), field!(self.rings[client].replies), field!(self.signals.bells[client]))
    }

    /// The event ring, and the count of events read.
    pub fn events(&self) -> (&[AtomicU64; EVENT_WORDS], &AtomicU64) {
        (field!(self.events), field!(self.signals.events_taken))
    }

    pub fn set_event_patience(&self, patience: Duration) {
        let nanoseconds = patience.as_nanos().try_into().unwrap_or(u64::MAX);
        AtomicU64::store(field!(self.signals.events_patience), nanoseconds, Ordering::Relaxed);
    }

    pub fn events_lost(&self) -> u64 {
        AtomicU64::load(field!(self.status.events_lost), Ordering::Relaxed)
    }

    pub fn events_wait(&self) -> bool {
        AtomicU64::load(field!(self.status.events_wait), Ordering::Relaxed) != 0
    }

    /// All the journals' words, and the count of this one's lines that have been read.
    pub fn journal(&self, journal: Journal) -> (&[AtomicU64; JOURNAL_WORDS], &AtomicU64) {
        (field!(self.journals), field!(self.signals.lines_taken[journal.index]))
    }

    pub fn lines_lost(&self, journal: Journal) -> u64 {
        AtomicU64::load(field!(self.status.lines_lost[journal.index]), Ordering::Relaxed)
    }

    /// A method's requests and nanoseconds.
    pub fn times(&self, method: usize) -> [u64; 2] {
        [0, 1].map(|i| AtomicU64::load(field!(self.times[method][i]), Ordering::Relaxed))
    }

    pub fn clock_and_taken(&self, client: usize) -> (&AtomicU64, &AtomicU64) {
        (field!(self.signals.clock), field!(self.activity.taken[client]))
    }

    pub fn taken(&self, client: usize) -> Taken {
        bytemuck::cast(self.clock_and_taken(client).1.load(Ordering::Relaxed))
    }

    /// The client that the supervisor has turned to, and the last request that it took from it.
    pub fn serving(&self) -> (usize, Taken) {
        let client = AtomicU64::load(field!(self.activity.client), Ordering::Relaxed) as usize % MAX_CLIENTS;
        (client, self.taken(client))
    }

    pub fn flows(&self) -> impl Iterator<Item = Awaiting> {
        (0..MAX_FLOWS).map(|flow| bytemuck::cast(AtomicU64::load(field!(self.activity.flows[flow]), Ordering::Relaxed)))
    }

    /// The space that a raw kernel shares.
    pub fn shared(&self) -> *const u8 {
        self.0.as_ptr().cast::<u8>().wrapping_add(std::mem::offset_of!(wire::Mailbox, rings))
    }

    pub fn bells(&self) -> [u8; MAX_CLIENTS] {
        std::array::from_fn(|client| self.client(client).2.load(Ordering::Relaxed))
    }

    pub fn command(&self, command: u64) {
        AtomicU64::store(field!(self.signals.command), command, Ordering::Relaxed);
    }

    pub fn entered(&self) -> u64 {
        AtomicU64::load(field!(self.status.entered), Ordering::Relaxed)
    }

    pub fn left(&self) -> u64 {
        AtomicU64::load(field!(self.status.left), Ordering::Relaxed)
    }

    pub fn pause(&self) -> u64 {
        AtomicU64::load(field!(self.status.pause), Ordering::Relaxed)
    }

    pub fn fault(&self) -> Option<&Fault> {
        let raised: &AtomicU64 = field!(self.fault.raised);
        steps::has_ended(raised).then(|| field!(self.fault))
    }
}
