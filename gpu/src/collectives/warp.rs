//! Collectives over the 32 lanes of a warp.

use bytemuck::Pod;
use dwell_shared::tagged;

use super::loops;
use super::number::Number;
use super::per_lane::{Lane, PerLane};
use super::target::Target;
use crate::hardware;
use crate::primitives::{Fold, WARP};

/// One warp's part in [`Block::warps`](crate::Block::warps). Its lanes run the closure's body with
/// the same values, and differ only inside [`each_lane`](Self::each_lane). That method of `Block` has an example.
pub struct Warp<T> {
    pub(super) targets: T,
    pub(super) lane: Lane<'static>,
    /// How many warps the block has.
    warps: usize,
    /// Whether no lane can have panicked by itself since all 32 were last counted.
    pub(super) is_known_whole: bool,
}

impl<T: Target> Warp<T> {
    #[inline(always)]
    pub(super) fn new(targets: T, lane: Lane<'static>, lanes: usize) -> Self {
        Self { targets, lane, warps: lanes / WARP, is_known_whole: false }
    }

    /// Its number in the block.
    #[inline(always)]
    pub fn index(&self) -> usize {
        self.lane.index() / WARP
    }

    /// This warp's share of the indices below `count`: its own number, and on from there in steps of the number of warps.
    ///
    /// ```
    /// # use dwell_gpu::*;
    /// # fn example(block: &mut Block, matrix: Rows<f32>, mut sums: SliceMut<f32>) {
    /// // A warp for each row, and a lane for every 32nd column.
    /// block.warps(&mut sums, |warp| {
    ///     for r in warp.stride(matrix.len()) {
    ///         let row = &matrix[r];
    ///         let parts = warp.each_lane(|lane, _| lane.stride(row.len()).map(|c| row[c]).sum::<f32>());
    ///         let sum = warp.sum(&parts);
    ///         warp.once(|sums| sums[r].set(sum));
    ///     }
    /// });
    /// # }
    /// ```
    ///
    /// # Panics
    ///
    /// If `count` is above 2³¹.
    #[inline(always)]
    #[track_caller]
    pub fn stride(&self, count: usize) -> impl Iterator<Item = usize> + use<T> {
        loops::strided(self.index(), count, self.warps)
    }

    /// Runs `work` for each index below `count`, spread over the warp's lanes. The warp's later closures see its writes.
    ///
    /// # Panics
    ///
    /// If `count` is above 2³¹.
    #[inline(always)]
    #[track_caller]
    pub fn for_each(&mut self, count: usize, work: impl Fn(usize, T::View<'_>) + Sync) {
        let share = self.lane.stride(count);
        // SAFETY: `Block::warps` holds the barriers, and a view cannot leave `work`.
        self.apart(|_, targets| share.for_each(|i| work(i, unsafe { targets.view() })));
    }

    /// Runs `work` on every lane. The warp's later closures see its writes.
    #[inline(always)]
    #[track_caller]
    pub fn each_lane<R: Pod>(&mut self, work: impl Fn(Lane<'_>, T::View<'_>) -> R + Sync) -> PerLane<R> {
        // SAFETY: `Block::warps` holds the barriers, and the view cannot leave `work`.
        PerLane(self.apart(|lane, targets| work(lane, unsafe { targets.view() })))
    }

    /// Runs the user's code on each lane by itself, and then publishes what it wrote to the warp.
    #[inline(always)]
    #[track_caller]
    pub(super) fn apart<R>(&mut self, work: impl FnOnce(Lane<'_>, &mut T) -> R) -> R {
        let _inside = self.enter();
        let result = work(self.lane, &mut self.targets);
        if T::SHARED {
            hardware::warp_barrier();
        }
        result
    }

    /// Enters a collective that runs a closure of the user's, in which a lane may panic while the others go on.
    #[inline(always)]
    #[track_caller]
    fn enter(&mut self) -> impl Sized + use<T> {
        self.is_known_whole = false;
        hardware::collective()
    }

    /// One bit for each lane, the first lane's lowest, which is set if `vote` holds there.
    ///
    /// ```
    /// # use dwell_gpu::*;
    /// # fn example(warp: &mut Warp<()>, values: PerLane<f32>) {
    /// let first_negative = warp.ballot(|lane| values.get(lane) < 0.0).trailing_zeros();
    /// # }
    /// ```
    #[inline(always)]
    #[track_caller]
    #[doc(alias = "ballot_sync")]
    pub fn ballot(&mut self, vote: impl Fn(Lane<'_>) -> bool + Sync) -> u32 {
        let _inside = self.enter();
        hardware::ballot(vote(self.lane))
    }

    /// Whether `vote` holds on any lane.
    #[inline(always)]
    #[track_caller]
    pub fn any(&mut self, vote: impl Fn(Lane<'_>) -> bool + Sync) -> bool {
        self.ballot(vote) != 0
    }

    /// Whether `vote` holds on every lane.
    #[inline(always)]
    #[track_caller]
    pub fn all(&mut self, vote: impl Fn(Lane<'_>) -> bool + Sync) -> bool {
        !self.any(|lane| !vote(lane))
    }

    /// The number of lanes on which `vote` holds.
    #[inline(always)]
    #[track_caller]
    pub fn count(&mut self, vote: impl Fn(Lane<'_>) -> bool + Sync) -> usize {
        self.ballot(vote).count_ones() as usize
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
        let _inside = self.enter();
        let from = from(self.lane);
        assert!(from < WARP, "no such lane in a warp");
        PerLane(shuffle(values.0, from))
    }

    /// Combines the lanes' values in lane order. `combine` should be associative.
    #[inline(always)]
    #[track_caller]
    pub fn reduce<V: Pod>(&mut self, values: &PerLane<V>, combine: impl Fn(V, V) -> V + Sync) -> V {
        let _inside = self.enter();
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
        let _inside = self.enter();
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
