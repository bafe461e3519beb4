//! The hardware layer's packed and approximate arithmetic, in PTX.

use super::compiler::{keep_converged, sm};
use crate::primitives::HalfFormat;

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

/// `1 / x.sqrt()`, as [`exp2`].
#[inline(always)]
pub fn reciprocal_root(x: f32) -> f32 {
    pure!("rsqrt.approx.ftz.f32 {}, {};", x)
}

/// The logarithm to base 2, as [`exp2`].
#[inline(always)]
pub fn log2(x: f32) -> f32 {
    pure!("lg2.approx.ftz.f32 {}, {};", x)
}

/// The sine, as [`exp2`].
#[inline(always)]
pub fn sin(x: f32) -> f32 {
    pure!("sin.approx.ftz.f32 {}, {};", x)
}

/// The cosine, as [`exp2`].
#[inline(always)]
pub fn cos(x: f32) -> f32 {
    pure!("cos.approx.ftz.f32 {}, {};", x)
}

/// As [`narrow_halves`] for `bf16`, where there is an instruction for it.
#[inline(always)]
pub fn narrow_bfloats(low: f32, high: f32) -> Option<u32> {
    if sm() < 80 { None } else { Some(pure!("cvt.rn.bf16x2.f32 {0}, {2}, {1};", low, high)) }
}

/// Runs `mma.m16n8k16` on the tensor cores, where there are such. Each argument is this lane's fragment of that matrix, and
/// all 32 lanes must be alive and call it together.
#[inline(always)]
pub fn multiply_fragments(format: HalfFormat, a: [u32; 4], b: [u32; 2], mut sums: [f32; 4]) -> Option<[f32; 4]> {
    if sm() < 80 {
        return None;
    }
    // The instruction wants `a` in four neighbouring registers, where two loads have not put it. ptxas would copy it there for
    // each use and wait for the last one to end. An operation that it cannot drop makes one copy that all uses share.
    let zero: u32 = pure!("mov.u32 {}, %ctaid.z;");
    let a = a.map(|word| word ^ zero);
    macro_rules! multiply {
        ($types:literal) => {
            core::arch::asm!(
                concat!("mma.sync.aligned.m16n8k16.row.col.f32.", $types, ".f32"),
                "{{{0}, {1}, {2}, {3}}}, {{{4}, {5}, {6}, {7}}}, {{{8}, {9}}}, {{{0}, {1}, {2}, {3}}};",
                inout(reg32) sums[0], inout(reg32) sums[1], inout(reg32) sums[2], inout(reg32) sums[3],
                in(reg32) a[0], in(reg32) a[1], in(reg32) a[2], in(reg32) a[3], in(reg32) b[0], in(reg32) b[1],
                options(nomem, nostack),
            )
        };
    }
    keep_converged();
    // SAFETY: the instruction reads and writes registers, no more.
    unsafe {
        match format {
            HalfFormat::F16 => multiply!("f16.f16"),
            HalfFormat::Bf16 => multiply!("bf16.bf16"),
        }
    }
    Some(sums)
}
