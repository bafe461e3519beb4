//! Loops whose shape in the machine code matters.

use core::mem::MaybeUninit;
use core::{hint, iter};

use crate::hardware;

/// Calls `step` with each index below `N`, as straight code, and gives the results. `N` is 256 at most.
///
/// An array stays in registers only while every index into it is a constant, and each call's index is one. The loads of all
/// the calls can also be in flight together.
///
/// ```
/// use dwell_gpu::unrolled;
///
/// let weights = [1.0, 2.0, 3.0];
/// let squares: [f32; 3] = unrolled(|i| weights[i] * weights[i]);
/// let mut sum = 0.0;
/// unrolled::<3, _>(|i| sum += squares[i]);
/// assert_eq!(sum, 14.0);
/// ```
#[inline(always)]
#[doc(alias = "pragma unroll", alias = "unroll")]
pub fn unrolled<const N: usize, R>(mut step: impl FnMut(usize) -> R) -> [R; N] {
    /// Repeats code for each `$i` below 16.
    macro_rules! sixteen {
        ($i:ident => $code:expr) => { sixteen!($i => $code; 0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15) };
        ($i:ident => $code:expr; $($number:literal)*) => {$({ const $i: usize = $number; $code })*};
    }

    /// Fills the sixteen results from `16 * GROUP` on, as far as there are such.
    #[inline(always)]
    fn fill<const N: usize, const GROUP: usize, R>(
        results: &mut [MaybeUninit<R>; N],
        step: &mut impl FnMut(usize) -> R,
    ) {
        sixteen!(I => if const { 16 * GROUP + I < N } {
            results[16 * GROUP + I].write(step(16 * GROUP + I));
        });
    }

    const { assert!(N <= 256, "`unrolled` takes 256 steps at most; nest two, or put one in a loop") };
    let mut results = [const { MaybeUninit::uninit() }; N];
    sixteen!(GROUP => if const { 16 * GROUP < N } {
        fill::<N, GROUP, R>(&mut results, &mut step);
    });
    // SAFETY: every result has been written, and a `MaybeUninit` has the layout of its value and never drops it.
    unsafe { results.as_ptr().cast::<[R; N]>().read() }
}

/// The same items, for a loop that must not be unrolled.
///
/// The GPU's assembler unrolls most loops fourfold. Where a loop takes only a few turns, or a different number in each lane,
/// that costs time and registers. A short loop whose length is a small constant is written out all the same.
///
/// ```
/// assert_eq!(dwell_gpu::rolled(2..5).sum::<u32>(), 9);
/// ```
#[inline(always)]
#[doc(alias = "nounroll")]
pub fn rolled<I: IntoIterator>(items: I) -> impl Iterator<Item = I::Item> {
    items.into_iter().inspect(|_| hardware::keep_rolled())
}

/// Calls `step` with each index below `count`, in a loop whose body is long, such as one over a model's layers.
///
/// The compiler works out before a loop whatever is the same in each turn, and keeps that in registers. For a long body there are
/// too few, and they spill. Out of this loop it moves nothing.
///
/// ```
/// let mut sum = 0;
/// dwell_gpu::unhoisted(4, |i| sum += i);
/// assert_eq!(sum, 6);
/// ```
#[inline(always)]
#[doc(alias = "LICM", alias = "spill")]
pub fn unhoisted(count: usize, mut step: impl FnMut(usize)) {
    let mut index = 0;
    loop {
        hardware::hoist_nothing();
        hardware::keep_rolled();
        if index == count {
            return;
        }
        step(index);
        index += 1;
    }
}

/// The most that [`strided`] counts to.
pub(super) const MOST_STRIDED: usize = 1 << 31;

/// The numbers below `end` from `first` on, in steps of up to 1,024. It counts in 32 bits, which `step_by` would not.
#[inline(always)]
#[track_caller]
pub(super) fn strided(first: usize, end: usize, step: usize) -> impl Iterator<Item = usize> {
    assert!(end <= MOST_STRIDED, "a warp shares out 2^31 indices at most");
    let mut next = first as u32;
    iter::from_fn(move || {
        let item = next;
        next = next.wrapping_add(step as u32);
        (item < end as u32).then(|| {
            // SAFETY: `end` fits 32 bits. Saying so spares the caller its own checks against `end`.
            unsafe { hint::assert_unchecked((item as usize) < end) };
            item as usize
        })
    })
}
