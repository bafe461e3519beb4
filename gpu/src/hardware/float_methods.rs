//! The exact methods of `f32` and `f64` that `std` has and `core` lacks, on the GPU's own instructions.
//!
//! They are inherent methods, as those of `std` are, so the same source compiles for the host with no import. The others of
//! `std`, such as `sin`, are left out: the GPU's approximations would not give the host's results.

#![allow(missing_docs, reason = "`std` documents each")]

macro_rules! methods {
    ($($float:ident in $class:ident;)*) => {$(
        impl $float {
            instructions! {
                $float in $class;
                sqrt() = "sqrt.rn";
                floor() = concat!("cvt.rmi.", stringify!($float));
                ceil() = concat!("cvt.rpi.", stringify!($float));
                trunc() = concat!("cvt.rzi.", stringify!($float));
                round_ties_even() = concat!("cvt.rni.", stringify!($float));
                mul_add(a, b) = "fma.rn";
            }

            #[rustc_allow_incoherent_impl]
            #[inline(always)]
            #[must_use]
            pub fn fract(self) -> Self {
                self - self.trunc()
            }

            /// Adding the float just below a half rounds a tie away from zero, and leaves the float before a tie below it.
            #[rustc_allow_incoherent_impl]
            #[inline(always)]
            #[must_use]
            pub fn round(self) -> Self {
                (self + Self::next_down(0.5).copysign(self)).trunc()
            }

            #[rustc_allow_incoherent_impl]
            #[inline(always)]
            #[must_use]
            pub fn div_euclid(self, divisor: Self) -> Self {
                let quotient = (self / divisor).trunc();
                if self % divisor < 0.0 { quotient - divisor.signum() } else { quotient }
            }

            #[rustc_allow_incoherent_impl]
            #[inline(always)]
            #[must_use]
            pub fn rem_euclid(self, divisor: Self) -> Self {
                let remainder = self % divisor;
                if remainder < 0.0 { remainder + divisor.abs() } else { remainder }
            }
        }
    )*};
}

/// Defines methods that are one instruction each.
macro_rules! instructions {
    ($float:ident in $class:ident; $($name:ident($($argument:ident),*) = $opcode:expr;)*) => {$(
        #[rustc_allow_incoherent_impl]
        #[inline(always)]
        #[must_use]
        pub fn $name(self $(, $argument: Self)*) -> Self {
            let result;
            // SAFETY: the instruction reads its inputs and writes its result, no more.
            unsafe {
                core::arch::asm!(
                    concat!($opcode, ".", stringify!($float), " {}, {}" $(, ", {", stringify!($argument), "}")*, ";"),
                    out($class) result, in($class) self $(, $argument = in($class) $argument)*, options(pure, nomem, nostack),
                );
            }
            result
        }
    )*};
}

methods! {
    f32 in reg32;
    f64 in reg64;
}
