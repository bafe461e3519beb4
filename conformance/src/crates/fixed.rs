//! Fixed-point numbers. The answers are from the examples in the crate's README.

use core::hint::black_box;

use fixed::types::{I4F4, I4F12, I16F16, I20F12, I32F32, I64F64, U8F8};

use crate::data::{Text, digest};
use crate::record::Known;

shard! {
    Fixed, "fixed";

    known_division() => {
        let quotient = I20F12::from_num(black_box(19)) / black_box(3);
        Known(Text::of(format_args!("{quotient}")).as_str() == "6.3333" && quotient.ceil().to_num::<i32>() == 7)
    };
    known_precision() => {
        let one = I4F4::from_num(black_box(1));
        Known((one / 5 * 17).to_bits() == 51 && I4F4::from_num(I4F12::from(one) / 5 * 17).to_bits() == 54)
    };
    narrow(a: i8, b: i8) => {
        let (a, b) = (I4F4::from_bits(a), I4F4::from_bits(b));
        digest((a.saturating_mul(b), a.checked_div(b), a.saturating_abs(), a.wrapping_round()))
    };
    half(a: i16, b: i16) => {
        let (a, b) = (I4F12::from_bits(a), I4F12::from_bits(b));
        digest((a.overflowing_mul(b), a.checked_rem_euclid(b), a.saturating_neg(), U8F8::saturating_from_num(a)))
    };
    word(a: i32, b: i32) => {
        let (a, b) = (I16F16::from_bits(a), I16F16::from_bits(b));
        digest((a.wrapping_mul(b), a.checked_div(b), a.checked_sqrt(), a.checked_int_log10()))
    };
    wide(a: i128, b: i128) => {
        let (a, b) = (I64F64::from_bits(a), I64F64::from_bits(b));
        digest((a.overflowing_mul(b), a.checked_div(b)))
    };
    from_float(a: f64) => I32F32::checked_from_num(a).map(I32F32::to_bits);
    to_float(a: i64) => I32F32::from_bits(a).to_num::<f32>();
    through_text(a: i32) => {
        let text = Text::of(format_args!("{:.3}", I16F16::from_bits(a)));
        text.as_str().parse().ok().map(I20F12::to_bits)
    };
}
