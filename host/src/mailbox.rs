//! The host's view of a service's mailbox: the mapped memory that holds its rings and flags.

use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use dwell_shared::control_block::MAX_FLOWS;
use dwell_shared::events::EVENT_WORDS;
use dwell_shared::journal::{JOURNAL_WORDS, Journal};
use dwell_shared::mailbox::{Awaiting, Fault, MAX_CLIENTS, ServiceMailbox, Taken};
use dwell_shared::ring::RING_WORDS;
use dwell_shared::steps;

/// The words of one ring of packets.
pub type RingWords = [AtomicU64; RING_WORDS];

/// Reads and writes a [`ServiceMailbox`] with atomics, and keeps its memory allocated.
#[derive(Clone)]
pub struct MailboxView {
    mailbox: NonNull<ServiceMailbox>,
    _owner: Arc<dyn Send + Sync>,
}

// SAFETY: the pointer is to memory that `_owner` keeps, which belongs to no thread.
unsafe impl Send for MailboxView {}
// SAFETY: every access is atomic, or is to a fault record that no longer changes.
unsafe impl Sync for MailboxView {}

/// An atomic view of one of the mailbox's fields.
macro_rules! field {
    ($self:ident.$($path:tt)*) => {
        // SAFETY: the view keeps the mailbox alive, and each use picks atomics of the field's own layout.
        unsafe { &*(&raw const (*$self.mailbox.as_ptr()).$($path)*).cast() }
    };
}

impl MailboxView {
    /// Clears a mailbox for a new service.
    ///
    /// # Safety
    ///
    /// Nothing else may be using the mailbox, and it must stay allocated while `owner` lives.
    pub unsafe fn cleared(mailbox: NonNull<ServiceMailbox>, owner: Arc<dyn Send + Sync>) -> Self {
        // SAFETY: nothing else is using the mailbox, and all zeros is an empty one.
        unsafe { mailbox.write_bytes(0, 1) };
        Self { mailbox, _owner: owner }
    }

    /// A view of a mailbox as it is.
    ///
    /// # Safety
    ///
    /// It must stay allocated while `owner` lives.
    pub unsafe fn new(mailbox: NonNull<ServiceMailbox>, owner: Arc<dyn Send + Sync>) -> Self {
        Self { mailbox, _owner: owner }
    }

    /// Where it lies in this process.
    pub fn address(&self) -> u64 {
        self.mailbox.as_ptr() as u64
    }

    #[inline(always)]
    pub fn request_ring(&self, client: usize) -> &RingWords {
        field!(self.rings[client].requests)
    }

    #[inline(always)]
    pub fn reply_ring(&self, client: usize) -> &RingWords {
        field!(self.rings[client].replies)
    }

    #[inline(always)]
    pub fn doorbell(&self, client: usize) -> &AtomicU8 {
        field!(self.signals.doorbells[client])
    }

    /// Every client's doorbell. A change in them shows that a request has been sent.
    pub fn doorbells(&self) -> [u8; MAX_CLIENTS] {
        std::array::from_fn(|client| self.doorbell(client).load(Relaxed))
    }

    pub fn event_ring(&self) -> &[AtomicU64; EVENT_WORDS] {
        field!(self.events)
    }

    /// How many events the host has read.
    pub fn events_taken(&self) -> &AtomicU64 {
        field!(self.signals.events_taken)
    }

    /// Sets how long a handler waits for room in the event ring.
    pub fn set_event_patience(&self, patience: Duration) {
        let nanoseconds = patience.as_nanos().try_into().unwrap_or(u64::MAX);
        AtomicU64::store(field!(self.signals.events_patience), nanoseconds, Relaxed);
    }

    pub fn events_lost(&self) -> u64 {
        AtomicU64::load(field!(self.status.events_lost), Relaxed)
    }

    /// Whether a handler is waiting for room in the event ring.
    pub fn is_event_blocked(&self) -> bool {
        AtomicU64::load(field!(self.status.events_wait), Relaxed) != 0
    }

    /// The words of both journals, among which [`Journal::place`] finds a line.
    pub fn journal_words(&self) -> &[AtomicU64; JOURNAL_WORDS] {
        field!(self.journals)
    }

    /// How many of a journal's lines the host has read.
    pub fn lines_taken(&self, journal: Journal) -> &AtomicU64 {
        field!(self.signals.lines_taken[journal.index])
    }

    /// How many of a journal's lines had found no room when the last lease ended.
    pub fn lines_lost(&self, journal: Journal) -> u64 {
        AtomicU64::load(field!(self.status.lines_lost[journal.index]), Relaxed)
    }

    /// How many requests a method has served, and their time on the device.
    pub fn method_time(&self, method: usize) -> (u64, Duration) {
        let [requests, nanoseconds] = [0, 1].map(|i| AtomicU64::load(field!(self.times[method][i]), Relaxed));
        (requests, Duration::from_nanos(nanoseconds))
    }

    /// The device's copy of the host's clock, by which requests expire.
    pub fn clock(&self) -> &AtomicU64 {
        field!(self.signals.clock)
    }

    /// The word in which the supervisor notes the last request that it took from a client, as a [`Taken`].
    pub fn taken_word(&self, client: usize) -> &AtomicU64 {
        field!(self.activity.taken[client])
    }

    pub fn taken(&self, client: usize) -> Taken {
        bytemuck::cast(self.taken_word(client).load(Relaxed))
    }

    /// The client that the supervisor last turned to.
    pub fn served_client(&self) -> usize {
        AtomicU64::load(field!(self.activity.client), Relaxed) as usize % MAX_CLIENTS
    }

    /// What each flow was last seen to wait for.
    pub fn flows(&self) -> impl Iterator<Item = Awaiting> {
        (0..MAX_FLOWS).map(|flow| bytemuck::cast(AtomicU64::load(field!(self.activity.flows[flow]), Relaxed)))
    }

    /// The space that a raw kernel shares with the host, in place of rings.
    pub fn raw_space(&self) -> *const u8 {
        self.mailbox.as_ptr().cast::<u8>().wrapping_add(std::mem::offset_of!(ServiceMailbox, rings))
    }

    /// Tells the service to run, to yield or to leave.
    pub fn set_command(&self, command: u64) {
        AtomicU64::store(field!(self.signals.command), command, Relaxed);
    }

    /// Tells the service how many leases have been queued.
    pub fn set_leases_queued(&self, queued: u64) {
        AtomicU64::store(field!(self.signals.queued), queued, Relaxed);
    }

    /// How many leases have come as far as serving.
    pub fn leases_entered(&self) -> u64 {
        AtomicU64::load(field!(self.status.entered), Relaxed)
    }

    /// How many leases have stopped serving.
    pub fn leases_left(&self) -> u64 {
        AtomicU64::load(field!(self.status.left), Relaxed)
    }

    /// Whether a lease is serving now.
    pub fn is_serving(&self) -> bool {
        self.leases_entered() > self.leases_left()
    }

    /// The time between the last two leases in which no request could be served.
    pub fn last_pause(&self) -> Duration {
        Duration::from_nanos(AtomicU64::load(field!(self.status.pause), Relaxed))
    }

    /// The record of the service's panic, once it is whole.
    #[inline]
    pub fn fault(&self) -> Option<&Fault> {
        let raised: &AtomicU64 = field!(self.fault.raised);
        steps::has_ended(raised).then(|| field!(self.fault))
    }
}
