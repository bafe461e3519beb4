//! Each type along each way that dwell moves a value: arguments, replies, events, children, state and collectives.
//!
//! A service has one event type, so each type has a shard.

#[cfg(not(target_os = "cuda"))]
#[macro_use]
mod paths;
#[macro_use]
mod service;
mod values;

shards! {
    mod of_i8 { carrier!(CarryI8, i8); }
    mod of_i16 { carrier!(CarryI16, i16); }
    mod of_i32 { carrier!(CarryI32, i32, number); }
    mod of_i64 { carrier!(CarryI64, i64, number); }
    mod of_i128 { carrier!(CarryI128, i128); }
    mod of_isize { carrier!(CarryIsize, isize); }
    mod of_u8 { carrier!(CarryU8, u8); }
    mod of_u16 { carrier!(CarryU16, u16); }
    mod of_u32 { carrier!(CarryU32, u32, number); }
    mod of_u64 { carrier!(CarryU64, u64, number); }
    mod of_u128 { carrier!(CarryU128, u128); }
    mod of_usize { carrier!(CarryUsize, usize); }
    mod of_f32 { carrier!(CarryF32, f32, number); }
    mod of_f64 { carrier!(CarryF64, f64, number); }
    mod of_three_bytes { carrier!(CarryThreeBytes, ThreeBytes); }
    mod of_mixed { carrier!(CarryMixed, Mixed); }
    mod of_packed { carrier!(CarryPacked, Packed); }
}
