//! Every operator, method and cast of the primitive types, with a shard for each type.
//!
//! Each macro here adds its cases to those that it is given, and hands them on: `signed!` or `unsigned!` to
//! `integer!`, that or `float!` to `number!`, and that to `shard!`. In the cases, `T` is the type under test.

// The cases spell out the operation that they test, for every type, whether or not there is a neater way.
#![allow(clippy::unnecessary_cast, clippy::useless_conversion, clippy::unnecessary_fallible_conversions)]
#![allow(clippy::manual_is_multiple_of, clippy::manual_checked_ops)]

#[macro_use]
mod casts;
#[macro_use]
mod floats;
#[macro_use]
mod integers;
#[macro_use]
mod signed;
#[macro_use]
mod unsigned;

shards! {
    mod of_i8 { signed!(I8, i8, u8, i16); }
    mod of_i16 { signed!(I16, i16, u16, i32); }
    mod of_i32 { signed!(I32, i32, u32, i64); }
    mod of_i64 { signed!(I64, i64, u64, i128); }
    mod of_i128 { signed!(I128, i128, u128, i128); }
    mod of_isize { signed!(Isize, isize, usize, i128); }
    mod of_u8 { unsigned!(U8, u8, i8, u16); }
    mod of_u16 { unsigned!(U16, u16, i16, u32); }
    mod of_u32 { unsigned!(U32, u32, i32, u64); }
    mod of_u64 { unsigned!(U64, u64, i64, u128); }
    mod of_u128 { unsigned!(U128, u128, i128, u128); }
    mod of_usize { unsigned!(Usize, usize, isize, u128); }
    mod of_f32 { float!(F32, f32, u32); }
    mod of_f64 { float!(F64, f64, u64); }
    mod bool_and_char;
    mod packed;
}
