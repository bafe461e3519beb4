//! The hardware layer's packed and approximate arithmetic, in PTX.

/// Runs instructions that touch no memory and give one value.
macro_rules! pure {
    ($text:literal $(, $input:expr)*) => {{
        let result;
        // SAFETY: they read their inputs and write their result, no more.
        unsafe { core::arch::asm!($text, out(reg32) result $(, in(reg32) $input)*, options(pure, nomem, nostack)) };
        result
    }};
}

/// `sum` plus the products of four pairs of bytes, wrapping.
#[inline(always)]
pub fn dot4(a: u32, b: u32, sum: u32) -> u32 {
    pure!("dp4a.u32.u32 {}, {}, {}, {};", a, b, sum)
}

/// The absolute differences of four pairs of bytes.
#[inline(always)]
pub fn abs_diff4(a: u32, b: u32) -> u32 {
    pure!("vabsdiff4.u32.u32.u32 {}, {}, {}, {};", a, b, 0u32)
}

/// `a * b + c`, rounded once.
#[inline(always)]
pub fn mul_add(a: f32, b: f32, c: f32) -> f32 {
    pure!("fma.rn.f32 {}, {}, {}, {};", a, b, c)
}

/// As [`mul_add`], on two pairs of half-precision numbers.
#[inline(always)]
pub fn mul_add_halves(a: u32, b: u32, c: u32) -> u32 {
    pure!("fma.rn.f16x2 {}, {}, {}, {};", a, b, c)
}

/// Rounds two numbers to half precision, with the first in the low bits.
#[inline(always)]
pub fn narrow_halves(low: f32, high: f32) -> u32 {
    pure!("{{ .reg .b16 l, h; cvt.rn.f16.f32 l, {1}; cvt.rn.f16.f32 h, {2}; mov.b32 {0}, {{l, h}}; }}", low, high)
}

/// The reverse of [`narrow_halves`].
#[inline(always)]
pub fn widen_halves(pair: u32) -> [f32; 2] {
    [
        pure!("{{ .reg .b16 l, h; mov.b32 {{l, h}}, {1}; cvt.f32.f16 {0}, l; }}", pair),
        pure!("{{ .reg .b16 l, h; mov.b32 {{l, h}}, {1}; cvt.f32.f16 {0}, h; }}", pair),
    ]
}

/// 2 to the power of `x`, nearly. Subnormal numbers count as 0.
#[inline(always)]
pub fn exp2(x: f32) -> f32 {
    pure!("ex2.approx.ftz.f32 {}, {};", x)
}

/// `1 / x`, as [`exp2`].
#[inline(always)]
pub fn reciprocal(x: f32) -> f32 {
    pure!("rcp.approx.ftz.f32 {}, {};", x)
}
