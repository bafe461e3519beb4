//! What `dwell-gpu` adds for single lanes, and defines exactly: 16-bit floats, packed arithmetic and loops of a fixed shape.
//! On the host these are the simulator's forms.

use dwell_gpu::math::Half;
use dwell_gpu::{Bf16x8, F16x8, Rows, U8x16, bf16, f16, rolled, unrolled};

/// Eight numbers, so that each part of a chunk gets another.
fn parts(a: f32, b: f32) -> [f32; 8] {
    [a, b, -b, 1.5, b, -3.0, a, a]
}

shard! {
    Packed, "packed";
    uniform {
        through_f16(a: f32) => f16::narrow(a).widen();
        through_bf16(a: f32) => bf16::narrow(a).widen();
    }
    widen_f16(a: u16) => f16::from_bits(a).widen();
    widen_bf16(a: u16) => bf16::from_bits(a).widen();
    tie_of_f16(a: u16) => f16::narrow(f32::from_bits(u32::from(a) << 12 | 0x3000_0000)).to_bits();
    tie_of_bf16(a: u16) => bf16::narrow(f32::from_bits(u32::from(a) << 16 | 0x8000)).widen();
    product_of_f16s(a: u16, b: u16) => (f16::from_bits(a) * f16::from_bits(b)).to_f32();
    sum_of_bf16s(a: u16, b: u16) => (bf16::from_bits(a) + bf16::from_bits(b)).to_f32();
    part_of_f16x8(a: f32, b: f32, i: u8) => <[f32; 8]>::from(F16x8::from(parts(a, b)))[usize::from(i % 8)];
    part_of_bf16x8(a: f32, b: f32, i: u8) => <[f32; 8]>::from(Bf16x8::from(parts(a, b)))[usize::from(i % 8)];
    dot_of_f16x8(a: f32, b: f32) => F16x8::from(parts(a, b)).dot_f32(parts(b, 0.1).into());
    dot_of_bf16x8(a: f32, b: f32) => Bf16x8::from(parts(a, b)).dot_f32(parts(b, 0.1).into());
    dot_of_bytes(a: u128, b: u128) => U8x16::from(a.to_le_bytes()).dot(b.to_le_bytes().into());
    distance_of_bytes(a: u128, b: u128) => U8x16::from(a.to_le_bytes()).squared_distance(b.to_le_bytes().into());
    unrolled_in_order(a: u64) => unrolled::<19, _>(|i| a >> i).into_iter().fold(0u64, |all, one| all.wrapping_mul(3) ^ one);
    rolled_in_order(a: u32, n: u8) => rolled(0..n).fold(a, |all, i| all.rotate_left(5) ^ u32::from(i));
    row_of_bytes(a: u128, width: u8, row: u8) => {
        let bytes = a.to_le_bytes();
        let rows = Rows::new(&bytes, width % 16 + 1);
        rows[usize::from(row) % rows.len()].iter().fold(0u32, |all, &byte| all.rotate_left(7) ^ u32::from(byte))
    };
}
