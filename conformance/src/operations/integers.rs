//! What signed and unsigned integers share.

/// The caller defines `Signed` and `Unsigned`, of the same width as `T`, and `Wider`, of twice that if there is one.
macro_rules! integer {
    ($service:ident, $ty:ident; uniform { $($uniform:tt)* } $($cases:tt)*) => {
        number! {
            $service, $ty;
            uniform {
                not(a: T) => !a;
                and(a: T, b: T) => a & b;
                or(a: T, b: T) => a | b;
                xor(a: T, b: T) => a ^ b;
                cmp(a: T, b: T) => a.cmp(&b);
                wrapping_add(a: T, b: T) => a.wrapping_add(b);
                wrapping_sub(a: T, b: T) => a.wrapping_sub(b);
                wrapping_mul(a: T, b: T) => a.wrapping_mul(b);
                saturating_add(a: T, b: T) => a.saturating_add(b);
                saturating_sub(a: T, b: T) => a.saturating_sub(b);
                overflowing_add(a: T, b: T) => a.overflowing_add(b);
                overflowing_sub(a: T, b: T) => a.overflowing_sub(b);
                min(a: T, b: T) => a.min(b);
                max(a: T, b: T) => a.max(b);
                abs_diff(a: T, b: T) => a.abs_diff(b);
                wrapping_shl(a: T, n: u32) => a.wrapping_shl(n);
                wrapping_shr(a: T, n: u32) => a.wrapping_shr(n);
                rotate_left(a: T, n: u32) => a.rotate_left(n);
                rotate_right(a: T, n: u32) => a.rotate_right(n);
                wrapping_neg(a: T) => a.wrapping_neg();
                count_ones(a: T) => a.count_ones();
                leading_zeros(a: T) => a.leading_zeros();
                trailing_zeros(a: T) => a.trailing_zeros();
                swap_bytes(a: T) => a.swap_bytes();
                reverse_bits(a: T) => a.reverse_bits();
                high_product(a: T, b: T) => ((a as Wider).wrapping_mul(b as Wider) >> (Wider::BITS / 2)) as T;
                div_by_7(a: T) => a / 7;
                bit_field(a: T) => (a << 2) >> 5;
                $($uniform)*
            }

            // Operators and methods that can panic, on the inputs where they do not.
            add(a: T, b: T) => when!(a.checked_add(b).is_some(), a + b);
            sub(a: T, b: T) => when!(a.checked_sub(b).is_some(), a - b);
            mul(a: T, b: T) => when!(a.checked_mul(b).is_some(), a * b);
            div(a: T, b: T) => when!(a.checked_div(b).is_some(), a / b);
            rem(a: T, b: T) => when!(a.checked_rem(b).is_some(), a % b);
            shl(a: T, n: u32) => when!(n < T::BITS, a << n);
            shr(a: T, n: u32) => when!(n < T::BITS, a >> n);
            shl_by_u8(a: T, n: u8) => a << (n % T::BITS as u8);
            shr_by_u128(a: T, n: u128) => a >> (n % T::BITS as u128);
            div_euclid(a: T, b: T) => when!(a.checked_div(b).is_some(), a.div_euclid(b));
            rem_euclid(a: T, b: T) => when!(a.checked_div(b).is_some(), a.rem_euclid(b));
            wrapping_div(a: T, b: T) => when!(b != 0, a.wrapping_div(b));
            wrapping_rem(a: T, b: T) => when!(b != 0, a.wrapping_rem(b));
            wrapping_div_euclid(a: T, b: T) => when!(b != 0, a.wrapping_div_euclid(b));
            wrapping_rem_euclid(a: T, b: T) => when!(b != 0, a.wrapping_rem_euclid(b));
            saturating_div(a: T, b: T) => when!(b != 0, a.saturating_div(b));
            overflowing_div(a: T, b: T) => when!(b != 0, a.overflowing_div(b));
            overflowing_rem(a: T, b: T) => when!(b != 0, a.overflowing_rem(b));
            overflowing_div_euclid(a: T, b: T) => when!(b != 0, a.overflowing_div_euclid(b));
            overflowing_rem_euclid(a: T, b: T) => when!(b != 0, a.overflowing_rem_euclid(b));
            strict_add(a: T, b: T) => when!(a.checked_add(b).is_some(), a.strict_add(b));
            strict_sub(a: T, b: T) => when!(a.checked_sub(b).is_some(), a.strict_sub(b));
            strict_mul(a: T, b: T) => when!(a.checked_mul(b).is_some(), a.strict_mul(b));
            strict_div(a: T, b: T) => when!(a.checked_div(b).is_some(), a.strict_div(b));
            strict_rem(a: T, b: T) => when!(a.checked_rem(b).is_some(), a.strict_rem(b));
            strict_div_euclid(a: T, b: T) => when!(a.checked_div_euclid(b).is_some(), a.strict_div_euclid(b));
            strict_rem_euclid(a: T, b: T) => when!(a.checked_rem_euclid(b).is_some(), a.strict_rem_euclid(b));
            strict_shl(a: T, n: u32) => when!(a.checked_shl(n).is_some(), a.strict_shl(n));
            strict_shr(a: T, n: u32) => when!(a.checked_shr(n).is_some(), a.strict_shr(n));
            strict_pow(a: T, n: u32) => when!(a.checked_pow(n).is_some(), a.strict_pow(n));
            strict_neg(a: T) => when!(a.checked_neg().is_some(), a.strict_neg());
            pow(a: T, n: u32) => when!(a.checked_pow(n).is_some(), a.pow(n));
            ilog2(a: T) => when!(a > 0, a.ilog2());
            ilog10(a: T) => when!(a > 0, a.ilog10());
            isqrt(a: T) => when!(a > 0, a.isqrt());
            ilog(a: T, b: T) => when!(a > 0 && b > 1, a.ilog(b));
            clamp(a: T, b: T, c: T) => when!(b <= c, a.clamp(b, c));

            // Methods that take any input.
            checked_add(a: T, b: T) => a.checked_add(b);
            checked_sub(a: T, b: T) => a.checked_sub(b);
            checked_mul(a: T, b: T) => a.checked_mul(b);
            checked_div(a: T, b: T) => a.checked_div(b);
            checked_rem(a: T, b: T) => a.checked_rem(b);
            checked_div_euclid(a: T, b: T) => a.checked_div_euclid(b);
            checked_rem_euclid(a: T, b: T) => a.checked_rem_euclid(b);
            checked_ilog(a: T, b: T) => a.checked_ilog(b);
            saturating_mul(a: T, b: T) => a.saturating_mul(b);
            overflowing_mul(a: T, b: T) => a.overflowing_mul(b);
            midpoint(a: T, b: T) => a.midpoint(b);
            checked_shl(a: T, n: u32) => a.checked_shl(n);
            checked_shr(a: T, n: u32) => a.checked_shr(n);
            overflowing_shl(a: T, n: u32) => a.overflowing_shl(n);
            overflowing_shr(a: T, n: u32) => a.overflowing_shr(n);
            unbounded_shl(a: T, n: u32) => a.unbounded_shl(n);
            unbounded_shr(a: T, n: u32) => a.unbounded_shr(n);
            checked_pow(a: T, n: u32) => a.checked_pow(n);
            wrapping_pow(a: T, n: u32) => a.wrapping_pow(n);
            saturating_pow(a: T, n: u32) => a.saturating_pow(n);
            overflowing_pow(a: T, n: u32) => a.overflowing_pow(n);
            checked_neg(a: T) => a.checked_neg();
            overflowing_neg(a: T) => a.overflowing_neg();
            checked_ilog2(a: T) => a.checked_ilog2();
            checked_ilog10(a: T) => a.checked_ilog10();
            count_zeros(a: T) => a.count_zeros();
            leading_ones(a: T) => a.leading_ones();
            trailing_ones(a: T) => a.trailing_ones();
            to_be(a: T) => a.to_be();
            to_le(a: T) => a.to_le();
            from_be(a: T) => T::from_be(a);
            from_le(a: T) => T::from_le(a);
            try_into_i8(a: T) => i8::try_from(a).ok();
            try_into_i16(a: T) => i16::try_from(a).ok();
            try_into_i32(a: T) => i32::try_from(a).ok();
            try_into_i64(a: T) => i64::try_from(a).ok();
            try_into_i128(a: T) => i128::try_from(a).ok();
            try_into_isize(a: T) => isize::try_from(a).ok();
            try_into_u8(a: T) => u8::try_from(a).ok();
            try_into_u16(a: T) => u16::try_from(a).ok();
            try_into_u32(a: T) => u32::try_from(a).ok();
            try_into_u64(a: T) => u64::try_from(a).ok();
            try_into_u128(a: T) => u128::try_from(a).ok();
            try_into_usize(a: T) => usize::try_from(a).ok();

            // A constant operand gets other instructions: a division becomes a multiplication, for one.
            div_by_2(a: T) => a / 2;
            div_by_3(a: T) => a / 3;
            div_by_10(a: T) => a / 10;
            div_by_64(a: T) => a / 64;
            div_by_127(a: T) => a / 127;
            rem_by_2(a: T) => a % 2;
            rem_by_3(a: T) => a % 3;
            rem_by_10(a: T) => a % 10;
            rem_by_64(a: T) => a % 64;
            rem_by_127(a: T) => a % 127;
            div_by_large(a: T) => a / (T::MAX / 3 + 2);
            rem_by_large(a: T) => a % (T::MAX / 3 + 2);
            div_by_max(a: T) => a / T::MAX;
            div_euclid_by_5(a: T) => a.div_euclid(5);
            rem_euclid_by_8(a: T) => a.rem_euclid(8);
            divisible_by_6(a: T) => a % 6 == 0;
            constant_over(a: T) => (100 as T).checked_div(a);
            mul_by_9(a: T) => a.wrapping_mul(9);
            checked_mul_by_3(a: T) => a.checked_mul(3);
            saturating_add_100(a: T) => a.saturating_add(100);
            shl_by_1(a: T) => a << 1;
            shl_by_half(a: T) => a << (T::BITS / 2);
            shl_by_most(a: T) => a << (T::BITS - 1);
            shr_by_1(a: T) => a >> 1;
            shr_by_half(a: T) => a >> (T::BITS / 2);
            shr_by_most(a: T) => a >> (T::BITS - 1);
            rotate_by_3(a: T) => a.rotate_left(3);
            rotate_by_half(a: T) => a.rotate_right(T::BITS / 2);
            rotate_by_most(a: T) => a.rotate_left(T::BITS - 1);
            clamp_to_constants(a: T) => a.clamp(3, 100);
            cube(a: T) => a.wrapping_pow(3);

            // Shapes for which a GPU has one instruction, or a compiler has a rule.
            mul_add(a: T, b: T, c: T) => a.wrapping_mul(b).wrapping_add(c);
            wide_mul_add(a: T, b: T, c: Wider) => (a as Wider).wrapping_mul(b as Wider).wrapping_add(c);
            add_three(a: T, b: T, c: T) => a.wrapping_add(b).wrapping_sub(c);
            min_of_three(a: T, b: T, c: T) => a.min(b).min(c);
            add_then_max(a: T, b: T, c: T) => a.wrapping_add(b).max(c);
            neg_then_min(a: T, b: T) => a.wrapping_neg().min(b);
            neg_then_compare(a: T, b: T) => a.wrapping_neg() < b;
            neg_then_shr(a: T) => a.wrapping_neg() >> 3;
            neg_then_widen(a: T) => a.wrapping_neg() as Wider;
            neg_then_float(a: T) => a.wrapping_neg() as f32;
            not_then_widen(a: T) => !a as Wider;
            sum_of_differences(a: T, b: T, c: T) => (a.abs_diff(b) as T).wrapping_add(c);
            choose_bits(a: T, b: T, c: T) => (a & b) | (!a & c);
            funnel(a: T, b: T) => (a << 3) | ((b as Unsigned) >> (T::BITS - 3)) as T;
            extract(a: T, n: u32, m: u32) => a.wrapping_shr(n) & (1 as T).wrapping_shl(m).wrapping_sub(1);
            lowest_bit(a: T) => a & a.wrapping_neg();
            top_bit_flipped(a: T, b: Wider) => {
                let flipped = (a ^ Signed::MIN as T) as Wider;
                (b.wrapping_add(flipped.wrapping_mul(4)), b.wrapping_add((a as Wider).wrapping_mul(4)) as u128)
            };
            $($cases)*
        }
    };
}
