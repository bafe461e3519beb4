//! Counting the bytes of a buffer, with atomics on chip.

use dwell_gpu::{Block, OnChip, Slice, SliceMut, State, U8x16};

/// A count for each byte value.
#[derive(State)]
pub struct Histogram {
    counts: OnChip<u32, 256>,
}

#[dwell_gpu::service(lanes = 1024)]
impl Histogram {
    fn init(block: &mut Block) -> Self {
        Self { counts: block.on_chip(|_| 0) }
    }

    /// Writes the counts, and gives the nanoseconds that took.
    pub fn run(&mut self, block: &mut Block, text: Slice<U8x16>, mut result: SliceMut<u32>) -> u64 {
        let start = block.now();
        block.update(&mut self.counts, |_, _| 0);
        block.for_each(text.len(), &mut self.counts, |i, counts| {
            for byte in <[u8; 16]>::from(text[i]) {
                counts[byte].fetch_add(1);
            }
        });
        block.update(&mut result, |i, _| self.counts[i]);
        block.now() - start
    }
}
