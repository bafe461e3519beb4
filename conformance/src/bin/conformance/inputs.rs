//! The inputs of a case: pairs of edge values, and random values of many shapes.

use dwell_conformance::{Input, Kind};
use fastrand::Rng;

/// Inputs for a case with these operands. They depend on nothing else, so a reduced program gets its original's.
///
/// Every other input has edge values. Among those, the first two operands run through every pair, equal ones first.
pub fn generate(operands: &[Kind], count: usize) -> Vec<Input> {
    let mut rng = Rng::with_seed(1);
    let edges: Vec<_> = operands.iter().map(|&kind| edges(kind)).collect();
    let input = |i: usize| {
        let mut input = Input::default();
        for (place, (&kind, own)) in operands.iter().zip(&edges).enumerate() {
            let first = i / 2 % edges[0].len();
            let lap = i / 2 / edges[0].len();
            input[place] = match (i % 2, place) {
                (0, 0) => own[first],
                (0, 1) => own[(first + lap) % own.len()],
                _ if rng.u8(..4) == 0 => own[rng.usize(..own.len())],
                _ => random(&mut rng, kind),
            };
        }
        input
    };
    (0..count).map(input).collect()
}

fn edges(kind: Kind) -> Vec<u128> {
    match kind {
        Kind::Integer(bits) => {
            let mut values = vec![1 << (bits - 1), 0, 1, 2, 3, 7, 10, 100, !0, !1, !2, !6, !0 / 3];
            for power in [3, 4, 5, 6, 7, 8, 15, 16, 24, 31, 32, 53, 63, 64, 127].into_iter().filter(|&p| p < bits) {
                values.extend([(1 << power) - 1, 1 << power, (1 << power) + 1]);
            }
            values.extend([7, 15, 31, 63].map(|power| !0 << power));
            distinct(values.into_iter().map(|value| value & mask(bits)))
        }
        Kind::F32 => {
            let special = [1, 0x007f_ffff, 0x0080_0000, 0x7f7f_ffff, 0x7fc0_0000, 0xffc1_2345, 0x7f80_0001];
            let below = powers().map(|power| (power as f32).next_down());
            distinct(floats().map(|x| x as f32).chain(below).map(f32::to_bits).chain(special).map(u128::from))
        }
        Kind::F64 => {
            let special = [1, (1 << 52) - 1, 1 << 52, f64::MAX.to_bits(), 0x7ff8 << 48, !0 << 7, 0x7ff0 << 48 | 1];
            let below = powers().map(f64::next_down);
            distinct(floats().chain(below).map(f64::to_bits).chain(special).map(u128::from))
        }
        Kind::Char => "\0\t\n \"'09AZaz\\\x7f\u{80}ßÿİΣǅ\u{301}\u{7ff}\u{800}\u{2003}٣\u{d7ff}\u{e000}ﬃ\u{ffff}\u{10000}🦀\u{10ffff}"
            .chars()
            .map(u128::from)
            .collect(),
    }
}

/// The powers of two at which a cast to an integer saturates, or a float runs out of digits.
fn powers() -> impl Iterator<Item = f64> {
    [0, 7, 8, 15, 16, 24, 31, 32, 53, 63, 64, 127, 128].into_iter().map(|power| 2f64.powi(power))
}

fn floats() -> impl Iterator<Item = f64> {
    let both_signs = [0.1, 0.0, 0.5, 1.5, f64::INFINITY, 1e10, 129.0, 32769.0, 2f64.powi(31), 2f64.powi(63), 1e-40];
    both_signs.into_iter().flat_map(|x| [x, -x]).chain([-1.0, 2.5, 3.0, 360.0, -(2f64.powi(127))]).chain(powers())
}

fn random(rng: &mut Rng, kind: Kind) -> u128 {
    match kind {
        Kind::Integer(bits) => {
            let any = rng.u128(..) & mask(bits);
            let value = match rng.u8(..6) {
                0 => any >> rng.u32(..bits),
                1 => !(any >> rng.u32(..bits)),
                2 => any % 130,
                // So few bits often lie just halfway between two floats.
                3 => (0..3).fold(0, |value, _| value | 1 << rng.u32(..bits)),
                _ => any,
            };
            value & mask(bits)
        }
        Kind::F32 if rng.u8(..3) == 0 => rng.u32(..).into(),
        Kind::F64 if rng.u8(..3) == 0 => rng.u64(..).into(),
        Kind::F32 => (moderate(rng) as f32).to_bits().into(),
        Kind::F64 => moderate(rng).to_bits().into(),
        Kind::Char => {
            let last = ['\x7f', '\u{7ff}', '\u{ffff}', char::MAX][rng.usize(..4)];
            rng.char(..=last).into()
        }
    }
}

/// A float near enough to others to interact with them, or within the range of some integer.
fn moderate(rng: &mut Rng) -> f64 {
    match rng.u8(..3) {
        0 => f64::from(rng.i32(-1200..1200)) / 4.0,
        1 => (rng.f64() - 0.5) * 2f64.powi(rng.i32(-4..12)),
        _ => (rng.f64() - 0.5) * 2f64.powi(rng.i32(-30..132)),
    }
}

fn mask(bits: u32) -> u128 {
    u128::MAX >> (128 - bits)
}

fn distinct(values: impl Iterator<Item = u128>) -> Vec<u128> {
    let mut seen = std::collections::HashSet::new();
    values.filter(|&value| seen.insert(value)).collect()
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use dwell_conformance::host::MAX_INPUTS;

    use super::*;

    #[test]
    fn a_full_run_has_every_pair_of_edge_values() {
        for kind in [8, 16, 32, 64, 128].map(Kind::Integer).into_iter().chain([Kind::F32, Kind::F64, Kind::Char]) {
            let pairs: HashSet<_> = generate(&[kind; 2], MAX_INPUTS).iter().map(|input| (input[0], input[1])).collect();
            let edges = edges(kind);
            assert!(edges.iter().all(|&a| edges.iter().all(|&b| pairs.contains(&(a, b)))), "{kind:?}");
        }
    }

    #[test]
    fn the_first_pair_of_doubles_is_two_tenths() {
        assert_eq!(generate(&[Kind::F64; 2], 1)[0][..2], [u128::from(0.1f64.to_bits()); 2]);
    }
}
