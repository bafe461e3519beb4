//! The random programs that `build.rs` wrote, and the few items that they use.

// A short list of programs may not use every item.
#![allow(dead_code, unused_imports)]

use crate::Record;
use crate::data::Settle;

#[derive(Clone, Copy)]
struct Pair<A, B> {
    first: A,
    second: B,
}

#[derive(Clone, Copy)]
enum Choice<A, B, C> {
    Empty,
    One(A),
    Two(B, C),
}

/// A value that a program can add to its digest.
trait Absorb: Copy {
    fn absorb(self, digest: u64) -> u64;
}

impl Absorb for u64 {
    #[inline]
    fn absorb(self, digest: u64) -> u64 {
        (digest.rotate_left(23) ^ self).wrapping_mul(0x9e37_79b9_7f4a_7c15)
    }
}

macro_rules! absorb {
    ($(<$($parameter:ident),*> $ty:ty: |$value:ident, $digest:ident| $absorbed:expr;)*) => {$(
        impl<$($parameter: Absorb),*> Absorb for $ty {
            #[inline]
            fn absorb(self, $digest: u64) -> u64 {
                let $value = self;
                $absorbed
            }
        }
    )*};
    ($($narrow:ty),*) => {
        absorb! { $(<> $narrow: |value, digest| (value as u64).absorb(digest);)* }
    };
}

absorb!(bool, i8, i16, i32, i64, isize, u8, u16, u32, usize);
absorb! {
    <> u128: |value, digest| (value as u64, (value >> 64) as u64).absorb(digest);
    <> i128: |value, digest| (value as u128).absorb(digest);
    <> f32: |value, digest| value.settled().to_bits().absorb(digest);
    <> f64: |value, digest| value.settled().to_bits().absorb(digest);
    <A, B> (A, B): |value, digest| value.1.absorb(value.0.absorb(digest));
    <A, B, C> (A, B, C): |value, digest| ((value.0, value.1), value.2).absorb(digest);
    <A, B> Pair<A, B>: |value, digest| (value.first, value.second).absorb(digest);
    <A, B, C> Choice<A, B, C>: |value, digest| match value {
        Choice::Empty => !digest,
        Choice::One(a) => a.absorb(digest),
        Choice::Two(b, c) => (b, c).absorb(digest),
    };
}

impl<T: Absorb, const N: usize> Absorb for [T; N] {
    #[inline]
    fn absorb(self, digest: u64) -> u64 {
        self.iter().fold(digest, |digest, value| value.absorb(digest))
    }
}

include!(concat!(env!("OUT_DIR"), "/programs.rs"));
