//! Relaxed accesses on a GPU, to memory of any kind.
//!
//! PTX treats volatile as relaxed at system scope. Unlike the instructions for the bus it needs no state space, so it is
//! right for a value on a lane's stack or on chip too.

use bytemuck::Pod;

use super::compiler::HAS_128_BITS;

/// Reads a value that others may be writing. `from` must be valid and aligned.
#[inline(always)]
pub unsafe fn racy_load<T: Pod>(from: *const T) -> T {
    let mut value = T::zeroed();
    // SAFETY: `from` is valid and aligned, and the other pointer is to a local.
    unsafe { copy::<T, true>(from, &raw mut value) };
    value
}

/// Writes a value that others may be using. `to` must be valid and aligned.
#[inline(always)]
pub unsafe fn racy_store<T: Pod>(to: *mut T, value: T) {
    // SAFETY: `to` is valid and aligned, and the other pointer is to a local.
    unsafe { copy::<T, false>(&raw const value, to) }
}

/// The same two for a word of a raw flag or ring, which is usually in host memory and may be anywhere.
pub use {racy_load as raw_load, racy_store as raw_store};

/// Copies a value with volatile loads if it `LOADS`, and otherwise with volatile stores. Both pointers must be valid.
///
/// It goes by whole numbers, since a volatile array or struct would pass through the stack.
#[inline(always)]
unsafe fn copy<T, const LOADS: bool>(from: *const T, to: *mut T) {
    macro_rules! by {
        ($unit:ty) => {
            for i in 0..size_of::<T>() / size_of::<$unit>() {
                // SAFETY: the unit lies within both values, since a size is a multiple of its alignment.
                unsafe {
                    let from = from.cast::<$unit>().add(i);
                    let to = to.cast::<$unit>().add(i);
                    if LOADS { to.write(from.read_volatile()) } else { to.write_volatile(from.read()) }
                }
            }
        };
    }
    match align_of::<T>() {
        1 => by!(u8),
        2 => by!(u16),
        4 => by!(u32),
        16.. if const { HAS_128_BITS } => by!(u128),
        _ => by!(u64),
    }
}
