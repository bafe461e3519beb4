//! The service. A row's *key* is its distance above its number, so keys order rows with ties broken.

use dwell_gpu::{Block, OnChip, Slice, State, U8x16, WARP};

/// The most neighbours in one reply.
pub const PAGE: usize = 16;
const LANES: usize = 1024;
const CANDIDATES: usize = 256;

#[derive(State)]
pub struct Index {
    /// Chunk `c` of row `r` is at `c * rows + r`, so that neighbouring lanes read neighbouring chunks.
    chunks: OnChip<U8x16>,
    distances: OnChip<u32>,
    /// The least key that each warp has seen.
    leaders: OnChip<u64, { LANES / WARP }>,
    candidates: OnChip<u64, CANDIDATES>,
    page: OnChip<u64, PAGE>,
}

#[dwell_gpu::service(lanes = 1024)]
impl Index {
    fn init(block: &mut Block) -> Self {
        Self {
            chunks: OnChip::default(),
            distances: OnChip::default(),
            leaders: block.on_chip(|_| 0),
            candidates: block.on_chip(|_| 0),
            page: block.on_chip(|_| 0),
        }
    }

    /// Copies `rows` rows of equal width onto the chip.
    pub fn load(&mut self, block: &mut Block, chunks: Slice<U8x16>, rows: u32) {
        let (rows, width) = (rows as usize, chunks.len() / rows as usize);
        self.chunks = block.alloc(chunks.len(), |i| chunks.get(i % rows * width + i / rows));
        self.distances = block.alloc(rows, |_| 0);
    }

    /// The least `k` keys from `from` on, in order. `k` is at most [`PAGE`], and that many must exist.
    pub fn nearest(&mut self, block: &mut Block, from: u64, k: u32, query: &[U8x16]) -> [u64; PAGE] {
        let Self { chunks, distances, leaders, candidates, page } = self;
        let rows = distances.len();

        block.warps((&mut *distances, &mut *leaders), |warp| {
            let least = warp.each_lane(|lane, (distances, _)| {
                let (mut row, mut least) = (lane.index(), u64::MAX);
                while row < rows {
                    let parts = query.iter().enumerate().map(|(c, q)| q.squared_distance(chunks.get(c * rows + row)));
                    let distance = parts.sum();
                    distances.set(row, distance);
                    if key(distance, row) >= from {
                        least = least.min(key(distance, row));
                    }
                    row += LANES;
                }
                least
            });
            let (index, least) = (warp.index(), warp.min(&least));
            warp.each_lane(|_, (_, leaders)| leaders.set(index, least));
        });

        // At least `k` rows are as near as the `k`th leader, and usually few more.
        let mut bound = kth(block, leaders, k);
        let found = loop {
            let wanted = |row| Some(key(distances.get(row), row)).filter(|key| (from..=bound).contains(key));
            match block.append(rows, candidates, wanted) {
                found @ ..=CANDIDATES => break found,
                _ => bound = kth(block, candidates, k),
            }
        };

        block.for_each(found, &mut *page, |i, page| {
            let rank = rank(candidates, found, i) as usize;
            if rank < PAGE {
                page.set(rank, candidates.get(i));
            }
        });
        core::array::from_fn(|i| page.get(i))
    }
}

fn key(distance: u32, row: usize) -> u64 {
    u64::from(distance) << 32 | row as u64
}

/// How many of the first `count` keys are less than key `i`.
#[inline(always)]
fn rank<const N: usize>(keys: &OnChip<u64, N>, count: usize, i: usize) -> u32 {
    (0..count).map(|other| u32::from(keys.get(other) < keys.get(i))).sum()
}

/// The `k`th least key.
#[inline(always)]
fn kth<const N: usize>(block: &mut Block, keys: &OnChip<u64, N>, k: u32) -> u64 {
    block.max(N, |i| if rank(keys, N, i) < k { keys.get(i) } else { 0 })
}
