//! The part of `core::sync::atomic` that dwell uses, all of it relaxed.
//!
//! Rust-CUDA turns even a load of `core`'s into a read-modify-write, and puts a test of the address and a
//! `trap` before each.
#![allow(dead_code, reason = "not every type needs every operation")]

use core::arch::asm;
use core::cell::UnsafeCell;

/// The only ordering here. Ordered accesses are functions of the hardware layer.
#[derive(Clone, Copy)]
pub enum Ordering {
    Relaxed,
}

macro_rules! updates {
    ($int:ty, $class:ident; $($name:ident => $operation:literal $kind:literal,)*) => {$(
        #[inline(always)]
        pub fn $name(&self, value: $int, _: Ordering) -> $int {
            let old;
            // SAFETY: the reference is valid.
            unsafe {
                asm!(
                    concat!("atom.relaxed.gpu.", $operation, ".", $kind, " {}, [{}], {};"),
                    out($class) old, in(reg64) self.0.get(), in($class) value, options(nostack),
                );
            }
            old
        }
    )*};
}

macro_rules! atomics {
    ($($atomic:ident: $int:ty, $class:ident, $bits:literal, $unsigned:literal, $ordered:literal;)*) => {$(
        /// As its namesake in `core`.
        #[repr(transparent)]
        pub struct $atomic(UnsafeCell<$int>);

        // SAFETY: every access is atomic. PTX treats volatile as relaxed.
        unsafe impl Sync for $atomic {}

        impl $atomic {
            #[inline(always)]
            pub fn new(value: $int) -> Self {
                Self(UnsafeCell::new(value))
            }

            /// `at` must be valid and aligned for `'a`.
            #[inline(always)]
            pub unsafe fn from_ptr<'a>(at: *mut $int) -> &'a Self {
                // SAFETY: the address is valid for `'a`, and this type has the layout of its number.
                unsafe { &*at.cast() }
            }

            #[inline(always)]
            pub fn as_ptr(&self) -> *mut $int {
                core::ptr::from_ref(self).cast_mut().cast()
            }

            #[inline(always)]
            pub fn load(&self, _: Ordering) -> $int {
                // SAFETY: the reference is valid.
                unsafe { self.0.get().read_volatile() }
            }

            #[inline(always)]
            pub fn store(&self, value: $int, _: Ordering) {
                // SAFETY: the reference is valid.
                unsafe { self.0.get().write_volatile(value) }
            }

            updates! {
                $int, $class;
                swap => "exch" $bits,
                fetch_and => "and" $bits,
                fetch_or => "or" $bits,
                fetch_xor => "xor" $bits,
                fetch_add => "add" $unsigned,
                fetch_min => "min" $ordered,
                fetch_max => "max" $ordered,
            }

            #[inline(always)]
            pub fn compare_exchange(&self, current: $int, new: $int, _: Ordering, _: Ordering) -> Result<$int, $int> {
                let old;
                // SAFETY: the reference is valid.
                unsafe {
                    asm!(
                        concat!("atom.relaxed.gpu.cas.", $bits, " {}, [{}], {}, {};"),
                        out($class) old, in(reg64) self.0.get(), in($class) current, in($class) new, options(nostack),
                    );
                }
                if old == current { Ok(old) } else { Err(old) }
            }

            #[inline(always)]
            pub fn try_update(
                &self,
                set: Ordering,
                get: Ordering,
                mut change: impl FnMut($int) -> Option<$int>,
            ) -> Result<$int, $int> {
                let mut seen = self.load(get);
                while let Some(new) = change(seen) {
                    match self.compare_exchange(seen, new, set, get) {
                        Err(other) => seen = other,
                        done => return done,
                    }
                }
                Err(seen)
            }
        }
    )*};
}

atomics! {
    AtomicU32: u32, reg32, "b32", "u32", "u32";
    AtomicI32: i32, reg32, "b32", "u32", "s32";
    AtomicU64: u64, reg64, "b64", "u64", "u64";
    AtomicI64: i64, reg64, "b64", "u64", "s64";
}
