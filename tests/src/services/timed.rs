//! Services that the benchmarks call from Python too.

use dwell_gpu::{Block, State};

/// A service with no state, which does the same work as the C++ baseline.
#[derive(State)]
pub struct Ping;

#[dwell_gpu::service]
impl Ping {
    fn init(_: &mut Block) -> Self {
        Self
    }

    /// Adds one to each word.
    pub fn ping(&mut self, words: [u32; 8]) -> [u32; 8] {
        words.map(|word| word.wrapping_add(1))
    }
}

/// A service whose calls keep its block at work.
#[derive(State)]
pub struct Busy;

#[dwell_gpu::service]
impl Busy {
    fn init(_: &mut Block) -> Self {
        Self
    }

    /// Takes `microseconds`, and gives them back.
    pub fn work(&mut self, block: &mut Block, microseconds: u32) -> u32 {
        let start = block.now();
        while block.now() - start < u64::from(microseconds) * 1000 {}
        microseconds
    }
}
