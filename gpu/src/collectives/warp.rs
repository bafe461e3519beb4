//! Collectives over the 32 lanes of a warp.

use bytemuck::Pod;
use dwell_shared::tagged;

use super::number::Number;
use super::per_lane::{Lane, PerLane};
use super::target::Target;
use crate::hardware;
use crate::primitives::{Fold, WARP};

/// One warp's part in [`Block::warps`](crate::Block::warps). Its lanes run the closure's body with
/// the same values, and differ only inside [`each_lane`](Self::each_lane). That method of `Block` has an example.
pub struct Warp<T> {
    pub(crate) targets: T,
}

impl<T: Target> Warp<T> {
    /// Its number in the block.
    #[inline(always)]
    pub fn index(&self) -> usize {
        hardware::lane() / WARP
    }

    /// Runs `work` on every lane. The warp's later closures see its writes.
    #[inline(always)]
    #[track_caller]
    pub fn each_lane<R: Pod>(&mut self, work: impl Fn(Lane<'_>, T::View<'_>) -> R + Sync) -> PerLane<R> {
        let _inside = hardware::collective();
        // SAFETY: `Block::warps` holds the barriers, and the view cannot leave `work`.
        let result = work(Lane::new(), unsafe { self.targets.view() });
        if T::SHARED {
            hardware::warp_barrier();
        }
        PerLane(result)
    }

    /// Runs `work` on the warp's first lane, and gives every lane the result.
    #[inline(always)]
    #[track_caller]
    pub fn once<R: Pod>(&mut self, work: impl Fn(T::View<'_>) -> R + Sync) -> R {
        let result = self.each_lane(|lane, view| if lane.in_warp() == 0 { work(view) } else { R::zeroed() });
        self.broadcast(&result, 0)
    }

    /// The value of the warp's lane `from`.
    ///
    /// # Panics
    ///
    /// Unless `from` is below 32.
    #[inline(always)]
    #[track_caller]
    pub fn broadcast<V: Pod>(&mut self, values: &PerLane<V>, from: usize) -> V {
        self.shuffle(values, |_| from).0
    }

    /// Gives each lane the value of the warp's lane that `from` names.
    ///
    /// # Panics
    ///
    /// Unless that lane's number is below 32.
    #[inline(always)]
    #[track_caller]
    #[doc(alias = "shfl_sync")]
    pub fn shuffle<V: Pod>(&mut self, values: &PerLane<V>, from: impl Fn(Lane<'_>) -> usize + Sync) -> PerLane<V> {
        let _inside = hardware::collective();
        let from = from(Lane::new());
        assert!(from < WARP, "no such lane in a warp");
        PerLane(shuffle(values.0, from))
    }

    /// Combines the lanes' values in lane order. `combine` should be associative.
    #[inline(always)]
    #[track_caller]
    pub fn reduce<V: Pod>(&mut self, values: &PerLane<V>, combine: impl Fn(V, V) -> V + Sync) -> V {
        let _inside = hardware::collective();
        reduce(values.0, combine)
    }

    /// The sum of the lanes' values. Integers wrap.
    #[inline(always)]
    #[track_caller]
    pub fn sum<V: Number>(&mut self, values: &PerLane<V>) -> V {
        let _inside = hardware::collective();
        fold(Fold::Sum, values.0)
    }

    /// The least of the lanes' values.
    #[inline(always)]
    #[track_caller]
    pub fn min<V: Number>(&mut self, values: &PerLane<V>) -> V {
        let _inside = hardware::collective();
        fold(Fold::Min, values.0)
    }

    /// The greatest of the lanes' values.
    #[inline(always)]
    #[track_caller]
    pub fn max<V: Number>(&mut self, values: &PerLane<V>) -> V {
        let _inside = hardware::collective();
        fold(Fold::Max, values.0)
    }

    /// Gives each lane the combination of the values before its own, and the first lane `identity`.
    #[inline(always)]
    #[track_caller]
    pub fn scan<V: Pod>(&mut self, values: &PerLane<V>, identity: V, combine: impl Fn(V, V) -> V + Sync) -> PerLane<V> {
        let _inside = hardware::collective();
        PerLane(scan(values.0, identity, combine).0)
    }
}

#[inline(always)]
pub(crate) fn shuffle<V: Pod>(value: V, from: usize) -> V {
    tagged::map_payloads(value, |word| hardware::shuffle(word, from))
}

#[inline(always)]
pub(crate) fn reduce<V: Pod>(value: V, combine: impl Fn(V, V) -> V) -> V {
    reduce_groups(WARP, value, combine)
}

/// Reduces within each group of `width` lanes, which is a power of two.
#[inline(always)]
pub(crate) fn reduce_groups<V: Pod>(width: usize, mut value: V, combine: impl Fn(V, V) -> V) -> V {
    let lane = hardware::lane();
    // In 32 bits, since Rust-CUDA miscounts the bits of a 64-bit integer.
    for level in 0..(width as u32).ilog2() {
        let other = shuffle(value, lane ^ 1 << level);
        // Partners put the operands in the same order, so all lanes end with the same bits.
        let (first, second) = if lane & 1 << level == 0 { (value, other) } else { (other, value) };
        value = combine(first, second);
    }
    value
}

#[inline(always)]
pub(crate) fn fold<V: Number>(fold: Fold, value: V) -> V {
    match value.fold_warp(fold) {
        Some(folded) => folded,
        None => reduce(value, |a, b| V::combine(fold, a, b)),
    }
}

/// This lane's prefix, without and with its own value.
#[inline(always)]
pub(crate) fn scan<V: Pod>(mut value: V, identity: V, combine: impl Fn(V, V) -> V) -> (V, V) {
    let lane = hardware::lane() % WARP;
    for level in 0..const { WARP.ilog2() } {
        let earlier = shuffle(value, lane.wrapping_sub(1 << level));
        if lane >= 1 << level {
            value = combine(earlier, value);
        }
    }
    let before = shuffle(value, lane.wrapping_sub(1));
    (if lane == 0 { identity } else { before }, value)
}
