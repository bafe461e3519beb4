//! The types in a program, and their constants.

use std::fmt;

use fastrand::Rng;

/// A number or `bool`, by its name in Rust.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Scalar(pub &'static str);

pub const BOOL: Scalar = Scalar("bool");
pub const U32: Scalar = Scalar("u32");

/// Every number. Those of 128 bits make much code, so they are listed least often.
pub const NUMBERS: [&str; 28] = [
    "i8", "i8", "u8", "u8", "i16", "i16", "i16", "u16", "u16", "i32", "i32", "i32", "u32", "u32", "i64", "i64", "u64",
    "u64", "isize", "usize", "i128", "u128", "f32", "f32", "f32", "f64", "f64", "f64",
];

/// One of `options`.
pub fn pick<T: Clone>(rng: &mut Rng, options: &[T]) -> T {
    options[rng.usize(..options.len())].clone()
}

impl Scalar {
    pub fn is_float(self) -> bool {
        self.0.starts_with('f')
    }

    pub fn is_signed(self) -> bool {
        self.0.starts_with('i')
    }

    pub fn is_integer(self) -> bool {
        self.0.starts_with(['i', 'u'])
    }

    /// The width of a number.
    pub fn bits(self) -> u32 {
        self.0[1..].parse().unwrap_or(64)
    }

    /// The number of another sort or width: `sort` is `i`, `u` or `f`.
    pub fn named(sort: char, bits: u32) -> Self {
        let name = format!("{sort}{bits}");
        Self(NUMBERS.iter().find(|&&number| number == name).expect("there is such a number"))
    }

    /// A constant, which is most often at some edge.
    pub fn constant(self, rng: &mut Rng) -> String {
        let name = self.0;
        if self == BOOL {
            return rng.bool().to_string();
        }
        if self.is_float() {
            let plain =
                ["0.0", "-0.0", "0.1", "0.5", "1.0", "-1.0", "3.0", "255.0", "360.0", "-32768.0", "1e10", "1e-40"];
            return match rng.u8(..6) {
                0 => format!("{name}::{}", pick(rng, &["MAX", "MIN", "MIN_POSITIVE", "INFINITY", "EPSILON", "NAN"])),
                _ => format!("({}{name})", pick(rng, &plain)),
            };
        }
        let power = 1u128 << rng.u32(..self.bits() - 1);
        let magnitude = match rng.u8(..6) {
            0 => return format!("{name}::{}", pick(rng, &["MIN", "MAX"])),
            1 => power,
            2 => power - 1,
            3 => rng.u128(..2 * power),
            _ => rng.u128(..12),
        };
        format!("({}{magnitude}{name})", if self.is_signed() && rng.u8(..3) == 0 { "-" } else { "" })
    }

    /// An integer constant by which any value can be divided.
    pub fn divisor(self, rng: &mut Rng) -> String {
        let most = if rng.bool() { 16 } else { u128::MAX >> (129 - self.bits()) >> rng.u32(..self.bits() - 3) };
        format!("({}{}{})", if self.is_signed() && rng.u8(..4) == 0 { "-" } else { "" }, rng.u128(2..=most), self.0)
    }
}

/// The type of a variable or an expression. `Pair` and `Choice` are a struct and an enum in `src/programs.rs`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Type {
    Scalar(Scalar),
    Array(Scalar, usize),
    Tuple([Scalar; 3]),
    Pair([Scalar; 2]),
    Choice([Scalar; 3]),
}

impl Type {
    pub fn scalar(self) -> Option<Scalar> {
        if let Self::Scalar(scalar) = self { Some(scalar) } else { None }
    }

    /// The simplest value.
    pub fn one(self) -> String {
        let one = |scalar| Self::Scalar(scalar).one();
        match self {
            Self::Scalar(BOOL) => "true".into(),
            Self::Scalar(Scalar(name)) => format!("1{name}"),
            Self::Array(element, len) => format!("[{}; {len}]", one(element)),
            Self::Tuple(fields) => format!("({})", fields.map(one).join(", ")),
            Self::Pair([first, second]) => format!("(Pair {{ first: {}, second: {} }})", one(first), one(second)),
            Self::Choice(_) => format!("<{self}>::Empty"),
        }
    }
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Scalar(Scalar(name)) => f.write_str(name),
            Self::Array(Scalar(element), len) => write!(f, "[{element}; {len}]"),
            Self::Tuple([a, b, c]) => write!(f, "({}, {}, {})", a.0, b.0, c.0),
            Self::Pair([a, b]) => write!(f, "Pair<{}, {}>", a.0, b.0),
            Self::Choice([a, b, c]) => write!(f, "Choice<{}, {}, {}>", a.0, b.0, c.0),
        }
    }
}
