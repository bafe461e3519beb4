//! Reading and writing a value on the CPU while other threads may do the same.
//!
//! A value goes by relaxed atomic accesses, each as wide as its alignment and 8 bytes at most. A race can mix two values
//! at those boundaries, and is not undefined behaviour.

use core::sync::atomic::{AtomicU8, AtomicU16, AtomicU32, AtomicU64, Ordering::Relaxed};

use bytemuck::Pod;

/// Evaluates `$body` with `$unit` and `$atomic` as the types by which a `$value` goes.
macro_rules! by_units {
    ($value:ty, |$unit:ident, $atomic:ident| $body:expr) => {
        by_units!($value, $unit, $atomic, $body; 1 => u8 AtomicU8, 2 => u16 AtomicU16, 4 => u32 AtomicU32, _ => u64 AtomicU64)
    };
    ($value:ty, $unit:ident, $atomic:ident, $body:expr; $($align:pat => $number:ident $cell:ident),*) => {
        match align_of::<$value>() {$(
            $align => {
                type $unit = $number;
                type $atomic = $cell;
                $body
            }
        )*}
    };
}

/// Reads a value.
///
/// # Safety
///
/// `from` must be valid and aligned, and every access that can race with this one must come through this module.
#[inline]
pub unsafe fn load<T: Pod>(from: *const T) -> T {
    let mut value = T::zeroed();
    by_units!(T, |Unit, Atomic| {
        for (i, unit) in bytemuck::cast_slice_mut::<T, Unit>(core::slice::from_mut(&mut value)).iter_mut().enumerate() {
            // SAFETY: the unit lies within the caller's value, which is accessed only atomically and by the same units.
            *unit = unsafe { Atomic::from_ptr(from.cast::<Unit>().cast_mut().add(i)) }.load(Relaxed);
        }
    });
    value
}

/// Writes a value.
///
/// # Safety
///
/// As for [`load`].
#[inline]
pub unsafe fn store<T: Pod>(to: *mut T, value: T) {
    by_units!(T, |Unit, Atomic| {
        for (i, unit) in bytemuck::cast_slice::<T, Unit>(core::slice::from_ref(&value)).iter().enumerate() {
            // SAFETY: the unit lies within the caller's value, which is accessed only atomically and by the same units.
            unsafe { Atomic::from_ptr(to.cast::<Unit>().add(i)) }.store(*unit, Relaxed);
        }
    });
}
