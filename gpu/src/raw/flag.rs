//! The textbook handshake.

use core::sync::atomic::AtomicU64;

use bytemuck::Zeroable;

use crate::hardware;

/// A number that one side sets and the other watches. It starts at 0, and has a cache line to itself.
///
/// Whoever sees a value also sees what the setter wrote before it, in mapped or device memory. That
/// takes a fence on each side, so a [`Mailbox`](super::Mailbox) is about twice as fast for small values.
#[repr(C, align(64))]
pub struct Flag(AtomicU64);

// SAFETY: zero is a value like any other.
unsafe impl Zeroable for Flag {}

impl Flag {
    /// Publishes earlier writes, then sets the flag.
    #[inline(always)]
    pub fn set(&self, value: u64) {
        // Pairs with the fence in `get`.
        hardware::bus_fence();
        // SAFETY: the reference is valid.
        unsafe { hardware::raw_store(self.0.as_ptr(), value) }
    }

    /// Reads the flag afresh.
    #[inline(always)]
    pub fn get(&self) -> u64 {
        // SAFETY: the reference is valid.
        let value = unsafe { hardware::raw_load(self.0.as_ptr()) };
        // Pairs with the fence in `set`.
        hardware::bus_fence();
        value
    }
}
