//! The dice that order a strict machine's turns.
//!
//! A block's dice are seeded afresh at each barrier, and its count of barriers at each request. So a seed
//! repeats a handler's order however many empty polls came before it.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::vec::Vec;

use fastrand::Rng;

pub struct Turns {
    seed: u64,
    /// For each block, and last for the order of the blocks: the dice, the request, and the barriers since.
    places: Vec<(Rng, [u64; 2])>,
}

impl Turns {
    pub fn new(seed: u64, blocks: usize) -> Self {
        Self { seed, places: std::vec![(Rng::with_seed(seed), [0; 2]); blocks + 1] }
    }

    pub fn dice(&mut self, place: usize) -> &mut Rng {
        &mut self.places[place].0
    }

    pub fn begin(&mut self, place: usize, request: u64) {
        self.places[place].1 = [request, 0];
    }

    pub fn pass_barrier(&mut self, place: usize) {
        let ((dice, count), mut hasher) = (&mut self.places[place], DefaultHasher::new());
        count[1] += 1;
        (self.seed, place, *count).hash(&mut hasher);
        dice.seed(hasher.finish());
    }
}
