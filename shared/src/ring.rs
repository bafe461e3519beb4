//! Rings of tagged words, and their two ends as one thread works them.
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

use crate::packet::{self, Header, LINE_WORDS, MAX_INLINE, SIDE_BITS, WORD_PAYLOAD, Word};

/// Lines in a ring.
pub const RING_LINES: usize = 128;
/// Words in a ring.
pub const RING_WORDS: usize = RING_LINES * LINE_WORDS;

/// One direction of one client's traffic. All zeros is empty.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(128))]
pub struct Ring(pub [Word; RING_WORDS]);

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

    /// The tag that word `index` of the packet that starts here bears. The first lap's is 1.
    #[inline(always)]
    pub const fn tag(self, index: usize) -> u8 {
        (self.word(index) / RING_WORDS as u32 + 1) as u8
    }

    /// The position after a packet of `bytes` that starts here.
    #[inline(always)]
    pub const fn after(self, bytes: usize) -> Self {
        Self(self.0.wrapping_add(packet::lines(bytes) as u16))
    }

    /// What a writer at this position puts in its bell.
    #[inline(always)]
    pub const fn bell(self) -> u8 {
        self.0 as u8
    }

    /// Whether `bell` announces a packet that a reader at this position has not taken. A bell can
    /// lag behind its packet, so being different is not enough.
    #[inline(always)]
    pub const fn is_behind(self, bell: u8) -> bool {
        (bell.wrapping_sub(self.bell()).wrapping_sub(1) as usize) < RING_LINES
    }

    #[inline(always)]
    const fn word(self, index: usize) -> u32 {
        self.0 as u32 * LINE_WORDS as u32 + index as u32
    }
}

const _: () = {
    assert!(size_of::<Ring>() == RING_WORDS * 8);
    assert!(packet::lines(MAX_INLINE) <= RING_LINES, "the longest packet fits");
    assert!(RING_LINES <= 128, "a bell tells ahead from behind in 8 bits");
    assert!((1usize << 16).is_multiple_of(RING_LINES * 256), "positions and tags wrap together");
};

/// A ring's memory, as an end reaches it.
pub trait Words {
    /// Reads the word at `slot` in one piece.
    fn load(&self, slot: usize) -> Word;
    /// Writes the word at `slot` in one piece.
    fn store(&self, slot: usize, word: Word);
    /// A fence for both ends.
    fn fence(&self, order: Ordering);
}

impl Words for [AtomicU64; RING_WORDS] {
    #[inline(always)]
    fn load(&self, slot: usize) -> Word {
        Word(self[slot].load(Relaxed))
    }

    #[inline(always)]
    fn store(&self, slot: usize, word: Word) {
        self[slot].store(word.0, Relaxed);
    }

    #[inline(always)]
    fn fence(&self, order: Ordering) {
        fence(order);
    }
}

/// The writing end of a ring.
#[derive(Debug, Default)]
pub struct Sender {
    /// Where the next packet starts.
    position: Position,
}

impl Sender {
    /// Writes a packet and returns the value for the bell. The caller knows that the ring has room,
    /// from the replies it has had. `expiry` matters only if the id has [`EXPIRES`](packet::EXPIRES).
    #[inline(always)]
    pub fn send(&mut self, ring: &impl Words, method: u16, id: u32, expiry: u64, payload: &[u8]) -> u8 {
        assert!(payload.len() <= MAX_INLINE);
        let header = Header { method, bytes: payload.len() as u16, id };
        let (whole, tail) = payload.as_chunks::<WORD_PAYLOAD>();
        let last = tail.iter().rev().fold(0, |word, &byte| word << 8 | u32::from(byte));
        let side = |i| match i {
            2 => expiry as u32,
            3 => (expiry >> SIDE_BITS) as u32,
            _ => header.side(i),
        };
        let at = self.position;
        ring.fence(Release);
        for line in 0..packet::lines(payload.len()) {
            let first = line * LINE_WORDS;
            let (slot, tag) = (at.slot(first), at.tag(first));
            for i in first..first + LINE_WORDS {
                let data = match whole.get(i) {
                    Some(bytes) => u32::from_le_bytes(*bytes),
                    None if i == whole.len() => last,
                    None => 0,
                };
                ring.store(slot + i - first, Word::new(tag, side(i), data));
            }
        }
        self.position = at.after(payload.len());
        self.position.bell()
    }
}

/// The reading end of a ring.
#[derive(Debug, Default)]
pub struct Receiver {
    /// Where the next packet starts.
    position: Position,
}

impl Receiver {
    /// The next packet's header, if that much has arrived.
    #[inline(always)]
    pub fn peek(&self, ring: &impl Words) -> Option<Header> {
        let [first, second] = [0, 1].map(|i| ring.load(self.position.slot(i)));
        let fresh = first.tag() == self.position.tag(0) && second.tag() == self.position.tag(1);
        fresh.then(|| Header::from_sides(first.side(), second.side()))
    }

    /// Takes the next packet if all of it has arrived. The caller knows its length, which is
    /// `payload`'s; after `None`, `payload` holds nothing of use.
    #[inline(always)]
    pub fn try_receive(&mut self, ring: &impl Words, payload: &mut [u8]) -> Option<Header> {
        let (at, bytes) = (self.position, payload.len());
        let (mut sides, mut stale) = ([0; 2], 0);
        // No early exit: the lines' cache misses overlap.
        for line in 0..packet::lines(bytes) {
            let first = line * LINE_WORDS;
            let (slot, tag) = (at.slot(first), at.tag(first));
            for i in first..first + LINE_WORDS {
                let word = ring.load(slot + i - first);
                stale |= word.tag() ^ tag;
                if let Some(side) = sides.get_mut(i) {
                    *side = word.side();
                }
                let data = word.payload().to_le_bytes();
                let rest = payload.get_mut(i * WORD_PAYLOAD..).unwrap_or_default();
                match rest.first_chunk_mut() {
                    Some(whole) => *whole = data,
                    None => rest.iter_mut().zip(data).for_each(|(to, from)| *to = from),
                }
            }
        }
        if stale != 0 {
            return None;
        }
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
        landed: RefCell<Vec<Word>>,
        flying: RefCell<Vec<(usize, Word)>>,
    }

    impl Words for Slow {
        fn load(&self, slot: usize) -> Word {
            self.landed.borrow()[slot]
        }
        fn store(&self, slot: usize, word: Word) {
            self.flying.borrow_mut().push((slot, word));
        }
        fn fence(&self, _: Ordering) {}
    }

    #[test]
    fn a_packet_is_refused_until_its_last_word_lands_across_position_wrap() {
        let ring = Slow { landed: RefCell::new(vec![Word(0); RING_WORDS]), flying: RefCell::default() };
        let (mut sender, mut receiver) = (Sender::default(), Receiver::default());
        let mut rng = fastrand::Rng::with_seed(1);
        let (mut lines, mut id) = (0, 0);
        while lines < 3 << 16 {
            let len = if rng.u8(..8) == 0 { rng.usize(..=MAX_INLINE) } else { rng.usize(..40) };
            let sent: Vec<u8> = (0..len).map(|_| rng.u8(..)).collect();
            let bell = sender.send(&ring, 7, id, 0, &sent);
            assert!(receiver.position.is_behind(bell));

            let mut flying = ring.flying.take();
            let (slot, word) = flying.swap_remove(rng.usize(..flying.len()));
            flying.into_iter().for_each(|(slot, word)| ring.landed.borrow_mut()[slot] = word);
            let mut got = vec![0; len];
            assert_eq!(receiver.try_receive(&ring, &mut got), None);

            ring.landed.borrow_mut()[slot] = word;
            let old_bell = receiver.position.bell();
            assert_eq!(receiver.try_receive(&ring, &mut got), Some(Header { method: 7, bytes: len as u16, id }));
            assert_eq!(got, sent);
            assert!(!receiver.position.is_behind(bell) && !receiver.position.is_behind(old_bell));
            (lines, id) = (lines + packet::lines(len), id + 1);
        }
    }
}
