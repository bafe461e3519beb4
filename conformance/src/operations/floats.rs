//! What floats have in `core`, and the exact methods of `std` that `dwell-gpu` gives them on a GPU.

macro_rules! float {
    ($service:ident, $ty:ident, $bits:ident) => {
        type Bits = $bits;

        number! {
            $service, $ty;
            uniform {
                add(a: T, b: T) => a + b;
                sub(a: T, b: T) => a - b;
                mul(a: T, b: T) => a * b;
                div(a: T, b: T) => a / b;
            }
            rem(a: T, b: T) => a % b;
            sqrt(a: T) => a.sqrt();
            floor(a: T) => a.floor();
            ceil(a: T) => a.ceil();
            trunc(a: T) => a.trunc();
            fract(a: T) => a.fract();
            round(a: T) => a.round();
            round_near_tie(a: i16, up: bool) => (a as T / 2.0).round() + if up { (a as T / 2.0).next_up() } else { (a as T / 2.0).next_down() }.round();
            round_ties_even(a: T) => a.round_ties_even();
            mul_add(a: T, b: T, c: T) => a.mul_add(b, c);
            div_euclid(a: T, b: T) => a.div_euclid(b);
            rem_euclid(a: T, b: T) => a.rem_euclid(b);
            recip(a: T) => a.recip();
            signum(a: T) => a.signum();
            to_degrees(a: T) => a.to_degrees();
            to_radians(a: T) => a.to_radians();
            is_nan(a: T) => a.is_nan();
            is_infinite(a: T) => a.is_infinite();
            is_finite(a: T) => a.is_finite();
            is_normal(a: T) => a.is_normal();
            is_subnormal(a: T) => a.is_subnormal();
            is_sign_positive(a: T) => a.is_sign_positive();
            is_sign_negative(a: T) => a.is_sign_negative();
            next_up(a: T) => a.next_up();
            next_down(a: T) => a.next_down();
            midpoint(a: T, b: T) => a.midpoint(b);
            clamp(a: T, b: T, c: T) => when!(b <= c, a.clamp(b, c));
            classify(a: T) => a.classify() as u8;
            total_cmp(a: T, b: T) => a.total_cmp(&b);
            from_bits(a: Bits) => T::from_bits(a);
            sum(a: T, b: T, c: T) => [a, b, c].iter().sum::<T>();
            product(a: T, b: T, c: T) => [a, b, c].iter().product::<T>();

            // Of +0 and -0, Rust lets these return either. Adding zero makes both +0.
            min(a: T, b: T) => if a == b { a.min(b) + 0.0 } else { a.min(b) };
            max(a: T, b: T) => if a == b { a.max(b) + 0.0 } else { a.max(b) };

            // These keep every bit of a NaN, so they are compared as integers.
            to_bits(a: T) => a.to_bits();
            neg(a: T) => (-a).to_bits();
            abs(a: T) => a.abs().to_bits();
            neg_abs(a: T) => (-a.abs()).to_bits();
            copysign(a: T, b: T) => a.copysign(b).to_bits();
            choose(a: T, b: T, first: bool) => if first { -a } else { b }.to_bits();

            // A constant operand.
            add_zero(a: T) => a + 0.0;
            sub_from_zero(a: T) => 0.0 - a;
            mul_by_zero(a: T) => a * 0.0;
            mul_by_2(a: T) => a * 2.0;
            div_by_3(a: T) => a / 3.0;
            div_by_4(a: T) => a / 4.0;
            div_by_subnormal(a: T) => a / (T::MIN_POSITIVE / 4.0);
            rem_by_1(a: T) => a % 1.0;
            rem_by_360(a: T) => a % 360.0;
            rem_by_tenth(a: T) => a % 0.1;
            rem_by_infinity(a: T) => a % T::INFINITY;
            constant_rem(a: T) => 1e10 % a;
            min_with_1(a: T) => a.min(1.0);
            clamp_to_unit(a: T) => a.clamp(0.0, 1.0);

            // Shapes that a compiler must not fuse, reorder or simplify.
            mul_then_add(a: T, b: T, c: T) => a * b + c;
            mul_then_sub(a: T, b: T, c: T) => c - a * b;
            difference_of_products(a: T, b: T) => a * a - b * b;
            add_then_sub(a: T, b: T) => (a + b) - b;
            neg_of_difference(a: T, b: T) => -(a - b);
            abs_then_add(a: T, b: T) => a.abs() + -b;
            min_by_comparison(a: T, b: T) => if a < b { a } else { b };
            max_by_comparison(a: T, b: T) => if a >= b { a } else { b };
            neg_then_i32(a: T) => -a as i32;
            abs_then_u16(a: T) => a.abs() as u16;
            mul_then_u8(a: T) => (a * 255.0) as u8;
            wide_product(a: T, b: T) => (a as f64 * b as f64) as f32;
            high_bits_of_sum(a: T, b: T) => when!(!(a + b).is_nan(), ((a + b).to_bits() >> (Bits::BITS / 2)) as u16);
        }
    };
}
