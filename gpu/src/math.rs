//! Fast approximations, from the GPU's special function units, and conversions of 16-bit floats.
//!
//! The approximations count a subnormal number as 0, and the simulator's differ from a GPU's within the stated errors. The
//! `libm` crate is slower and accurate.
//!
//! Exact operations are methods of `f32` and `f64`, as with `std`: `sqrt`, `floor`, `ceil`, `trunc`, `fract`, `round`,
//! `round_ties_even`, `mul_add`, `div_euclid` and `rem_euclid`.
//!
//! ```
//! use dwell_gpu::math;
//!
//! assert!((math::exp(1.0) - 2.718_281_7).abs() < 1e-6);
//! assert_eq!([math::tanh(0.0), math::tanh(1e9), math::sigmoid(-1e9)], [0.0, 1.0, 0.0]);
//! ```

use core::f32::consts::{LN_2, LOG2_E};

use bytemuck::Pod;
use half::{bf16, f16};

use crate::hardware;
use crate::primitives::HalfFormat;

/// `e` to the power of `x`. The relative error is below 10⁻⁵, and a result below 2⁻¹²⁶ is 0.
#[inline(always)]
pub fn exp(x: f32) -> f32 {
    hardware::exp2(x * LOG2_E)
}

/// 2 to the power of `x`. The relative error is below 10⁻⁶, and a result below 2⁻¹²⁶ is 0.
#[inline(always)]
pub fn exp2(x: f32) -> f32 {
    hardware::exp2(x)
}

/// The natural logarithm, to within 10⁻⁶ or that share of the result, whichever is more.
#[inline(always)]
#[doc(alias = "__logf")]
pub fn ln(x: f32) -> f32 {
    log2(x) * LN_2
}

/// The logarithm to base 2, as accurate as [`ln`].
#[inline(always)]
pub fn log2(x: f32) -> f32 {
    hardware::log2(x)
}

/// `1 / x`. The relative error is below 10⁻⁶. A division is exact, and takes about ten instructions.
#[inline(always)]
pub fn recip(x: f32) -> f32 {
    hardware::reciprocal(x)
}

/// `1 / x.sqrt()`. The relative error is below 10⁻⁶.
#[inline(always)]
pub fn rsqrt(x: f32) -> f32 {
    hardware::reciprocal_root(x)
}

/// The sine, to within 10⁻⁶ + 2 · 10⁻⁷ · |`x`|.
#[inline(always)]
#[doc(alias = "__sinf")]
pub fn sin(x: f32) -> f32 {
    hardware::sin(x)
}

/// The cosine, as accurate as [`sin`].
#[inline(always)]
pub fn cos(x: f32) -> f32 {
    hardware::cos(x)
}

/// `1 / (1 + exp(-x))`, to within 10⁻⁶.
#[inline(always)]
pub fn sigmoid(x: f32) -> f32 {
    hardware::reciprocal(1.0 + exp(-x))
}

/// The hyperbolic tangent, to within 10⁻⁶.
#[inline(always)]
pub fn tanh(x: f32) -> f32 {
    mul_add(2.0, sigmoid(2.0 * x), -1.0)
}

/// `a * b + c` in one instruction, rounded once. The compiler never fuses them itself.
#[inline(always)]
pub fn mul_add(a: f32, b: f32, c: f32) -> f32 {
    hardware::mul_add(a, b, c)
}

/// [`f16`](struct@f16) or [`bf16`], with conversions on the GPU's own instructions. The `half` crate's own conversions and
/// arithmetic work too, and are slower.
///
/// ```
/// use dwell_gpu::{bf16, f16, math::Half};
///
/// assert_eq!((f16::narrow(2049.0).widen(), bf16::narrow(257.0).widen()), (2048.0, 256.0));
/// ```
pub trait Half: Pod + Sync + sealed::Pairs {
    /// The nearest to `value`.
    #[inline(always)]
    fn narrow(value: f32) -> Self {
        bytemuck::cast(Self::narrow_pair(value, 0.0) as u16)
    }

    /// The same number as an `f32`.
    #[inline(always)]
    fn widen(self) -> f32 {
        Self::widen_pair(bytemuck::cast::<Self, u16>(self).into())[0]
    }
}

pub(crate) mod sealed {
    /// Two numbers in a word, with the first in the low bits.
    pub trait Pairs {
        const FORMAT: super::HalfFormat;

        fn narrow_pair(low: f32, high: f32) -> u32;

        fn widen_pair(pair: u32) -> [f32; 2];
    }
}

impl Half for f16 {}

impl sealed::Pairs for f16 {
    const FORMAT: HalfFormat = HalfFormat::F16;

    #[inline(always)]
    fn narrow_pair(low: f32, high: f32) -> u32 {
        hardware::narrow_halves(low, high)
    }

    #[inline(always)]
    fn widen_pair(pair: u32) -> [f32; 2] {
        hardware::widen_halves(pair)
    }
}

impl Half for bf16 {}

impl sealed::Pairs for bf16 {
    const FORMAT: HalfFormat = HalfFormat::Bf16;

    #[inline(always)]
    fn narrow_pair(low: f32, high: f32) -> u32 {
        let bits = |value| u32::from(bf16::from_f32(value).to_bits());
        hardware::narrow_bfloats(low, high).unwrap_or_else(|| bits(high) << 16 | bits(low))
    }

    #[inline(always)]
    fn widen_pair(pair: u32) -> [f32; 2] {
        [f32::from_bits(pair << 16), f32::from_bits(pair & 0xFFFF_0000)]
    }
}
