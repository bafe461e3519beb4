//! Bulk data.

use dwell_gpu::{Block, Kept, OnChip, Slice, SliceMut, State};

#[derive(State)]
pub struct Store {
    kept: Kept<u32>,
    payload: OnChip<u64, 5000>,
}

#[dwell_gpu::service(lanes = 1024)]
impl Store {
    fn init(block: &mut Block) -> Self {
        Self { kept: Kept::default(), payload: block.on_chip(|_| 0) }
    }

    pub fn sum(&mut self, block: &mut Block, words: Slice<u64>) -> u64 {
        block.sum(words.len(), |i| words.get(i))
    }

    pub fn exchange(&mut self, new: Kept<u32>) -> Kept<u32> {
        core::mem::replace(&mut self.kept, new)
    }

    pub fn double_kept(&mut self, block: &mut Block) {
        block.update(&mut self.kept, |_, word| 2 * word);
    }

    /// If the packet is good, answers with the next id and one added to each word, and returns 1.
    pub fn increment(&mut self, block: &mut Block, id: u64, packet: Slice<u64>, mut answer: SliceMut<u64>) -> u32 {
        let Some(len) = block.open_packet(packet, id, &mut self.payload) else { return 0 };
        block.seal_packet(&mut answer, id + 1, len, |i| self.payload.get(i) + 1);
        1
    }
}
