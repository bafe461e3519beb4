//! The hardware layer's packed and approximate arithmetic, on the CPU. The host may use it too.

use core::array;

use half::f16;

use crate::primitives::HalfFormat;

pub fn dot4(a: u32, b: u32, sum: u32) -> u32 {
    let pairs = a.to_le_bytes().into_iter().zip(b.to_le_bytes());
    pairs.fold(sum, |sum, (a, b)| sum.wrapping_add(u32::from(a) * u32::from(b)))
}

pub fn abs_diff4(a: u32, b: u32) -> u32 {
    u32::from_le_bytes(array::from_fn(|i| a.to_le_bytes()[i].abs_diff(b.to_le_bytes()[i])))
}

pub fn mul_add(a: f32, b: f32, c: f32) -> f32 {
    a.mul_add(b, c)
}

pub fn mul_add_halves(a: u32, b: u32, c: u32) -> u32 {
    let [a, b, c] = [a, b, c].map(widen_halves);
    narrow_halves(a[0] * b[0] + c[0], a[1] * b[1] + c[1])
}

#[inline]
pub fn narrow_halves(low: f32, high: f32) -> u32 {
    u32::from(f16::from_f32(high).to_bits()) << 16 | u32::from(f16::from_f32(low).to_bits())
}

pub fn widen_halves(pair: u32) -> [f32; 2] {
    [pair as u16, (pair >> 16) as u16].map(|bits| f16::from_bits(bits).to_f32())
}

fn flushed(x: f32) -> f32 {
    if x.is_subnormal() { 0.0 } else { x }
}

pub fn exp2(x: f32) -> f32 {
    flushed(x.exp2())
}

pub fn reciprocal(x: f32) -> f32 {
    flushed(x.recip())
}

pub fn reciprocal_root(x: f32) -> f32 {
    flushed(x).sqrt().recip()
}

pub fn log2(x: f32) -> f32 {
    flushed(x).log2()
}

pub fn sin(x: f32) -> f32 {
    flushed(x).sin()
}

pub fn cos(x: f32) -> f32 {
    x.cos()
}

pub fn narrow_bfloats(_low: f32, _high: f32) -> Option<u32> {
    None
}

pub fn multiply_fragments(_format: HalfFormat, _a: [u32; 4], _b: [u32; 2], _sums: [f32; 4]) -> Option<[f32; 4]> {
    None
}
