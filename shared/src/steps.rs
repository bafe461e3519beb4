//! The protocol's steps whose memory orderings matter. Host and device run these, and so do the models
//! in `tests/models.rs`.

use core::sync::atomic::Ordering::{self, Acquire, Relaxed, Release, SeqCst};
use core::sync::atomic::{AtomicU64, fence};

/// An aligned word, as one side reaches it.
pub trait Atom: Copy {
    /// Reads it, `Relaxed` or with `Acquire`.
    fn load(self, order: Ordering) -> u64;
    /// Writes it, relaxed.
    fn store(self, value: u64);
    /// A fence for all who reach such words.
    fn fence(order: Ordering);
}

impl Atom for &AtomicU64 {
    #[inline(always)]
    fn load(self, order: Ordering) -> u64 {
        AtomicU64::load(self, order)
    }

    #[inline(always)]
    fn store(self, value: u64) {
        AtomicU64::store(self, value, Relaxed);
    }

    #[inline(always)]
    fn fence(order: Ordering) {
        fence(order);
    }
}

/// Says that a service has ended, after its last reply or its fault record.
#[inline(always)]
pub fn end<A: Atom>(ended: A) {
    A::fence(Release);
    ended.store(1);
}

/// Whether [`end`] has been called. If so, a look that follows sees all that came before that.
#[inline(always)]
pub fn has_ended(ended: impl Atom) -> bool {
    ended.load(Acquire) != 0
}

/// The keeper announces a parking, and learns whether it may go ahead. Either it sees a client's `busy`
/// flag, or that client's [`must_wake`] sees the parking.
#[inline(always)]
pub fn try_park<A: Atom>(parked: A, busy: impl IntoIterator<Item = A>) -> bool {
    parked.store(1);
    A::fence(SeqCst);
    busy.into_iter().all(|busy| busy.load(Relaxed) == 0)
}

/// Whether a client that has set its `busy` flag must wake the service.
#[inline(always)]
pub fn must_wake<A: Atom>(parked: A) -> bool {
    A::fence(SeqCst);
    parked.load(Relaxed) != 0
}

/// The device notes that it has taken a request which can expire, and reads the host's clock. Either it
/// sees a time that [`advance_clock`] wrote, or that call sees the note.
#[inline(always)]
pub fn claim<A: Atom>(taken: A, note: u64, clock: A) -> u64 {
    taken.store(note);
    A::fence(SeqCst);
    clock.load(Relaxed)
}

/// The host tells the time, and reads the device's latest note.
#[inline(always)]
pub fn advance_clock<A: Atom>(clock: A, now: u64, taken: A) -> u64 {
    clock.store(now);
    A::fence(SeqCst);
    taken.load(Relaxed)
}
