//! The very inputs on which rustc's back end or NVIDIA's assembler is known to go wrong, with the right answers.

use core::hint::black_box;

use crate::data::Text;
use crate::record::Known;

shard! {
    Regressions, "regressions";

    narrow_stores_of_a_double() => {
        let bits = (black_box(0.1f64) + black_box(0.1)).to_bits();
        Known(black_box((bits as u32, bits as u16, bits as u8)) == (0x9999_999a, 0x999a, 0x9a))
    };
    narrow_stores_of_a_single() => {
        let bits = (black_box(0.1f32) + black_box(0.1)).to_bits();
        Known(black_box((bits as u16, bits as u8)) == (0xcccd, 0xcd))
    };
    sort_24() => {
        let mut values: [u32; 24] = black_box(core::array::from_fn(|i| i as u32 * 7 % 24));
        values.sort_unstable();
        Known(values.into_iter().eq(0..24))
    };
    sort_slice_of_21() => {
        let mut values: [u32; 32] = black_box(core::array::from_fn(|i| i as u32 * 5 % 21));
        values[..black_box(21)].sort_unstable();
        Known(values.into_iter().take(21).eq(0..21))
    };
    large_float_remainder() => Known(black_box(1e10f32) % 360.0 == 280.0);
    saturating_abs_of_min() => Known(black_box(black_box(i16::MIN).saturating_abs() as i32) == 32767);
    unsigned_abs_of_min_as_float() => Known(black_box(black_box(i32::MIN).unsigned_abs() as f32) == 2_147_483_648.0);
    unwrap_of_try_from() => Known(u8::try_from(black_box(200u32)).unwrap() == 200);
    slice_equality() => Known(black_box(&b"dwell"[..]) == black_box(&b"indwell"[2..]));
    i128_as_f64() => Known(black_box(-1i128 << 64) as f64 == -18_446_744_073_709_551_616.0);
    recursion_11_deep() => Known(nested_sum(black_box(11)) == 66);
    formatted_float() => Known(Text::of(format_args!("{}", black_box(0.1f64) + 0.2)).as_str() == "0.30000000000000004");
}

/// The sum of the numbers up to `depth`, with an array in each frame.
#[inline(never)]
fn nested_sum(depth: u32) -> u32 {
    let frame = black_box([depth; 24]);
    if depth == 0 { 0 } else { nested_sum(depth - 1) + black_box(&frame)[23] }
}
