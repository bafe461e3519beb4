//! 220 KiB of on-chip state that keeps changing, with a field of every other kind.

use dwell_gpu::{Block, OnChip, PerLane, State};

pub const WORDS: usize = (220 << 10) / 4;
pub const LANES: usize = 512;

#[derive(State)]
struct Nested {
    steps: u64,
    own: PerLane<u32>,
}

#[derive(State)]
pub struct Ledger {
    low: OnChip<u32, { WORDS / 2 }>,
    high: OnChip<u32, { WORDS / 2 }>,
    nested: Nested,
}

/// What a value at a place adds to the checksum.
fn weight(place: usize, value: u32) -> u32 {
    value.wrapping_mul(2 * place as u32 + 1)
}

fn first(place: usize) -> u32 {
    (place as u32).wrapping_mul(0x9e37_79b9)
}

#[dwell_gpu::service(lanes = 512)]
impl Ledger {
    fn init(block: &mut Block) -> Self {
        let own = block.each_lane((), |lane, ()| first(WORDS + lane.index()));
        let (low, high) = (block.on_chip(first), block.on_chip(|i| first(WORDS / 2 + i)));
        Self { low, high, nested: Nested { steps: 0, own } }
    }

    /// Adds `low` to all of one half and `high` to all of the other, leaving a half alone for 0. Returns
    /// the number of this step and the checksum.
    pub fn step(&mut self, block: &mut Block, low: u32, high: u32) -> [u64; 2] {
        if low != 0 {
            block.update(&mut self.low, |_, word| word.wrapping_add(low));
        }
        if high != 0 {
            block.update(&mut self.high, |_, word| word.wrapping_add(high));
        }
        self.nested.steps += 1;
        let own = block.each_lane(&mut self.nested.own, |lane, own| {
            *own = own.wrapping_add(1);
            weight(WORDS + lane.index(), *own)
        });
        let words =
            block.sum(WORDS / 2, |i| weight(i, self.low.get(i)).wrapping_add(weight(WORDS / 2 + i, self.high.get(i))));
        [self.nested.steps, words.wrapping_add(block.reduce_lanes(&own, 0, u32::wrapping_add)).into()]
    }
}

/// What [`Ledger::step`] must return, worked out without the words.
pub struct Model {
    steps: u64,
    checksum: u32,
    /// What adding 1 to the low half, the high half and the lanes' values adds to the checksum.
    rates: [u32; 3],
}

impl Default for Model {
    fn default() -> Self {
        let sum = |places: core::ops::Range<usize>, value: fn(usize) -> u32| {
            places.fold(0u32, |sum, place| sum.wrapping_add(weight(place, value(place))))
        };
        let rates = [0..WORDS / 2, WORDS / 2..WORDS, WORDS..WORDS + LANES].map(|places| sum(places, |_| 1));
        Self { steps: 0, checksum: sum(0..WORDS + LANES, first), rates }
    }
}

impl Model {
    pub fn step(&mut self, low: u32, high: u32) -> [u64; 2] {
        for (rate, amount) in self.rates.into_iter().zip([low, high, 1]) {
            self.checksum = self.checksum.wrapping_add(rate.wrapping_mul(amount));
        }
        self.steps += 1;
        [self.steps, self.checksum.into()]
    }
}
