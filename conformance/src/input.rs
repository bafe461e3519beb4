//! What a case is given.

/// The bits of up to four operands. A narrow operand is the low bits of its word.
pub type Input = [u128; 4];

/// Which values the host should try for an operand.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Kind {
    /// A signed or unsigned integer of this many bits.
    Integer(u32),
    /// An `f32`.
    F32,
    /// An `f64`.
    F64,
    /// A `char`.
    Char,
}

/// A type that a case can take.
pub trait Operand {
    #[cfg_attr(target_os = "cuda", allow(dead_code, reason = "only the host makes inputs"))]
    const KIND: Kind;

    fn from_word(word: u128) -> Self;
}

macro_rules! operands {
    ($($ty:ty: $kind:expr, |$word:ident| $value:expr;)*) => {$(
        impl Operand for $ty {
            const KIND: Kind = $kind;

            #[inline(always)]
            fn from_word($word: u128) -> Self {
                $value
            }
        }
    )*};
    ($($integer:ty)*) => {
        operands! { $($integer: Kind::Integer(<$integer>::BITS), |word| word as _;)* }
    };
}

operands!(i8 i16 i32 i64 i128 isize u8 u16 u32 u64 u128 usize);
operands! {
    f32: Kind::F32, |word| f32::from_bits(word as u32);
    f64: Kind::F64, |word| f64::from_bits(word as u64);
    bool: Kind::Integer(1), |word| word & 1 == 1;
    char: Kind::Char, |word| char::from_u32(word as u32).unwrap_or(char::REPLACEMENT_CHARACTER);
}
