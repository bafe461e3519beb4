//! The ring in which a service's events reach the host.
//!
//! Events have one size and follow each other with no gaps, as tagged words. The side bits of an
//! event's first two words hold its sequence number, in which lost events count too.

use bytemuck::{Pod, Zeroable};

use crate::packet::{MAX_INLINE, PacketWord};
use crate::tagged::{self, PAYLOAD_BYTES};

/// Words in the ring.
pub const EVENT_WORDS: usize = 1 << 14;

/// All zeros is empty.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(128))]
pub struct EventRing(pub [PacketWord; EVENT_WORDS]);

/// Where the events of one size lie.
#[derive(Clone, Copy)]
pub struct Spacing {
    /// Words in an event.
    pub words: usize,
}

impl Spacing {
    /// The spacing of `T`s.
    pub const fn of<T>() -> Self {
        Self::of_size(size_of::<T>())
    }

    /// The spacing of events of this many bytes.
    #[inline]
    pub const fn of_size(bytes: usize) -> Self {
        assert!(bytes <= MAX_INLINE, "an event holds 2,048 bytes at most");
        let words = bytes.div_ceil(PAYLOAD_BYTES);
        Self { words: if words < 2 { 2 } else { words } }
    }

    /// How many events the ring holds.
    pub const fn capacity(self) -> u64 {
        (EVENT_WORDS / self.words) as u64
    }

    /// The slot and the lap of word `index` of the event that `written` others came before.
    #[inline(always)]
    pub const fn place(self, written: u64, index: usize) -> (usize, u8) {
        let (slot, lap) = tagged::locate(written * self.words as u64 + index as u64, EVENT_WORDS as u64);
        (slot, lap as u8)
    }
}

/// The side bits of an event's word `index`.
#[inline(always)]
pub const fn side(sequence: u64, index: usize) -> u32 {
    if index < 2 { (sequence >> (24 * index)) as u32 } else { 0 }
}

/// The sequence number in an event's first two words, modulo 2⁴⁸.
pub const fn sequence(first: PacketWord, second: PacketWord) -> u64 {
    (second.side() as u64) << 24 | first.side() as u64
}
