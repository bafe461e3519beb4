//! The types that travel, and what is computed from them on the way.

use bytemuck::{Pod, Zeroable};

use crate::Kind;
use crate::input::Operand;

/// The lanes of each service.
pub const LANES: usize = 64;

/// A type whose journeys are tested.
pub trait Carried: Operand + Pod + Sync {
    /// Some arithmetic. A value fresh from a float's register is stored by other instructions than a copied one.
    fn blend(self, other: Self) -> Self;

    /// A value like this one from which sums, minima and maxima give results that Rust defines to the bit.
    #[cfg_attr(target_os = "cuda", allow(dead_code, reason = "only the host makes inputs"))]
    fn tamed(self) -> Self {
        self
    }
}

/// The value of lane, element or logical block `i`.
#[inline(always)]
pub fn item<T: Carried>(a: T, b: T, i: usize) -> T {
    match i % 3 {
        0 => a.blend(b),
        1 => b.blend(b),
        _ => a,
    }
}

/// The exclusive or of two values' bytes, which gives one result in any order.
#[inline(always)]
pub fn merge<T: Pod>(mut a: T, b: T) -> T {
    for (to, from) in bytemuck::bytes_of_mut(&mut a).iter_mut().zip(bytemuck::bytes_of(&b)) {
        *to ^= from;
    }
    a
}

macro_rules! integers {
    ($($integer:ty)*) => {$(
        impl Carried for $integer {
            #[inline(always)]
            fn blend(self, other: Self) -> Self {
                self.wrapping_add(other).wrapping_neg()
            }
        }
    )*};
}

integers!(i8 i16 i32 i64 i128 isize u8 u16 u32 u64 u128 usize);

macro_rules! floats {
    ($($float:ty)*) => {$(
        impl Carried for $float {
            #[inline(always)]
            fn blend(self, other: Self) -> Self {
                self + other
            }

            fn tamed(self) -> Self {
                // Adding zero turns -0 into +0.
                if self.abs() < Self::MAX / 4.0 { self + 0.0 } else { 0.1 }
            }
        }
    )*};
}

floats!(f32 f64);

pub type ThreeBytes = [u8; 3];

impl Operand for ThreeBytes {
    const KIND: Kind = Kind::Integer(24);

    fn from_word(word: u128) -> Self {
        [word as u8, (word >> 8) as u8, (word >> 16) as u8]
    }
}

impl Carried for ThreeBytes {
    #[inline(always)]
    fn blend(self, other: Self) -> Self {
        [self[0].blend(other[1]), self[1].blend(other[2]), self[2].blend(other[0])]
    }
}

macro_rules! structs {
    ($($(#[$attribute:meta])* $name:ident { $($field:ident: $ty:ty = |$word:ident| $value:expr,)* })*) => {$(
        #[derive(Clone, Copy, Pod, Zeroable)]
        $(#[$attribute])*
        pub struct $name {
            $($field: $ty,)*
        }

        impl Operand for $name {
            const KIND: Kind = Kind::Integer(128);

            fn from_word(word: u128) -> Self {
                Self { $($field: { let $word = word; $value },)* }
            }
        }

        impl Carried for $name {
            #[inline(always)]
            fn blend(self, other: Self) -> Self {
                Self { $($field: self.$field.blend(other.$field),)* }
            }
        }
    )*};
}

structs! {
    /// Fields of every width.
    #[repr(C)]
    Mixed {
        double: f64 = |word| word as i64 as f64 / 10.0,
        single: f32 = |word| word as i32 as f32 / 10.0,
        half: i16 = |word| (word >> 64) as i16,
        signed: i8 = |word| (word >> 80) as i8,
        unsigned: u8 = |word| word as u8,
    }

    /// Floats that straddle the words of a packet.
    #[repr(C, packed)]
    Packed {
        tag: u8 = |word| (word >> 64) as u8,
        single: f32 = |word| word as i32 as f32 / 10.0,
        double: f64 = |word| word as i64 as f64 / 10.0,
    }
}
