//! The smallest service: a table that stays on the chip between calls.
#![no_std]

use dwell_gpu::{Block, OnChip, State};

/// The service's state.
#[derive(State)]
pub struct Scores {
    table: OnChip<f32, 1024>,
}

#[dwell_gpu::service(lanes = 128)]
impl Scores {
    fn init(block: &mut Block) -> Self {
        Self { table: block.on_chip(|i| i as f32) }
    }

    /// Multiplies every score, and returns their sum.
    pub fn scale(&mut self, block: &mut Block, by: f32) -> f32 {
        block.update(&mut self.table, |_, x| x * by);
        block.sum(1024, |i| self.table.get(i))
    }
}
