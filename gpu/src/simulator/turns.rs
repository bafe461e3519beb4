//! The random generators that order a strict machine's turns.
//!
//! A block's generator is seeded afresh at each barrier, and its count of barriers restarts at each request. So a seed
//! repeats a handler's order however many empty polls came before it.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::vec::Vec;

use fastrand::Rng;

pub struct Turns {
    seed: u64,
    /// One for each block, and a last one for the order of the blocks.
    places: Vec<BlockOrder>,
}

#[derive(Clone)]
struct BlockOrder {
    generator: Rng,
    request: u64,
    /// Those passed since the request began.
    barriers: u64,
}

impl Turns {
    pub fn new(seed: u64, blocks: usize) -> Self {
        let order = BlockOrder { generator: Rng::with_seed(seed), request: 0, barriers: 0 };
        Self { seed, places: std::vec![order; blocks + 1] }
    }

    pub fn generator(&mut self, place: usize) -> &mut Rng {
        &mut self.places[place].generator
    }

    pub fn begin(&mut self, place: usize, request: u64) {
        self.places[place].request = request;
        self.places[place].barriers = 0;
    }

    pub fn pass_barrier(&mut self, place: usize) {
        let order = &mut self.places[place];
        order.barriers += 1;
        let mut hasher = DefaultHasher::new();
        (self.seed, place, [order.request, order.barriers]).hash(&mut hasher);
        order.generator.seed(hasher.finish());
    }
}
