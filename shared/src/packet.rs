//! Packets: requests and replies, as runs of [tagged words](crate::tagged).

use bytemuck::{Pod, Zeroable};

use crate::tagged::{PAYLOAD_BYTES, TaggedWord};

/// The most bytes of arguments, or of a reply, that travel inside a packet.
pub const MAX_INLINE: usize = 2048;
/// Words in a line. A line is one host cache line, and a packet fills whole lines.
pub const LINE_WORDS: usize = 8;
/// Payload bytes in a line.
pub const LINE_PAYLOAD: usize = LINE_WORDS * PAYLOAD_BYTES;
/// The most methods that a service has.
pub const MAX_METHODS: usize = 1 << 10;
/// Added to a lane handler's number, it says that the payload is a [`BatchRequest`] and the reply is empty.
pub const BATCHED: u16 = MAX_METHODS as u16;
/// In place of a method: cancel the client's flow whose id is the payload. The reply is empty.
pub const CANCEL: u16 = 2 * BATCHED;
/// In place of an empty reply's method: the flow has been cancelled.
pub const CANCELLED: u16 = CANCEL + 1;
/// In place of an empty reply's method: the request had expired, and did not run.
pub const EXPIRED: u16 = CANCEL + 2;

/// The most requests that a header can tell apart.
pub const MAX_IDS: usize = 1 << 22;
/// Added to an id, it says that the flow may write buffers in host memory.
pub const WRITES_HOST: u32 = 1 << 22;
/// Added to an id, it says that the side bits of words 2 and 3 give the time at which the request expires.
pub const EXPIRES: u32 = 1 << 23;
/// Bits in a word's side.
pub const SIDE_BITS: u32 = 24;

const SIDE_MASK: u32 = (1 << SIDE_BITS) - 1;

/// A [`TaggedWord`] whose tag has two parts: 8 bits of the ring's lap, above 24 *side bits* that carry the [`Header`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(transparent)]
pub struct PacketWord(pub u64);

impl PacketWord {
    /// Packs a word. Side bits above the 24th are dropped.
    #[inline(always)]
    pub const fn new(lap: u8, side: u32, payload: u32) -> Self {
        Self(TaggedWord::new((lap as u32) << SIDE_BITS | side & SIDE_MASK, payload).0)
    }

    /// The lap of the ring in which this word was written.
    #[inline(always)]
    pub const fn lap(self) -> u8 {
        (TaggedWord(self.0).tag() >> SIDE_BITS) as u8
    }

    /// This word's part of the header.
    #[inline(always)]
    pub const fn side(self) -> u32 {
        TaggedWord(self.0).tag() & SIDE_MASK
    }

    /// Four bytes of the message.
    #[inline(always)]
    pub const fn payload(self) -> u32 {
        TaggedWord(self.0).payload()
    }
}

/// What a packet says about itself. It rides in the side bits of the first two words, so a
/// 32-byte message still fits one line.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Header {
    /// The method's place in the manifest. A reply repeats it.
    pub method: u16,
    /// The payload's length.
    pub bytes: u16,
    /// Tells the request from its client's others in flight, modulo [`MAX_IDS`]. A reply repeats it.
    pub id: u32,
}

impl Header {
    /// Reads a header from the side bits of words 0 and 1.
    #[inline(always)]
    pub const fn from_sides(first: u32, second: u32) -> Self {
        Self { method: (first >> 12) as u16, bytes: (first & 0xfff) as u16, id: second }
    }

    /// The side bits of the packet's word `index`.
    #[inline(always)]
    pub fn side(self, index: usize) -> u32 {
        // Masks, because the branches of a `match` would split a warp.
        let only = |place: usize| ((index == place) as u32).wrapping_neg();
        ((self.method as u32) << 12 | self.bytes as u32) & only(0) | self.id & only(1)
    }
}

/// The lines that a payload of `bytes` fills. An empty packet still has a header.
#[inline(always)]
pub const fn lines(bytes: usize) -> usize {
    bytes.saturating_sub(1) / LINE_PAYLOAD + 1
}

/// A buffer as an argument: where it lies in device memory, and how many elements it has.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Span {
    /// The device address of the first element.
    pub address: u64,
    /// The number of elements.
    pub len: u64,
}

/// Many requests to one lane handler, which lie side by side in mapped memory, as do their replies.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct BatchRequest {
    /// The device address of the first request.
    pub requests: u64,
    /// The device address of the first reply.
    pub replies: u64,
    /// How many there are.
    pub count: u64,
}

const _: () = {
    assert!(size_of::<BatchRequest>() <= LINE_PAYLOAD, "every service has room for one line");
    assert!(size_of::<PacketWord>() == 8 && align_of::<PacketWord>() == 8);
    assert!(size_of::<Header>() == 8 && size_of::<Span>() == 16);
    assert!(MAX_INLINE < 1 << 12, "a length has 12 bits");
    assert!(cfg!(target_endian = "little"), "packets are little-endian, as the GPU is");
};

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_header_survives_its_words_at_the_limits() {
        let header = Header { method: EXPIRED, bytes: MAX_INLINE as u16, id: SIDE_MASK };
        let [a, b] = [0, 1].map(|i| PacketWord::new(0x80, header.side(i), u32::MAX));
        assert_eq!(Header::from_sides(a.side(), b.side()), header);
        assert_eq!((a.lap(), b.lap(), a.payload()), (0x80, 0x80, u32::MAX));
    }
}
