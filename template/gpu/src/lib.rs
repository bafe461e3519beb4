//! The service. This crate is compiled for the GPU, and for the simulator.
#![no_std]

use dwell_gpu::{Block, Flow, OnChip, Parent, Part, Slice, State};
use shared::Summary;

/// Counts bytes, and keeps the counts on the chip between calls.
#[derive(State)]
pub struct Histogram {
    counts: OnChip<u32, 256>,
}

#[dwell_gpu::service(lanes = 128, workers = 2)]
impl Histogram {
    fn init(block: &mut Block) -> Self {
        Self {
            counts: block.on_chip(|_| 0),
        }
    }

    /// Adds up to 2,048 bytes to the histogram.
    pub fn record(&mut self, block: &mut Block, bytes: &[u8]) -> Summary {
        block.for_each(bytes.len(), &mut self.counts, |i, counts| {
            counts.fetch_add(bytes[i].into(), 1);
        });
        Summary {
            total: block.sum(256, |i| self.counts.get(i)),
            distinct: block.sum(256, |i| u32::from(self.counts.get(i) > 0)),
        }
    }

    /// Counts one byte in a buffer of any length, with a child on every worker.
    pub async fn count(flow: Flow<'_, Self>, text: Slice<'_, u8>, byte: u8) -> u32 {
        flow.run(Self::child().count_part(text, byte)).await
    }

    #[child(sum)]
    fn count_part(block: &mut Block, part: Part, text: Slice<u8>, byte: u8) -> u32 {
        let own = part.of(text.len());
        block.sum(own.len(), |i| u32::from(text.get(own.start + i) == byte))
    }
}
