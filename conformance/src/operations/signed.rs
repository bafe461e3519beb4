//! What only signed integers have.

macro_rules! signed {
    ($service:ident, $ty:ident, $unsigned:ident, $wider:ident) => {
        type Signed = $ty;
        type Unsigned = $unsigned;
        type Wider = $wider;

        integer! {
            $service, $ty;
            uniform {
                wrapping_abs(a: T) => a.wrapping_abs();
                unsigned_abs(a: T) => a.unsigned_abs();
                saturating_abs(a: T) => a.saturating_abs();
                saturating_neg(a: T) => a.saturating_neg();
                signum(a: T) => a.signum();
            }
            neg(a: T) => when!(a != T::MIN, -a);
            abs(a: T) => when!(a != T::MIN, a.abs());
            strict_abs(a: T) => when!(a != T::MIN, a.strict_abs());
            checked_abs(a: T) => a.checked_abs();
            overflowing_abs(a: T) => a.overflowing_abs();
            checked_isqrt(a: T) => a.checked_isqrt();
            is_positive(a: T) => a.is_positive();
            is_negative(a: T) => a.is_negative();
            cast_unsigned(a: T) => a.cast_unsigned();
            checked_add_unsigned(a: T, b: Unsigned) => a.checked_add_unsigned(b);
            wrapping_add_unsigned(a: T, b: Unsigned) => a.wrapping_add_unsigned(b);
            saturating_add_unsigned(a: T, b: Unsigned) => a.saturating_add_unsigned(b);
            overflowing_add_unsigned(a: T, b: Unsigned) => a.overflowing_add_unsigned(b);
            checked_sub_unsigned(a: T, b: Unsigned) => a.checked_sub_unsigned(b);
            wrapping_sub_unsigned(a: T, b: Unsigned) => a.wrapping_sub_unsigned(b);
            saturating_sub_unsigned(a: T, b: Unsigned) => a.saturating_sub_unsigned(b);
            overflowing_sub_unsigned(a: T, b: Unsigned) => a.overflowing_sub_unsigned(b);
            strict_add_unsigned(a: T, b: Unsigned) => when!(a.checked_add_unsigned(b).is_some(), a.strict_add_unsigned(b));
            strict_sub_unsigned(a: T, b: Unsigned) => when!(a.checked_sub_unsigned(b).is_some(), a.strict_sub_unsigned(b));
            div_by_minus_4(a: T) => a / -4;
            div_by_minus_7(a: T) => a / -7;
            rem_by_minus_7(a: T) => a % -7;
            div_by_min(a: T) => a / T::MIN;
            rem_by_min(a: T) => a % T::MIN;
            abs_then_widen(a: T) => a.wrapping_abs() as Wider;
            abs_then_compare(a: T, b: T) => a.wrapping_abs() < b;
            abs_then_shr(a: T) => a.wrapping_abs() >> 2;
            abs_then_div(a: T) => a.wrapping_abs() / 3;
            abs_then_neg(a: T) => a.wrapping_abs().wrapping_neg();
            abs_then_f32(a: T) => a.wrapping_abs() as f32;
            unsigned_abs_then_f32(a: T) => a.unsigned_abs() as f32;
            unsigned_abs_then_f64(a: T) => a.unsigned_abs() as f64;
            unsigned_abs_then_widen(a: T) => a.unsigned_abs() as Wider;
            clamp_to_i8(a: T) => a.clamp(-128, 127) as i8;
            sum_above_zero(a: T, b: T) => a.wrapping_add(b).max(0);
        }
    };
}
