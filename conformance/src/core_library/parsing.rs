//! Reading numbers and addresses from text.

use core::net::Ipv4Addr;

use crate::data::{Random, Text, digest};

shard! {
    Parsing, "parsing";

    small_integers(seed: u64) => with_text(seed, b"0123456789012-+", 6, |text| {
        digest((text.parse::<i8>().ok(), text.parse::<u8>().ok(), text.parse::<i16>().ok(), text.parse::<u16>().ok()))
    });
    large_integers(seed: u64) => with_text(seed, b"0123456789", 40, |text| {
        digest((text.parse::<i32>().ok(), text.parse::<u64>().ok(), text.parse::<i128>().ok()))
    });
    any_radix(seed: u64, radix: u32) => with_text(seed, b"0101012789afAFz", 14, |text| {
        let radix = 2 + radix % 35;
        digest((i64::from_str_radix(text, radix).ok(), u128::from_str_radix(text, radix).ok()))
    });
    single(seed: u64) => with_text(seed, b"01234567890123456789.e-", 14, |text| text.parse::<f32>().ok());
    double(seed: u64) => with_text(seed, b"0123456789012345678901234567890123456789.e", 40, |text| {
        text.parse::<f64>().ok()
    });
    double_round_trip(a: f64) => Text::of(format_args!("{a:e}")).as_str().parse::<f64>().ok();
    // A number that lies just halfway between two floats takes the parser's slow path.
    halfway(a: f32) => {
        let halfway = f64::from(a).midpoint(a.next_up().into());
        Text::of(format_args!("{halfway:.120e}")).as_str().parse::<f32>().ok()
    };
    address(a: u16, b: u8) => {
        let text = Text::of(format_args!("{b}.{}.0.{}", a % 300, a >> 8));
        text.as_str().parse::<Ipv4Addr>().ok().map(Ipv4Addr::to_bits)
    };
}

/// Calls `work` on up to `longest` letters of an ASCII alphabet.
fn with_text<R>(seed: u64, alphabet: &[u8], longest: usize, work: impl Fn(&str) -> R) -> R {
    let mut random = Random(seed);
    let letters = random.letters::<40>(alphabet);
    work(str::from_utf8(&letters[..random.below(longest + 1)]).unwrap())
}
