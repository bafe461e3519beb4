//! Types that one instruction loads, with arithmetic on all their parts at once.

use bytemuck::{Pod, Zeroable};
use half::{bf16, f16};

use crate::hardware;
use crate::math::{Half, sealed::Pairs};

/// Sixteen bytes. Its alignment makes reading one a single access.
///
/// ```
/// use dwell_gpu::U8x16;
///
/// let (a, b) = (U8x16::from([3; 16]), U8x16::from([5; 16]));
/// assert_eq!((a.dot(b), a.squared_distance(b)), (240, 64));
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C, align(16))]
pub struct U8x16([u32; 4]);

impl U8x16 {
    /// The sum of the products of matching bytes.
    #[inline(always)]
    pub fn dot(self, other: Self) -> u32 {
        (0..4).fold(0, |sum, i| hardware::dot4(self.0[i], other.0[i], sum))
    }

    /// The sum of the squared differences of matching bytes.
    #[inline(always)]
    pub fn squared_distance(self, other: Self) -> u32 {
        let difference = Self(core::array::from_fn(|i| hardware::abs_diff4(self.0[i], other.0[i])));
        difference.dot(difference)
    }
}

/// Four `f32`s. Its alignment makes reading one a single access.
///
/// ```
/// use dwell_gpu::F32x4;
///
/// let (a, b) = (F32x4::from([1.0, 2.0, 3.0, 4.0]), F32x4::from([2.0; 4]));
/// assert_eq!((a.dot(b), a.squared_distance(b)), (20.0, 6.0));
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Pod, Zeroable)]
#[repr(C, align(16))]
pub struct F32x4([f32; 4]);

impl F32x4 {
    /// The sum of the products of matching parts.
    #[inline(always)]
    pub fn dot(self, other: Self) -> f32 {
        (1..4).fold(self.0[0] * other.0[0], |sum, i| hardware::mul_add(self.0[i], other.0[i], sum))
    }

    /// The sum of the squared differences of matching parts.
    #[inline(always)]
    pub fn squared_distance(self, other: Self) -> f32 {
        let difference = Self(core::array::from_fn(|i| self.0[i] - other.0[i]));
        difference.dot(difference)
    }
}

/// Eight half-precision numbers, which have 11 significant bits and reach 65,504. Its alignment makes
/// reading one a single access.
///
/// ```
/// use dwell_gpu::F16x8;
///
/// let (a, b) = (F16x8::from([0.5; 8]), F16x8::from([2049.0; 8]));
/// assert_eq!((<[f32; 8]>::from(b), a.dot(b)), ([2048.0; 8], 8192.0));
/// ```
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C, align(16))]
pub struct F16x8([u32; 4]);

impl F16x8 {
    /// The sum of the products of matching parts, in a third of the instructions of [`dot_f32`](Self::dot_f32).
    ///
    /// **The even and the odd products are each summed in half precision**, so the sums keep three digits and overflow past
    /// 65,504. Eight 130s with themselves give infinity.
    #[inline(always)]
    pub fn dot(self, other: Self) -> f32 {
        let sums = (0..4).fold(0, |sums, i| hardware::mul_add_halves(self.0[i], other.0[i], sums));
        let [even, odd] = hardware::widen_halves(sums);
        even + odd
    }
}

/// Eight `bf16`s, which have 8 significant bits and the range of an `f32`. Its alignment makes reading one a single access.
///
/// ```
/// use dwell_gpu::Bf16x8;
///
/// let (a, b) = (Bf16x8::from([130.0; 8]), Bf16x8::from([257.0; 8]));
/// assert_eq!((<[f32; 8]>::from(b), a.dot_f32(a)), ([256.0; 8], 135_200.0));
/// ```
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C, align(16))]
pub struct Bf16x8([u32; 4]);

/// [`F16x8`] or [`Bf16x8`]. `bytemuck::cast` turns one into an array of its parts, and back.
pub trait HalfChunk: Pod + Sync + Into<[f32; 8]> + sealed::EightHalves {
    /// The type of its eight parts.
    type Part: Half;
}

mod sealed {
    pub trait EightHalves {}
}

/// Adds the products of matching parts to `sum`, one by one.
#[inline(always)]
pub(super) fn add_products<C: HalfChunk>(sum: f32, a: C, b: C) -> f32 {
    let (a, b): ([f32; 8], [f32; 8]) = (a.into(), b.into());
    (0..8).fold(sum, |sum, i| hardware::mul_add(a[i], b[i], sum))
}

macro_rules! half_chunks {
    ($($chunk:ty: $part:ty),*) => {$(
        impl sealed::EightHalves for $chunk {}

        impl HalfChunk for $chunk {
            type Part = $part;
        }

        impl $chunk {
            /// The sum of the products of matching parts, worked out in `f32`.
            #[inline(always)]
            pub fn dot_f32(self, other: Self) -> f32 {
                add_products(-0.0, self, other)
            }
        }

        /// Rounds each to the nearest.
        impl From<[f32; 8]> for $chunk {
            #[inline(always)]
            fn from(values: [f32; 8]) -> Self {
                Self(core::array::from_fn(|i| <$part>::narrow_pair(values[2 * i], values[2 * i + 1])))
            }
        }

        impl From<$chunk> for [f32; 8] {
            #[inline(always)]
            fn from(packed: $chunk) -> Self {
                bytemuck::cast(packed.0.map(<$part>::widen_pair))
            }
        }
    )*};
}

half_chunks!(F16x8: f16, Bf16x8: bf16);

macro_rules! casts {
    ($($packed:ty: $array:ty),*) => {$(
        impl From<$array> for $packed {
            #[inline(always)]
            fn from(parts: $array) -> Self {
                bytemuck::cast(parts)
            }
        }

        impl From<$packed> for $array {
            #[inline(always)]
            fn from(packed: $packed) -> Self {
                bytemuck::cast(packed)
            }
        }
    )*};
}

casts!(U8x16: [u8; 16], F32x4: [f32; 4]);
