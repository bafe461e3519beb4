//! Rings of packets, and the host's ends of them. The device's ends are worked by a warp, in `dwell-gpu`.
//!
//! Packets follow each other with no gaps, and the reader checks every word of every line, padding
//! included. So each word has been seen with the previous lap's tag before it is read again, and a
//! location never goes back to an older value. A word can therefore show only the previous lap or
//! this one, whatever the packets' sizes and however often the tag wraps.
//!
//! No word vouches for another, so all accesses are relaxed and words may arrive in any order. The fences
//! are for the buffers that a packet names.

use core::sync::atomic::Ordering::{self, Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicU64, fence};

use bytemuck::{Pod, Zeroable};

use crate::packet::{self, Header, LINE_WORDS, MAX_INLINE, PacketWord, SIDE_BITS};
use crate::tagged::{self, PAYLOAD_BYTES};

/// Lines in a ring.
pub const RING_LINES: usize = 128;
/// Words in a ring.
pub const RING_WORDS: usize = RING_LINES * LINE_WORDS;

/// One direction of one client's traffic. All zeros is empty.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(128))]
pub struct PacketRing(pub [PacketWord; RING_WORDS]);

/// How many lines have passed through a ring, wrapping.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(transparent)]
pub struct Position(pub u16);

impl Position {
    /// Where word `index` of the packet that starts here lies in the ring.
    #[inline(always)]
    pub const fn slot(self, index: usize) -> usize {
        (self.word(index) % RING_WORDS as u32) as usize
    }

    /// The lap that word `index` of the packet that starts here bears. The first is 1.
    #[inline(always)]
    pub const fn lap(self, index: usize) -> u8 {
        (self.word(index) / RING_WORDS as u32 + 1) as u8
    }

    /// The position after a packet of `bytes` that starts here.
    #[inline(always)]
    pub const fn after(self, bytes: usize) -> Self {
        Self(self.0.wrapping_add(packet::lines(bytes) as u16))
    }

    /// What a writer at this position puts in its doorbell.
    #[inline(always)]
    pub const fn doorbell(self) -> u8 {
        self.0 as u8
    }

    /// Whether `doorbell` announces a packet that a reader at this position has not taken. A doorbell can
    /// lag behind its packet, so being different is not enough.
    #[inline(always)]
    pub const fn is_behind(self, doorbell: u8) -> bool {
        (doorbell.wrapping_sub(self.doorbell()).wrapping_sub(1) as usize) < RING_LINES
    }

    /// The count that [`tagged::locate`] would take. This is on every poll's path, where 64 bits would cost instructions
    /// and registers.
    #[inline(always)]
    const fn word(self, index: usize) -> u32 {
        self.0 as u32 * LINE_WORDS as u32 + index as u32
    }
}

const _: () = {
    assert!(size_of::<PacketRing>() == RING_WORDS * 8);
    assert!(packet::lines(MAX_INLINE) <= RING_LINES, "the longest packet fits");
    assert!(RING_LINES <= 128, "a doorbell tells ahead from behind in 8 bits");
    assert!((1usize << 16).is_multiple_of(RING_LINES * 256), "positions and tags wrap together");
};

/// A ring's memory, as an end reaches it.
pub trait RingMemory {
    /// Reads the word at `slot` in one piece.
    fn load(&self, slot: usize) -> PacketWord;
    /// Writes the word at `slot` in one piece.
    fn store(&self, slot: usize, word: PacketWord);
    /// A fence for both ends.
    fn fence(&self, order: Ordering);
}

impl RingMemory for [AtomicU64; RING_WORDS] {
    #[inline(always)]
    fn load(&self, slot: usize) -> PacketWord {
        PacketWord(self[slot].load(Relaxed))
    }

    #[inline(always)]
    fn store(&self, slot: usize, word: PacketWord) {
        self[slot].store(word.0, Relaxed);
    }

    #[inline(always)]
    fn fence(&self, order: Ordering) {
        fence(order);
    }
}

/// The writing end of a ring.
#[derive(Debug, Default)]
pub struct PacketWriter {
    /// Where the next packet starts.
    position: Position,
}

impl PacketWriter {
    /// Takes over a ring whose reader is at `position`, and takes back all that an earlier writer has put beyond that, whole or
    /// in part. The reader must have no load under way.
    pub fn take_over(ring: &impl RingMemory, position: Position) -> Self {
        for index in 0..RING_WORDS {
            ring.store(position.slot(index), PacketWord::new(position.lap(index).wrapping_sub(1), 0, 0));
        }
        Self::at(position)
    }

    /// The writer of a ring that is empty from `position` on.
    pub fn at(position: Position) -> Self {
        Self { position }
    }

    /// Where the next packet starts.
    pub fn position(&self) -> Position {
        self.position
    }

    /// Writes a packet and returns the value for the doorbell. The caller knows that the ring has room,
    /// from the replies it has had. `expiry` matters only if the id has [`EXPIRES`](packet::EXPIRES).
    #[inline(always)]
    pub fn send(&mut self, ring: &impl RingMemory, method: u16, id: u32, expiry: u64, payload: &[u8]) -> u8 {
        assert!(payload.len() <= MAX_INLINE);
        let header = Header { method, bytes: payload.len() as u16, id };
        let (whole, tail) = payload.as_chunks::<PAYLOAD_BYTES>();
        let last = tagged::partial_payload(tail);
        let side = |i| match i {
            2 => expiry as u32,
            3 => (expiry >> SIDE_BITS) as u32,
            _ => header.side(i),
        };
        let at = self.position;
        // A device that takes the packet and then acquires sees what was written to the buffers that it names.
        ring.fence(Release);
        for line in 0..packet::lines(payload.len()) {
            let first = line * LINE_WORDS;
            let slot = at.slot(first);
            let lap = at.lap(first);
            // Most lines of a long packet are full, and have nothing in their side bits.
            if let Some(full) = whole.get(first..first + LINE_WORDS).filter(|_| line > 0) {
                (slot..)
                    .zip(full)
                    .for_each(|(slot, data)| ring.store(slot, PacketWord::new(lap, 0, u32::from_le_bytes(*data))));
                continue;
            }
            for i in first..first + LINE_WORDS {
                let data = match whole.get(i) {
                    Some(bytes) => u32::from_le_bytes(*bytes),
                    None if i == whole.len() => last,
                    None => 0,
                };
                ring.store(slot + i - first, PacketWord::new(lap, side(i), data));
            }
        }
        self.position = at.after(payload.len());
        self.position.doorbell()
    }
}

/// The reading end of a ring.
#[derive(Debug, Default)]
pub struct PacketReader {
    /// Where the next packet starts.
    position: Position,
}

impl PacketReader {
    /// The reader of a ring whose next packet starts at `position`.
    pub fn at(position: Position) -> Self {
        Self { position }
    }

    /// Where the next packet starts.
    pub fn position(&self) -> Position {
        self.position
    }

    /// The next packet's header, if that much has arrived.
    #[inline(always)]
    pub fn peek(&self, ring: &impl RingMemory) -> Option<Header> {
        let [first, second] = [0, 1].map(|i| ring.load(self.position.slot(i)));
        let fresh = first.lap() == self.position.lap(0) && second.lap() == self.position.lap(1);
        fresh.then(|| Header::from_sides(first.side(), second.side()))
    }

    /// Takes the next packet if all of it has arrived. The caller knows its length, which is
    /// `payload`'s; after `None`, `payload` holds nothing of use.
    #[inline(always)]
    pub fn try_receive(&mut self, ring: &impl RingMemory, payload: &mut [u8]) -> Option<Header> {
        let at = self.position;
        let bytes = payload.len();
        // Reading the whole of a long packet at every poll would take its lines from the writer as it fills them.
        if packet::lines(bytes) > 2 && self.peek(ring).is_none() {
            return None;
        }
        let mut sides = [0; 2];
        let mut stale = 0;
        // No early exit: the lines' cache misses overlap.
        for line in 0..packet::lines(bytes) {
            let first = line * LINE_WORDS;
            let slot = at.slot(first);
            let lap = at.lap(first);
            let full = payload.as_chunks_mut::<PAYLOAD_BYTES>().0.get_mut(first..first + LINE_WORDS);
            if let Some(full) = full.filter(|_| line > 0) {
                for (slot, data) in (slot..).zip(full) {
                    let word = ring.load(slot);
                    stale |= word.lap() ^ lap;
                    *data = word.payload().to_le_bytes();
                }
                continue;
            }
            for i in first..first + LINE_WORDS {
                let word = ring.load(slot + i - first);
                stale |= word.lap() ^ lap;
                if let Some(side) = sides.get_mut(i) {
                    *side = word.side();
                }
                let data = word.payload().to_le_bytes();
                let rest = payload.get_mut(i * PAYLOAD_BYTES..).unwrap_or_default();
                match rest.first_chunk_mut() {
                    Some(whole) => *whole = data,
                    None => rest.iter_mut().zip(data).for_each(|(to, from)| *to = from),
                }
            }
        }
        if stale != 0 {
            return None;
        }
        // Pairs with the device's fence before a reply, so that the handler's writes to buffers are visible.
        ring.fence(Acquire);
        self.position = at.after(bytes);
        Some(Header::from_sides(sides[0], sides[1]))
    }
}

#[cfg(test)]
mod tests {
    extern crate std;
    use std::{cell::RefCell, vec, vec::Vec};

    use super::*;

    /// A ring whose stores land one at a time, when the test says so.
    struct Slow {
        landed: RefCell<Vec<PacketWord>>,
        flying: RefCell<Vec<(usize, PacketWord)>>,
    }

    impl RingMemory for Slow {
        fn load(&self, slot: usize) -> PacketWord {
            self.landed.borrow()[slot]
        }
        fn store(&self, slot: usize, word: PacketWord) {
            self.flying.borrow_mut().push((slot, word));
        }
        fn fence(&self, _: Ordering) {}
    }

    #[test]
    fn a_packet_is_refused_until_its_last_word_lands_across_position_wrap() {
        let ring = Slow { landed: RefCell::new(vec![PacketWord(0); RING_WORDS]), flying: RefCell::default() };
        let mut sender = PacketWriter::default();
        let mut receiver = PacketReader::default();
        let mut rng = fastrand::Rng::with_seed(1);
        let mut lines = 0;
        let mut id = 0;
        while lines < 3 << 16 {
            let len = if rng.u8(..8) == 0 { rng.usize(..=MAX_INLINE) } else { rng.usize(..40) };
            let sent: Vec<u8> = (0..len).map(|_| rng.u8(..)).collect();
            let doorbell = sender.send(&ring, 7, id, 0, &sent);
            assert!(receiver.position.is_behind(doorbell));

            let mut flying = ring.flying.take();
            let (slot, word) = flying.swap_remove(rng.usize(..flying.len()));
            flying.into_iter().for_each(|(slot, word)| ring.landed.borrow_mut()[slot] = word);
            let mut got = vec![0; len];
            assert_eq!(receiver.try_receive(&ring, &mut got), None);

            ring.landed.borrow_mut()[slot] = word;
            let old_doorbell = receiver.position.doorbell();
            assert_eq!(receiver.try_receive(&ring, &mut got), Some(Header { method: 7, bytes: len as u16, id }));
            assert_eq!(got, sent);
            assert!(!receiver.position.is_behind(doorbell) && !receiver.position.is_behind(old_doorbell));
            lines += packet::lines(len);
            id += 1;
        }
    }

    #[test]
    fn no_word_of_a_packet_that_was_taken_back_completes_the_next() {
        let ring = Slow { landed: RefCell::new(vec![PacketWord(0); RING_WORDS]), flying: RefCell::default() };
        let land = |count: usize| {
            ring.flying.borrow_mut().drain(..count).for_each(|(slot, word)| ring.landed.borrow_mut()[slot] = word);
        };
        let start = Position(u16::MAX - 1);
        PacketWriter::at(start).send(&ring, 1, 1, 0, &[1; 128]);
        land(4 * LINE_WORDS);

        let mut writer = PacketWriter::take_over(&ring, start);
        land(RING_WORDS);
        writer.send(&ring, 2, 2, 0, &[2; 128]);
        let mut reader = PacketReader::at(start);
        let mut got = [0; 128];
        for _ in 0..4 * LINE_WORDS {
            assert_eq!(reader.try_receive(&ring, &mut got), None);
            land(1);
        }
        assert_eq!(reader.try_receive(&ring, &mut got), Some(Header { method: 2, bytes: 128, id: 2 }));
        assert_eq!((got, reader.position()), ([2; 128], writer.position()));
    }
}
