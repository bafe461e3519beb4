//! The least few of many keys.

use dwell_macros::State;

use super::{array::OnChip, block::Block, warp};
use crate::hardware;
use crate::primitives::{Fold, WARP};

const CANDIDATES: usize = 256;

/// Finds up to `K` least keys in order, and holds them. `K` is 32 at most. It takes about 2.5 KiB on chip.
///
/// A key is typically a score above an index, which makes it unique.
///
/// ```
/// use dwell_gpu::{Block, Slice, TopK};
///
/// /// The place of the third least value.
/// fn third(block: &mut Block, top: &mut TopK<4>, values: Slice<u32>) -> u32 {
///     top.select(block, values.len(), 3, |i| u64::from(values.get(i)) << 32 | i as u64);
///     top.get(2) as u32
/// }
/// ```
#[derive(State)]
pub struct TopK<const K: usize> {
    /// The least key that each warp has seen.
    leaders: OnChip<u64, WARP>,
    candidates: OnChip<u64, CANDIDATES>,
    least: OnChip<u64, K>,
}

impl<const K: usize> TopK<K> {
    /// Stands for no key, both from `key` and from [`get`](Self::get).
    pub const NONE: u64 = u64::MAX;

    /// Makes one that holds no keys.
    #[inline(always)]
    #[track_caller]
    pub fn new(block: &mut Block) -> Self {
        const { assert!(K <= WARP, "`TopK` finds 32 keys at most") };
        let none = |_| Self::NONE;
        Self { leaders: block.on_chip(none), candidates: block.on_chip(none), least: block.on_chip(none) }
    }

    /// Finds the `k` least of `key(i)` for `i` below `count`, or all if there are fewer.
    ///
    /// `key` is called two or more times for each `i`, so it should be cheap. Its keys must differ, and not change.
    ///
    /// # Panics
    ///
    /// If `k` is above `K`.
    #[inline(always)]
    #[track_caller]
    pub fn select(&mut self, block: &mut Block, count: usize, k: usize, key: impl Fn(usize) -> u64 + Sync) {
        assert!(k <= K, "`TopK` has no room for that many keys");
        let Self { leaders, candidates, least } = self;
        let lanes = block.lanes();
        block.warps(&mut *leaders, |warp| {
            let own = warp.each_lane(|lane, _| {
                let mut i = lane.index();
                let mut least = Self::NONE;
                while i < count {
                    least = least.min(key(i));
                    i += lanes;
                }
                least
            });
            let index = warp.index();
            let leader = warp.min(&own);
            warp.each_lane(|_, leaders| leaders.set(index, leader));
        });

        // At least `k` keys are as low as the `k`th leader, and usually few more.
        // Each warp works that out for itself, which takes no barrier.
        let own = hardware::lane() % WARP;
        let is_among = rank(leaders, lanes / WARP, own) < k;
        let mut bound = warp::fold(Fold::Max, if is_among { leaders.get(own) } else { 0 }).min(Self::NONE - 1);
        let found = loop {
            let found = block.append(count, candidates, |i| Some(key(i)).filter(|&key| key <= bound));
            if found <= CANDIDATES {
                break found;
            }
            let lower =
                block.max(CANDIDATES, |i| if rank(candidates, CANDIDATES, i) < k { candidates.get(i) } else { 0 });
            assert!(lower < bound, "the keys of a `TopK` must differ");
            bound = lower;
        };
        block.for_each(found.max(K), least, |i, least| {
            let (place, key) =
                if i < found { (rank(candidates, found, i), candidates.get(i)) } else { (i, Self::NONE) };
            if place < K {
                least.set(place, if place < k { key } else { Self::NONE });
            }
        });
    }

    /// The key that `place` others are below. Panics unless that is below `K`.
    #[inline(always)]
    #[track_caller]
    pub fn get(&self, place: usize) -> u64 {
        self.least.get(place)
    }
}

/// How many of the first `count` keys are less than key `i`.
#[inline(always)]
fn rank<const N: usize>(keys: &OnChip<u64, N>, count: usize, i: usize) -> usize {
    (0..count).map(|other| u32::from(keys.get(other) < keys.get(i))).sum::<u32>() as usize
}
