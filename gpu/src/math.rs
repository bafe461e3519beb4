//! Fast approximations, from the GPU's special function units.
//!
//! ```
//! use dwell_gpu::math;
//!
//! assert!((math::exp(1.0) - 2.718_281_7).abs() < 1e-6);
//! assert_eq!([math::tanh(0.0), math::tanh(1e9), math::sigmoid(-1e9)], [0.0, 1.0, 0.0]);
//! ```

use core::f32::consts::LOG2_E;

use crate::hardware;

/// `e` to the power of `x`. The relative error is below 10⁻⁵, and a result below 2⁻¹²⁶ is 0.
#[inline(always)]
pub fn exp(x: f32) -> f32 {
    hardware::exp2(x * LOG2_E)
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
