//! Pools of device memory and of pinned memory.
//!
//! Freeing either waits for every kernel, and pinning holds the driver's lock. Both disturb services, so they are done seldom.

use std::collections::{BTreeMap, HashMap, VecDeque};

/// Smaller blocks are cut from pieces of this size, and a larger one is a piece of its own, of a multiple of it.
pub const PIECE: usize = 2 << 20;
const SMALLEST: usize = 256;

/// One allocation of the driver's, as its address and its bytes.
pub type Extent = (u64, usize);

struct Piece {
    bytes: usize,
    /// The size of its blocks, and those that are not in use.
    block: usize,
    free: Vec<u64>,
}

impl Piece {
    fn is_idle(&self) -> bool {
        self.free.len() * self.block == self.bytes
    }
}

/// Tracks which blocks of one kind of memory are free. Its owner allocates and frees the pieces.
pub struct Pool {
    pieces: BTreeMap<u64, Piece>,
    /// For each size of block, the pieces that have a free one.
    open: HashMap<usize, Vec<u64>>,
    /// The pieces that have no block in use, oldest first.
    idle: VecDeque<Extent>,
    /// The most bytes in those.
    most_idle: usize,
}

fn block_size(bytes: usize) -> usize {
    if bytes < PIECE { bytes.next_power_of_two().max(SMALLEST) } else { bytes.next_multiple_of(PIECE) }
}

/// The size of a new piece for a block of `bytes`.
pub fn piece_size(bytes: usize) -> usize {
    block_size(bytes).max(PIECE)
}

impl Pool {
    pub fn new(most_idle: usize) -> Self {
        Self { pieces: BTreeMap::new(), open: HashMap::new(), idle: VecDeque::new(), most_idle }
    }

    /// The address of a free block of at least `bytes`, if there is one.
    pub fn take(&mut self, bytes: usize) -> Option<u64> {
        let open = self.open.get_mut(&block_size(bytes))?;
        let start = *open.last()?;
        let piece = self.pieces.get_mut(&start)?;
        if piece.is_idle() {
            self.idle.retain(|&(idle, _)| idle != start);
        }
        if piece.free.len() == 1 {
            open.pop();
        }
        piece.free.pop()
    }

    /// Adds a new piece of [`piece_size`], whose first block is taken for `bytes`.
    pub fn add(&mut self, start: u64, bytes: usize) {
        let block = block_size(bytes);
        let bytes = piece_size(bytes);
        let free = Vec::from_iter((start..start + bytes as u64).step_by(block).skip(1));
        if !free.is_empty() {
            self.open.entry(block).or_default().push(start);
        }
        self.pieces.insert(start, Piece { bytes, block, free });
    }

    /// Takes a block back, and gives the pieces that the pool has no more room for.
    #[must_use]
    pub fn give_back(&mut self, address: u64) -> Vec<Extent> {
        let (&start, piece) = self.pieces.range_mut(..=address).next_back().expect("the block came from this pool");
        if piece.free.is_empty() {
            self.open.entry(piece.block).or_default().push(start);
        }
        piece.free.push(address);
        if !piece.is_idle() {
            return Vec::new();
        }
        // One that is too large to keep must not push the others out first.
        if piece.bytes > self.most_idle {
            self.idle.push_front((start, piece.bytes));
        } else {
            self.idle.push_back((start, piece.bytes));
        }
        self.trim(self.most_idle)
    }

    /// Gives up the oldest idle pieces, until the rest have `most` bytes at most.
    #[must_use]
    pub fn trim(&mut self, most: usize) -> Vec<Extent> {
        let mut idle_bytes: usize = self.idle.iter().map(|&(_, bytes)| bytes).sum();
        let mut surplus = Vec::new();
        while let Some((start, bytes)) = self.idle.pop_front_if(|_| idle_bytes > most) {
            let piece = self.pieces.remove(&start).expect("an idle piece is one of the pool's");
            self.open.entry(piece.block).or_default().retain(|&open| open != start);
            idle_bytes -= bytes;
            surplus.push((start, bytes));
        }
        surplus
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Takes a block, from a new piece at `end` if need be.
    fn take(pool: &mut Pool, end: &mut u64, bytes: usize) -> u64 {
        pool.take(bytes).unwrap_or_else(|| {
            pool.add(*end, bytes);
            std::mem::replace(end, *end + piece_size(bytes) as u64)
        })
    }

    #[test]
    fn blocks_of_every_size_stay_only_up_to_the_cap() {
        for bytes in [4096, 1 << 20, PIECE, PIECE + 1, 9 * PIECE] {
            let mut pool = Pool::new(8 * PIECE);
            let mut end = 0;
            let blocks = Vec::from_iter((0..(64 * PIECE).div_ceil(bytes)).map(|_| take(&mut pool, &mut end, bytes)));
            let freed: usize = blocks.into_iter().flat_map(|block| pool.give_back(block)).map(|(_, bytes)| bytes).sum();
            assert_eq!(end as usize - freed, if bytes > 8 * PIECE { 0 } else { 8 * PIECE }, "blocks of {bytes}");
        }
    }

    #[test]
    fn blocks_in_use_never_overlap_each_other_or_a_freed_piece() {
        let mut pool = Pool::new(4 * PIECE);
        let mut end = 0;
        let mut dice = fastrand::Rng::with_seed(1);
        let mut used: Vec<Extent> = Vec::new();
        let mut freed: Vec<Extent> = Vec::new();
        let overlaps = |a: &Extent, b: &Extent| a.0 < b.0 + b.1 as u64 && b.0 < a.0 + a.1 as u64;
        for _ in 0..5000 {
            if used.len() < 20 {
                let bytes = 1 + (dice.usize(..3 * PIECE) >> dice.u32(..6));
                let block = (take(&mut pool, &mut end, bytes), bytes);
                assert!(!used.iter().chain(&freed).any(|other| overlaps(&block, other)));
                used.push(block);
            } else {
                let surplus = pool.give_back(used.swap_remove(dice.usize(..20)).0);
                assert!(!surplus.iter().any(|piece| used.iter().any(|block| overlaps(piece, block))));
                freed.extend(surplus);
            }
        }
        assert!(!freed.is_empty());
    }
}
