//! The comparisons and `as` casts, which integers and floats share.

macro_rules! number {
    ($service:ident, $ty:ident; uniform { $($uniform:tt)* } $($cases:tt)*) => {
        type T = $ty;

        shard! {
            $service, stringify!($ty);
            uniform {
                eq(a: T, b: T) => a == b;
                ne(a: T, b: T) => a != b;
                lt(a: T, b: T) => a < b;
                le(a: T, b: T) => a <= b;
                gt(a: T, b: T) => a > b;
                ge(a: T, b: T) => a >= b;
                select(a: T, b: T, c: T, d: T) => if a < b { c } else { d };
                $($uniform)*
            }
            partial_cmp(a: T, b: T) => a.partial_cmp(&b);
            as_i8(a: T) => a as i8;
            as_i16(a: T) => a as i16;
            as_i32(a: T) => a as i32;
            as_i64(a: T) => a as i64;
            as_i128(a: T) => a as i128;
            as_isize(a: T) => a as isize;
            as_u8(a: T) => a as u8;
            as_u16(a: T) => a as u16;
            as_u32(a: T) => a as u32;
            as_u64(a: T) => a as u64;
            as_u128(a: T) => a as u128;
            as_usize(a: T) => a as usize;
            as_f32(a: T) => a as f32;
            as_f64(a: T) => a as f64;
            through_i8(a: T) => a as i8 as T;
            through_u16(a: T) => a as u16 as T;
            through_i32(a: T) => a as i32 as T;
            through_f32(a: T) => a as f32 as T;
            through_f64(a: T) => a as f64 as T;
            to_be_bytes(a: T) => $crate::data::digest(a.to_be_bytes());
            to_le_bytes(a: T) => $crate::data::digest(a.to_le_bytes());
            to_ne_bytes(a: T, i: usize) => a.to_ne_bytes()[i % size_of::<T>()];
            from_be_bytes(a: T) => T::from_be_bytes(a.to_le_bytes());
            from_le_bytes(a: T) => T::from_le_bytes(a.to_be_bytes());
            from_ne_bytes(a: T, i: usize, byte: u8) => {
                let mut bytes = a.to_ne_bytes();
                bytes[i % size_of::<T>()] = byte;
                T::from_ne_bytes(bytes)
            };
            from_bool(a: bool) => T::from(a);
            $($cases)*
        }
    };
}
