//! The host's view of a mailbox.

use std::ptr::NonNull;
use std::sync::atomic::{AtomicU8, AtomicU64, Ordering};
use std::time::Duration;

use dwell_shared::events::EVENT_WORDS;
use dwell_shared::mailbox::{self as wire, Fault, LEAVE, MAX_CLIENTS, RUN};
use dwell_shared::ring::RING_WORDS;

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

    /// The space that a raw kernel shares.
    pub fn shared(&self) -> *const u8 {
        self.0.as_ptr().cast::<u8>().wrapping_add(std::mem::offset_of!(wire::Mailbox, rings))
    }

    pub fn bells(&self) -> [u8; MAX_CLIENTS] {
        std::array::from_fn(|client| self.client(client).2.load(Ordering::Relaxed))
    }

    pub fn command(&self, run: bool) {
        AtomicU64::store(field!(self.signals.command), if run { RUN } else { LEAVE }, Ordering::Relaxed);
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
        // Pairs with the fence before a lane raises the flag.
        if AtomicU64::load(field!(self.fault.raised), Ordering::Acquire) == 0 {
            return None;
        }
        Some(field!(self.fault))
    }
}
