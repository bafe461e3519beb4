//! The operators that a program is made of, as patterns.
//!
//! | In a pattern | Stands for |
//! |---|---|
//! | `@t` | An operand of the type that the operator works on |
//! | `@n` | An operand of type `u32` |
//! | `#T`, `#S`, `#W` | That type; the signed one of its width; one of twice its width |
//! | `#B` | Its width |
//! | `#C`, `#D`, `#N` | A constant of that type, a safe divisor, and a safe count for a shift |

use fastrand::Rng;

use super::types::{Scalar, pick};

const INTEGER: &[&str] = &[
    "@t.wrapping_add(@t)",
    "@t.wrapping_add(#C)",
    "@t.wrapping_sub(@t)",
    "@t.wrapping_mul(@t)",
    "@t.wrapping_mul(#C)",
    "@t.wrapping_neg()",
    "(!@t)",
    "(@t & @t)",
    "(@t & #C)",
    "(@t | @t)",
    "(@t ^ @t)",
    "(@t ^ #S::MIN as #T)",
    "(@t << #N)",
    "(@t >> #N)",
    "(@t / #D)",
    "(@t % #D)",
    "@t.rem_euclid(#D)",
    "@t.checked_div(@t).unwrap_or(#C)",
    "@t.checked_rem(@t).unwrap_or(#C)",
    "@t.checked_add(@t).unwrap_or(#C)",
    "@t.checked_mul(@t).unwrap_or(#C)",
    "@t.wrapping_shl(@n)",
    "@t.wrapping_shr(@n)",
    "@t.unbounded_shr(@n & 127)",
    "@t.rotate_left(@n)",
    "@t.rotate_right(#N)",
    "@t.saturating_add(@t)",
    "@t.saturating_sub(@t)",
    "@t.saturating_mul(@t)",
    "@t.min(@t)",
    "@t.max(@t)",
    "@t.max(#C).min(#C)",
    "@t.midpoint(@t)",
    "@t.swap_bytes()",
    "@t.reverse_bits()",
    "(@t.abs_diff(@t) as #T)",
    "(@t.cmp(&@t) as #T)",
    "(@t.count_ones() as #T)",
    "(@t.leading_zeros() as #T)",
    "(@t.trailing_zeros() as #T)",
    "((@t as #S).unsigned_abs() as #T)",
    "(((@t as #W).wrapping_mul(@t as #W) >> #N >> (#B / 2)) as #T)",
];

/// These are few, and compilers often get them wrong, so they are chosen more often than the rest.
const SIGNED: &[&str] =
    &["@t.wrapping_neg()", "@t.wrapping_abs()", "@t.saturating_abs()", "@t.saturating_neg()", "@t.signum()"];

/// Where Rust leaves a result open, `settled` chooses the NaN, and adding zero chooses the zero.
const FLOAT: &[&str] = &[
    "(@t + @t)",
    "(@t + #C)",
    "(@t - @t)",
    "(@t * @t)",
    "(@t * #C)",
    "(@t * @t + @t)",
    "(@t / @t)",
    "(@t / #C)",
    "(@t % @t)",
    "(@t % #C)",
    "(-@t)",
    "@t.abs()",
    "@t.signum()",
    "(@t.min(@t) + 0.0)",
    "(@t.max(@t) + 0.0)",
    "@t.clamp(-1.0, 255.0)",
    "@t.copysign(@t.settled())",
];

const COMPARISONS: &[&str] = &["(@t < @t)", "(@t >= @t)", "(@t == @t)", "(@t != @t)", "(@t > #C)", "(@t <= #C)"];
const INTEGER_TESTS: &[&str] = &["(@t & (1 << #N) == 0)", "@t.overflowing_add(@t).1", "@t.overflowing_mul(@t).1"];
const FLOAT_TESTS: &[&str] = &["@t.is_nan()", "@t.is_finite()", "@t.settled().total_cmp(&@t.settled()).is_lt()"];
const LOGIC: &[&str] = &["(!@t)", "(@t && @t)", "(@t || @t)", "(@t ^ @t)"];

/// An operator from a number's type to itself.
pub fn arithmetic(rng: &mut Rng, of: Scalar) -> String {
    let patterns = match of {
        _ if of.is_float() => FLOAT,
        _ if of.is_signed() && rng.u8(..5) == 0 => SIGNED,
        _ => INTEGER,
    };
    fill(rng, patterns, of)
}

/// An operator from a type to `bool`.
pub fn test(rng: &mut Rng, of: Scalar) -> String {
    let patterns = match of {
        super::types::BOOL => LOGIC,
        _ if rng.u8(..3) > 0 => COMPARISONS,
        _ if of.is_float() => FLOAT_TESTS,
        _ => INTEGER_TESTS,
    };
    fill(rng, patterns, of)
}

/// Chooses a pattern, and fills in all but its operands.
fn fill(rng: &mut Rng, patterns: &[&str], of: Scalar) -> String {
    let mut parts = pick(rng, patterns).split('#');
    let mut text = String::from(parts.next().unwrap_or_default());
    for part in parts {
        let (letter, rest) = part.split_at(1);
        text += &match letter {
            "T" => of.0.into(),
            "S" => format!("i{}", of.bits()),
            "W" => format!("{}{}", &of.0[..1], (2 * of.bits()).min(128)),
            "B" => of.bits().to_string(),
            "C" => of.constant(rng),
            "D" => of.divisor(rng),
            "N" => rng.u32(1..of.bits()).to_string(),
            _ => unreachable!("no pattern has `#{letter}`"),
        };
        text += rest;
    }
    text
}
