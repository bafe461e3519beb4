//! The service that `compute.c` calls.
#![cfg_attr(target_os = "cuda", no_std)]

use dwell_gpu::{Block, SliceMut, State};

#[derive(State)]
struct Stepper {
    steps: u64,
}

#[dwell_gpu::service(lanes = 128)]
impl Stepper {
    fn init(_: &mut Block) -> Self {
        Self { steps: 0 }
    }

    /// Adds `amount` to every value, and gives the number of steps so far.
    pub fn step(&mut self, block: &mut Block, mut values: SliceMut<u32>, amount: u32) -> u64 {
        block.update(&mut values, |_, value| value + amount);
        self.steps += 1;
        self.steps
    }
}

dwell_gpu::export!(Stepper);
