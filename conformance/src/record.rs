//! What a case leaves for the host to compare.

use core::cmp::Ordering;

use bytemuck::{Pod, Zeroable};

/// A result in several forms. Compilers go wrong where an operation meets the conversion or the store after it, so
/// each result is widened, converted to both floats, and stored at each narrower width.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Record {
    /// An integer, extended by its sign; or a float's bits.
    pub wide: u128,
    /// A second result, or a digest of many.
    pub other: u64,
    /// The result as an `f64`.
    pub double: f64,
    /// The result as an `f32`.
    pub single: f32,
    /// Its low 32 bits.
    pub word: u32,
    /// Its low 16 bits.
    pub half: u16,
    /// Its low 8 bits.
    pub byte: u8,
    /// 1 if an optional result is there.
    pub present: u8,
    /// 1 if the result is a NaN from arithmetic, whose sign and payload Rust leaves open.
    pub nan: u16,
    /// 1 if the result is not the published answer.
    pub wrong: u16,
}

impl Record {
    /// The record of no result.
    pub const EMPTY: Self =
        Self { wide: 0, other: 0, double: 0.0, single: 0.0, word: 0, half: 0, byte: 0, present: 0, nan: 0, wrong: 0 };
}

/// A type that a case can return.
pub trait Observe {
    /// Writes the result into an empty record.
    fn observe(self, record: &mut Record);
}

macro_rules! integers {
    ($($integer:ty)*) => {$(
        impl Observe for $integer {
            #[inline(always)]
            fn observe(self, record: &mut Record) {
                record.wide = self as _;
                record.word = self as _;
                record.half = self as _;
                record.byte = self as _;
                // For 128 bits these are calls, which the compiler cannot combine with the operation.
                if Self::BITS <= 64 {
                    record.single = self as f32;
                    record.double = self as f64;
                }
            }
        }
    )*};
}

integers!(i8 i16 i32 i64 i128 isize u8 u16 u32 u64 u128 usize);

macro_rules! floats {
    ($($float:ty)*) => {$(
        impl Observe for $float {
            #[inline(always)]
            fn observe(self, record: &mut Record) {
                // The host makes allowance for a NaN. Replacing it here would part the operation from its stores.
                record.nan = self.is_nan().into();
                record.wide = self.to_bits().into();
                record.word = self.to_bits() as _;
                record.half = self.to_bits() as _;
                record.byte = self.to_bits() as _;
                record.single = self as _;
                record.double = self as _;
            }
        }
    )*};
}

floats!(f32 f64);

macro_rules! as_integers {
    ($($ty:ty as $integer:ty),*) => {$(
        impl Observe for $ty {
            #[inline(always)]
            fn observe(self, record: &mut Record) {
                (self as $integer).observe(record);
            }
        }
    )*};
}

as_integers!(bool as u8, char as u32, Ordering as i8);

impl<T: Observe> Observe for Option<T> {
    #[inline(always)]
    fn observe(self, record: &mut Record) {
        if let Some(value) = self {
            record.present = 1;
            value.observe(record);
        }
    }
}

impl<T: Observe, U: Into<u128>> Observe for (T, U) {
    #[inline(always)]
    fn observe(self, record: &mut Record) {
        let second: u128 = self.1.into();
        self.0.observe(record);
        record.other = second as u64 ^ ((second >> 64) as u64).wrapping_mul(3);
    }
}

impl Observe for Record {
    #[inline(always)]
    fn observe(self, record: &mut Record) {
        *record = self;
    }
}

/// Whether a result equals its published answer. A case fails if not, even where host and device agree.
pub struct Known(pub bool);

impl Observe for Known {
    #[inline(always)]
    fn observe(self, record: &mut Record) {
        record.wrong = (!self.0).into();
    }
}
