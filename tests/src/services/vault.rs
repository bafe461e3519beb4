//! The service in `tests/tests/suite/vault-1.snapshot`, which has every kind of state.
//!
//! Its methods, state and options must not change, or that snapshot would no longer suit it.

use dwell_gpu::{Block, Kept, OnChip, PerLane, SharedBuffer, State};

/// What each block has for itself.
#[derive(State)]
struct Shelf {
    steps: u64,
    own: PerLane<[u16; 3]>,
    fixed: OnChip<u64, 5>,
    /// It is freed and made again with another length at each step, which leaves free stretches before `last`.
    changing: OnChip<u32>,
    last: OnChip<u32>,
}

impl Shelf {
    /// Changes everything, in a way that depends on all of it, and gives the count of steps and a digest.
    #[inline(always)]
    fn step(&mut self, block: &mut Block, extra: u64) -> [u64; 2] {
        self.steps += 1;
        let steps = self.steps;
        let arrays = block.sum(self.changing.len(), |i| u64::from(self.changing[i]) * (i as u64 + 1))
            + block.sum(self.last.len(), |i| u64::from(self.last[i]));
        block.each_lane(&mut self.own, |lane, own| {
            *own = [own[1], own[2], own[0].wrapping_add(lane.index() as u16) ^ steps as u16]
        });
        let [first, _, third] = block.broadcast(&self.own, steps as usize % 64).map(u64::from);
        let digest = (self.fixed[steps as usize % 5] ^ arrays)
            .wrapping_mul(31)
            .wrapping_add(first << 16 | third)
            .wrapping_add(extra);
        block.update(&mut self.fixed, |i, old| old.wrapping_mul(3).wrapping_add(digest >> i));
        block.free(&mut self.changing);
        self.changing = block.alloc(1 + digest as usize % 40, |i| (digest >> i) as u32);
        [steps, digest]
    }
}

#[derive(State)]
pub struct Vault {
    shelf: Shelf,
    kept: Kept<u32>,
    table: SharedBuffer<u16>,
}

/// The `spare_on_chip` that it needs.
pub const SPARE: usize = 512;

#[dwell_gpu::service(lanes = 64, workers = all, flows = 4)]
impl Vault {
    fn init(block: &mut Block) -> Self {
        let seed = block.worker().map_or(0, |worker| worker as u64 + 1);
        let own = block.each_lane((), |lane, ()| [lane.index() as u16, seed as u16, 7]);
        let fixed = block.on_chip(|i| seed + i as u64);
        let changing = block.alloc(30, |i| i as u32);
        let shelf = Shelf { steps: 0, own, fixed, changing, last: block.alloc(3, |i| 9 * i as u32) };
        Self { shelf, kept: Kept::default(), table: block.shared_buffer() }
    }

    pub fn keep(&mut self, new: Kept<u32>) -> Kept<u32> {
        core::mem::replace(&mut self.kept, new)
    }

    pub fn publish(&mut self, block: &mut Block, table: Kept<u16>) -> Kept<u16> {
        self.table.replace(block, table)
    }

    /// Takes a step on the supervisor, with the kept buffer.
    pub fn step(&mut self, block: &mut Block) -> [u64; 2] {
        block.update(&mut self.kept, |i, word| word.wrapping_mul(5).wrapping_add(i as u32));
        let sum = block.sum(self.kept.len(), |i| u64::from(self.kept[i]));
        self.shelf.step(block, sum)
    }

    /// Takes a step on the key's worker, with the shared buffer.
    #[keyed]
    pub fn visit(&mut self, block: &mut Block, _key: u64) -> [u64; 2] {
        let table = self.table.read();
        self.shelf.step(block, table[self.shelf.steps as usize % table.len()].into())
    }
}

/// A vault with more methods, longer messages and fewer flows, so that its arrays lie elsewhere on chip.
#[derive(State)]
pub struct NextVault {
    shelf: Shelf,
    kept: Kept<u32>,
    table: SharedBuffer<u16>,
}

#[dwell_gpu::service(lanes = 64, workers = 2, flows = 1)]
impl NextVault {
    fn init(block: &mut Block) -> Self {
        let (changing, last) = Default::default();
        let shelf = Shelf { steps: 0, own: PerLane::splat([0; 3]), fixed: block.on_chip(|_| 0), changing, last };
        Self { shelf, kept: Kept::default(), table: block.shared_buffer() }
    }

    /// Takes a step of the supervisor's with this extra, where a vault has the sum of its kept buffer.
    pub fn step(&mut self, block: &mut Block, extras: &[u64]) -> [u64; 2] {
        self.shelf.step(block, extras[0])
    }
}
