//! On-chip state that keeps changing, with a field of every other kind.

use dwell_gpu::{Block, OnChip, PerLane, State};

/// The size of a ledger on a GPU that has room for it.
pub const FULL_BYTES: usize = 220 << 10;
pub const LANES: usize = 512;

#[derive(State)]
struct Nested {
    steps: u64,
    own: PerLane<u32>,
}

#[derive(State)]
pub struct Ledger {
    low: OnChip<u32>,
    high: OnChip<u32>,
    nested: Nested,
}

/// What a value at a place adds to the checksum.
fn weight(place: usize, value: u32) -> u32 {
    value.wrapping_mul(2 * place as u32 + 1)
}

fn half_words(bytes: usize) -> usize {
    bytes / 2 / size_of::<u32>()
}

fn first(place: usize) -> u32 {
    (place as u32).wrapping_mul(0x9e37_79b9)
}

#[dwell_gpu::service(lanes = 512)]
impl Ledger {
    fn init(block: &mut Block) -> Self {
        let own = block.each_lane((), |lane, ()| first(lane.index()));
        Self { low: OnChip::default(), high: OnChip::default(), nested: Nested { steps: 0, own } }
    }

    /// Takes `bytes` of spare on-chip memory, a multiple of 32, for its two halves.
    pub fn open(&mut self, block: &mut Block, bytes: u64) {
        let half = half_words(bytes as usize);
        self.low = block.alloc(half, |i| first(LANES + i));
        self.high = block.alloc(half, |i| first(LANES + half + i));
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
            weight(lane.index(), *own)
        });
        let half = self.low.len();
        let words = block
            .sum(half, |i| weight(LANES + i, self.low.get(i)).wrapping_add(weight(LANES + half + i, self.high.get(i))));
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

impl Model {
    pub fn new(bytes: usize) -> Self {
        let middle = LANES + half_words(bytes);
        let end = middle + half_words(bytes);
        let sum = |places: core::ops::Range<usize>, value: fn(usize) -> u32| {
            places.fold(0u32, |sum, place| sum.wrapping_add(weight(place, value(place))))
        };
        let rates = [LANES..middle, middle..end, 0..LANES].map(|places| sum(places, |_| 1));
        Self { steps: 0, checksum: sum(0..end, first), rates }
    }

    pub fn step(&mut self, low: u32, high: u32) -> [u64; 2] {
        for (rate, amount) in self.rates.into_iter().zip([low, high, 1]) {
            self.checksum = self.checksum.wrapping_add(rate.wrapping_mul(amount));
        }
        self.steps += 1;
        [self.steps, self.checksum.into()]
    }
}
