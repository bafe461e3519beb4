//! `core::fmt`, into a buffer.

use core::time::Duration;

#[derive(Debug)]
#[expect(dead_code, reason = "`Debug` reads the fields")]
enum Shape {
    Point,
    Circle(f32),
    Box { corners: [(i8, u16); 2], label: Option<char> },
}

shard! {
    Formatting, "formatting";

    decimal(a: i8, b: u16, c: i32, d: u64) => printed!("{a} {b} {c:+} {d}");
    decimal_128(a: i128, b: u128) => printed!("{a} {b}");
    radixes(a: i8, b: u16, c: i64, d: u128) => printed!("{a:#b} {b:o} {c:#018x} {d:X}");
    integer_exponent(a: i32, b: u64) => printed!("{a:e} {b:.3E}");
    padding(a: i16, width: u8, c: char) => {
        let width = usize::from(width % 30);
        printed!("{a:<width$}|{a:^width$}|{a:0width$}|{c:é>width$}|{:-^width$.3}|{:>7}", "größer", a > 0)
    };
    shortest_single(a: f32) => printed!("{a} {a:?} {a:e}");
    shortest_double(a: f64) => printed!("{a:?} {a:E} {a}");
    exact_single(a: f32, digits: u8) => printed!("{a:+012.*}", usize::from(digits % 50));
    exact_double(a: f64, digits: u8) => printed!("{a:.*e} {a:.2}", usize::from(digits % 50));
    debug(a: i8, b: u16, c: char, d: f32) => {
        let shapes = [Shape::Point, Shape::Circle(d), Shape::Box { corners: [(a, b), (!a, 7)], label: Some(c) }];
        printed!("{shapes:?} {:#?}", shapes[usize::from(b % 3)])
    };
    debug_string(a: char, b: char) => printed!("{:?} {b:?}", a.encode_utf8(&mut [0; 4]));
    errors(a: i32) => printed!("{:?} {}", u8::try_from(a), "12x".parse::<u8>().unwrap_err());
    duration(seconds: u32, nanoseconds: u32) => printed!("{:.4?}", Duration::new(seconds.into(), nanoseconds));
}
