//! Views of arrays, votes, and on-chip memory that is given back.

use dwell_gpu::{Block, F32x4, OnChip, Slice, SliceMut, State, rolled, unrolled};

/// The tables that [`Views`] can hold.
pub const TABLES: usize = 4;

#[derive(State)]
pub struct Views {
    first: OnChip<u32>,
    second: OnChip<u32>,
    third: OnChip<u32>,
    fourth: OnChip<u32>,
    ring: OnChip<u32, 96>,
}

#[dwell_gpu::service(lanes = 96)]
impl Views {
    fn init(block: &mut Block) -> Self {
        let [first, second, third, fourth] = unrolled(|_| OnChip::default());
        Self { first, second, third, fourth, ring: block.on_chip(|i| i as u32) }
    }

    /// Replaces a table by one of `len` copies of `value`, and gives the sum of each.
    pub fn reload(&mut self, block: &mut Block, which: u32, len: u32, value: u32) -> [u32; TABLES] {
        let tables = [&mut self.first, &mut self.second, &mut self.third, &mut self.fourth];
        let table = &mut *tables[which as usize];
        block.free(table);
        *table = block.alloc(len as usize, |_| value);
        tables.map(|table| block.sum(table.len(), |i| table[i]))
    }

    /// Writes the transpose of a matrix, with a warp for each row.
    pub fn transpose(&mut self, block: &mut Block, from: Slice<u16>, mut to: SliceMut<u16>, width: u32) {
        let from = from.rows(width);
        block.warps(&mut to, |warp| {
            for r in warp.stride(from.len()) {
                warp.for_each(from.width(), |c, to| to.rows(from.len())[c][r].set(from[r][c]));
            }
        });
    }

    /// Doubles the floats four at a time, which leaves out the last few.
    pub fn double(&mut self, block: &mut Block, mut values: SliceMut<f32>) {
        block.for_each(values.len() / 4, &mut values, |i, values| {
            let four = &values.cast::<F32x4>()[i];
            four.set(<[f32; 4]>::from(four.get()).map(|x| 2.0 * x).into());
        });
    }

    /// Reads the ring in one of several ways, in the last lane alone.
    pub fn look(&mut self, block: &mut Block, how: u32, a: i32, b: u32) -> u32 {
        let ring = &self.ring;
        let plain: &[u32] = ring;
        let seen = block.each_lane((), |lane, ()| match how {
            _ if lane.index() < 95 => 0,
            0 => ring[a],
            1 => rolled(&ring[a as u32..b]).sum(),
            2 => ring.rows(b)[a].iter().sum(),
            3 => plain[a as usize],
            _ => plain[a as usize..b as usize].iter().sum(),
        });
        block.broadcast(&seen, 95)
    }

    /// Turns the ring by a warp, `turns` times. Later warps read later, so a missing barrier would let the first overwrite.
    pub fn turn(&mut self, block: &mut Block, turns: u32) -> [u32; 96] {
        for _ in 0..turns {
            let next = block.each_lane((), |lane, ()| {
                let steps = 1 + 96 * (lane.index() / 32);
                (0..steps).fold(lane.index(), |at, _| (at + 31 + usize::from(self.ring[at] < 96)) % 96)
            });
            let moved = block.each_lane((), |lane, ()| self.ring[next.get(lane)]);
            block.each_lane(&mut self.ring, |lane, ring| ring[lane.index()].set(moved.get(lane)));
        }
        core::array::from_fn(|i| self.ring[i])
    }

    /// The block's `any`, `all` and `count` of the flags, with its ballot in `bits`.
    pub fn vote(&mut self, block: &mut Block, flags: Slice<u8>, mut bits: SliceMut<u32>) -> [u32; 3] {
        let is_set = |i: usize| flags[i] != 0;
        block.ballot(flags.len(), &mut bits, is_set);
        let (any, all) = (block.any(flags.len(), is_set), block.all(flags.len(), is_set));
        [any.into(), all.into(), block.count(flags.len(), is_set) as u32]
    }

    /// Each warp's `any`, `all`, `count` and `ballot` of the bits of its word.
    pub fn vote_in_warps(&mut self, block: &mut Block, words: &[u32; 3], mut results: SliceMut<[u32; 4]>) {
        block.warps(&mut results, |warp| {
            let index = warp.index();
            let is_set = |lane: dwell_gpu::Lane| words[index] >> lane.in_warp() & 1 != 0;
            let votes =
                [warp.any(is_set).into(), warp.all(is_set).into(), warp.count(is_set) as u32, warp.ballot(is_set)];
            warp.once(|results| results[index].set(votes));
        });
    }
}
