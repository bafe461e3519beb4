//! Checksummed packets, worked by all lanes.

use dwell_shared::checksummed::{self, HEADER_WORDS};

use super::Block;
use crate::collectives::array::{Array, Slice, SliceMut};
use crate::collectives::per_lane::PerLane;

impl Block {
    /// Copies the payload of a [`checksummed`] packet to the start of `payload`, and returns its length
    /// if the packet is whole, has this id and fits. After `None`, `payload` holds nothing of use.
    ///
    /// The copy is what is checked, so a packet that changes meanwhile cannot slip through.
    #[inline(always)]
    #[track_caller]
    pub fn open_packet<A: Array<Item = u64>>(&mut self, packet: Slice<u64>, id: u64, payload: &mut A) -> Option<usize> {
        let room = packet.len().checked_sub(HEADER_WORDS)?;
        let [found @ .., capacity] =
            self.once(&mut *payload, |payload| [packet.get(0), packet.get(1), packet.get(2), payload.len() as u64]);
        let len = Some(found[1] as usize).filter(|&len| found[0] == id && len <= room.min(capacity as usize))?;
        let sum = self.writing(payload, |block, payload| {
            // SAFETY: `writing` holds the barriers.
            let payload = unsafe { payload.cells() };
            let mut sum = 0u64;
            block.stride(len, |i| {
                let word = packet.get(HEADER_WORDS + i);
                payload.set(i, word);
                sum = sum.wrapping_add(checksummed::term(i, word));
            });
            block.reduce_lanes(&PerLane(sum), 0, u64::wrapping_add)
        });
        (found[2] == checksummed::header(id, len, sum)[2]).then_some(len)
    }

    /// Writes a [`checksummed`] packet whose payload has `word(i)` for each `i` below `len`. Panics if
    /// `packet` has no room.
    ///
    /// # Panics
    ///
    /// If the packet has no room for its header and `len` words.
    #[inline(always)]
    #[track_caller]
    pub fn seal_packet(&mut self, packet: &mut SliceMut<u64>, id: u64, len: usize, word: impl Fn(usize) -> u64 + Sync) {
        assert!(len.saturating_add(HEADER_WORDS) <= packet.len(), "the packet has no room for its header and payload");
        self.for_each(len, &mut *packet, |i, packet| packet.set(HEADER_WORDS + i, word(i)));
        let header =
            checksummed::header(id, len, self.sum(len, |i| checksummed::term(i, packet.get(HEADER_WORDS + i))));
        self.once(packet, |packet| (0..HEADER_WORDS).for_each(|i| packet.set(i, header[i])));
    }
}
