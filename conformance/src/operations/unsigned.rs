//! What only unsigned integers have.

macro_rules! unsigned {
    ($service:ident, $ty:ident, $signed:ident, $wider:ident) => {
        type Unsigned = $ty;
        type Signed = $signed;
        type Wider = $wider;

        integer! {
            $service, $ty;
            uniform {
                is_power_of_two(a: T) => a.is_power_of_two();
                carrying_add(a: T, b: T, carry: bool) => a.carrying_add(b, carry);
                borrowing_sub(a: T, b: T, carry: bool) => a.borrowing_sub(b, carry);
            }
            div_ceil(a: T, b: T) => when!(b != 0, a.div_ceil(b));
            next_multiple_of(a: T, b: T) => when!(a.checked_next_multiple_of(b).is_some(), a.next_multiple_of(b));
            next_power_of_two(a: T) => when!(a.checked_next_power_of_two().is_some(), a.next_power_of_two());
            checked_next_multiple_of(a: T, b: T) => a.checked_next_multiple_of(b);
            is_multiple_of(a: T, b: T) => a.is_multiple_of(b);
            checked_signed_diff(a: T, b: T) => a.checked_signed_diff(b);
            checked_next_power_of_two(a: T) => a.checked_next_power_of_two();
            cast_signed(a: T) => a.cast_signed();
            checked_add_signed(a: T, b: Signed) => a.checked_add_signed(b);
            wrapping_add_signed(a: T, b: Signed) => a.wrapping_add_signed(b);
            saturating_add_signed(a: T, b: Signed) => a.saturating_add_signed(b);
            overflowing_add_signed(a: T, b: Signed) => a.overflowing_add_signed(b);
            checked_sub_signed(a: T, b: Signed) => a.checked_sub_signed(b);
            wrapping_sub_signed(a: T, b: Signed) => a.wrapping_sub_signed(b);
            saturating_sub_signed(a: T, b: Signed) => a.saturating_sub_signed(b);
            overflowing_sub_signed(a: T, b: Signed) => a.overflowing_sub_signed(b);
            strict_add_signed(a: T, b: Signed) => when!(a.checked_add_signed(b).is_some(), a.strict_add_signed(b));
            strict_sub_signed(a: T, b: Signed) => when!(a.checked_sub_signed(b).is_some(), a.strict_sub_signed(b));
            carrying_mul(a: T, b: T, c: T) => {
                let (low, high) = a.carrying_mul(b, c);
                (high, low as u128)
            };
            carrying_mul_add(a: T, b: T, c: T, d: T) => {
                let (low, high) = a.carrying_mul_add(b, c, d);
                (high, low as u128)
            };
            div_ceil_by_3(a: T) => a.div_ceil(3);
            clamp_to_u8(a: T) => a.min(255) as u8;
        }
    };
}
