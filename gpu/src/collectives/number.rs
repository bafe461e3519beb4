//! The numbers that the hardware can reduce and update atomically.

use bytemuck::Pod;

use self::sealed::Update;
use crate::hardware;
use crate::hardware::atomic::{AtomicI32, AtomicI64, AtomicU32, AtomicU64, Ordering::Relaxed};
use crate::primitives::Fold;

/// `u32`, `i32`, `u64`, `i64`, `f32` or `f64`.
pub trait Number: Pod + Sync + sealed::Arithmetic {}

/// `u32`, `i32`, `u64` or `i64`.
pub trait Integer: Number + sealed::Bits {}

pub(crate) mod sealed {
    use super::Fold;

    pub trait Arithmetic: Sized {
        fn identity(fold: Fold) -> Self;

        fn combine(fold: Fold, a: Self, b: Self) -> Self;

        /// Reduces over the warp, if the hardware has a faster way than shuffles.
        #[inline(always)]
        fn fold_warp(self, _fold: Fold) -> Option<Self> {
            None
        }

        /// `to` must be valid and aligned.
        unsafe fn fetch_add(to: *mut Self, value: Self) -> Self;
    }

    pub enum Update {
        Min,
        Max,
        And,
        Or,
        Xor,
        Swap,
    }

    pub trait Bits: Sized {
        /// `to` must be valid and aligned.
        unsafe fn update(to: *mut Self, update: Update, value: Self) -> Self;

        /// `to` must be valid and aligned.
        unsafe fn compare_exchange(to: *mut Self, current: Self, new: Self) -> Result<Self, Self>;
    }
}

macro_rules! combiners {
    ($($name:ident => $fold:ident),*) => {$(
        #[doc = concat!("What `#[child(", stringify!($name), ")]` combines results with.")]
        #[inline(always)]
        pub fn $name<T: Number>(a: T, b: T) -> T {
            T::combine(Fold::$fold, a, b)
        }
    )*};
}

combiners!(sum => Sum, min => Min, max => Max);

#[inline(always)]
fn fold_u64(fold: Fold, value: u64) -> Option<u64> {
    let loser = match fold {
        Fold::Sum => return None,
        Fold::Min => u32::MAX,
        Fold::Max => 0,
    };
    let high = hardware::fold(fold, (value >> 32) as u32)?;
    let low = hardware::fold(fold, if (value >> 32) as u32 == high { value as u32 } else { loser })?;
    Some(u64::from(high) << 32 | u64::from(low))
}

// On the GPU, `core` compiles every read-modify-write as relaxed, whatever ordering is asked for.
// Relaxed is all that these need; an ordered one belongs in the hardware layer.
macro_rules! integers {
    ($($int:ty, $atomic:ty, $fold:path;)*) => {$(
        impl Number for $int {}
        impl Integer for $int {}

        impl sealed::Arithmetic for $int {
            #[inline(always)]
            fn identity(fold: Fold) -> Self {
                [0, Self::MAX, Self::MIN][fold as usize]
            }

            #[inline(always)]
            fn combine(fold: Fold, a: Self, b: Self) -> Self {
                [a.wrapping_add(b), a.min(b), a.max(b)][fold as usize]
            }

            #[inline(always)]
            fn fold_warp(self, fold: Fold) -> Option<Self> {
                // Flipping the sign bit turns signed order into unsigned order.
                let flip = if matches!(fold, Fold::Sum) { 0 } else { Self::MIN };
                Some($fold(fold, (self ^ flip) as _)? as Self ^ flip)
            }

            #[inline(always)]
            unsafe fn fetch_add(to: *mut Self, value: Self) -> Self {
                // SAFETY: `to` is a valid, aligned element of cells, which are accessed only atomically.
                unsafe { <$atomic>::from_ptr(to) }.fetch_add(value, Relaxed)
            }
        }

        impl sealed::Bits for $int {
            #[inline(always)]
            unsafe fn update(to: *mut Self, update: Update, value: Self) -> Self {
                // SAFETY: `to` is a valid, aligned element of cells, which are accessed only atomically.
                let to = unsafe { <$atomic>::from_ptr(to) };
                match update {
                    Update::Min => to.fetch_min(value, Relaxed),
                    Update::Max => to.fetch_max(value, Relaxed),
                    Update::And => to.fetch_and(value, Relaxed),
                    Update::Or => to.fetch_or(value, Relaxed),
                    Update::Xor => to.fetch_xor(value, Relaxed),
                    Update::Swap => to.swap(value, Relaxed),
                }
            }

            #[inline(always)]
            unsafe fn compare_exchange(to: *mut Self, current: Self, new: Self) -> Result<Self, Self> {
                // SAFETY: `to` is a valid, aligned element of cells, which are accessed only atomically.
                unsafe { <$atomic>::from_ptr(to) }.compare_exchange(current, new, Relaxed, Relaxed)
            }
        }
    )*};
}

integers! {
    u32, AtomicU32, hardware::fold;
    i32, AtomicI32, hardware::fold;
    u64, AtomicU64, fold_u64;
    i64, AtomicI64, fold_u64;
}

macro_rules! floats {
    ($($float:ty, $add:path;)*) => {$(
        impl Number for $float {}

        impl sealed::Arithmetic for $float {
            #[inline(always)]
            fn identity(fold: Fold) -> Self {
                [0.0, Self::INFINITY, Self::NEG_INFINITY][fold as usize]
            }

            #[inline(always)]
            fn combine(fold: Fold, a: Self, b: Self) -> Self {
                [a + b, a.min(b), a.max(b)][fold as usize]
            }

            #[inline(always)]
            unsafe fn fetch_add(to: *mut Self, value: Self) -> Self {
                // SAFETY: `to` is a valid, aligned element of cells, which are accessed only atomically.
                unsafe { $add(to, value) }
            }
        }
    )*};
}

floats! {
    f32, hardware::add_f32;
    f64, hardware::add_f64;
}
