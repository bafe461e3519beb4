//! Calls that are not inlined: arguments and results of odd sizes, and recursion.

use core::hint::black_box;

use crate::data::{Random, digest};

#[derive(Clone, Copy, Hash)]
enum Token {
    End,
    Byte(i8),
    Pair(u16, bool),
    Wide(i128),
}

shard! {
    Calls, "calls";

    bools(a: bool, b: bool) => choose(a, b, !a);
    bytes(which: bool, a: i8, b: i8) => choose(which, a.wrapping_neg(), b);
    byte_argument_as_unsigned(a: i8) => bits_in_sixteen(a);
    byte_result_as_unsigned(which: bool, a: i8, b: i8) => {
        let half = choose(which, a, b) as u16;
        (half.count_ones(), half >> 9)
    };
    unsigned_bytes(which: bool, a: u32, b: u8) => choose(which, a as u8, b.wrapping_add(200));
    halves(which: bool, a: i16, b: i64) => choose(which, a.wrapping_abs(), b as i16);
    wide(which: bool, a: u128, b: u128) => choose(which, a, !b);
    three_bytes(which: bool, a: u64) => digest(choose(which, Random(a).bytes::<3>(), [1, 2, 3]));
    five_bytes(which: bool, a: u64) => digest(choose(which, Random(a).bytes::<5>(), [9; 5]));
    seven_bytes(which: bool, a: u64) => digest(choose(which, Random(a).bytes::<7>(), [9; 7]));
    seventeen_bytes(which: bool, a: u64) => digest(choose(which, Random(a).bytes::<17>(), [9; 17]));
    three_halves(which: bool, a: i16, b: i16) => digest(choose(which, [a, b, !a], [b, 0, a]));
    byte_and_bool(which: bool, a: i8, b: bool) => choose(which, (a, b), (!a, !b));
    float_and_byte(which: bool, a: f32, b: u8) => choose(which, (a * 3.0, b), (a + 1.0, !b));
    double_and_wide(which: bool, a: f64, b: u128) => choose(which, (a * 3.0, b), (a + 1.0, !b));
    padded_tuple(which: bool, a: u8, b: u64, c: i16) => digest(choose(which, (a, b, c), (1, !b, -1)));
    bits_of_a_float(which: bool, a: i32) => choose(which, (a as f32).to_bits() as u16, (a as f64).to_bits() as u16);
    enums(a: u8, b: i128) => {
        let tokens = [Token::End, Token::Byte(b as i8), Token::Pair(b as u16, a > 99), Token::Wide(b)];
        digest(choose(a > 50, tokens[usize::from(a % 4)], tokens[usize::from(a / 4 % 4)]))
    };
    many_arguments(a: i8, b: u128, c: u16, d: f32) => gather(a, b, c, d, a < 0, [a as u8; 3], (!a, b as u64));
    direct_recursion(n: u8) => fibonacci(n % 12);
    mutual_recursion(n: u8, seed: u32) => outward(n % 24, seed);
    recursion_with_borrows(n: u8, seed: u32) => chain(n % 12, &Link { value: seed, previous: None });
    drops(order: u8) => {
        let log = core::cell::Cell::new(0);
        let mut guards = [1, 2, 3].map(|number| Some(Guard(number, &log)));
        guards[usize::from(order % 3)] = None;
        drop(black_box(guards));
        log.get()
    };
}

#[inline(never)]
fn choose<T>(which: bool, first: T, second: T) -> T {
    if which { first } else { second }
}

#[inline(never)]
fn bits_in_sixteen(byte: i8) -> u32 {
    (byte as u16).count_ones()
}

#[inline(never)]
fn gather(a: i8, b: u128, c: u16, d: f32, e: bool, f: [u8; 3], g: (i8, u64)) -> u64 {
    digest((a, b, c, d.to_bits(), e, f, g))
}

#[inline(never)]
fn fibonacci(n: u8) -> u32 {
    if n < 2 { n.into() } else { fibonacci(n - 1) + fibonacci(n - 2) }
}

#[inline(never)]
fn outward(depth: u8, value: u32) -> u32 {
    if depth == 0 { value } else { inward(depth - 1, value ^ 0x55).rotate_left(3) ^ value }
}

#[inline(never)]
fn inward(depth: u8, value: u32) -> u32 {
    if depth == 0 { !value } else { outward(depth - 1, value.wrapping_mul(31)).swap_bytes() }
}

/// A list that runs through the frames of the stack.
struct Link<'a> {
    value: u32,
    previous: Option<&'a Link<'a>>,
}

#[inline(never)]
fn chain(depth: u8, last: &Link<'_>) -> u32 {
    if depth > 0 {
        return chain(depth - 1, &Link { value: last.value.wrapping_mul(7) ^ 1, previous: Some(last) });
    }
    core::iter::successors(Some(last), |link| link.previous).fold(0, |sum, link| sum.rotate_left(1) ^ link.value)
}

/// Appends its digit to the log when it is dropped.
struct Guard<'a>(u32, &'a core::cell::Cell<u32>);

impl Drop for Guard<'_> {
    fn drop(&mut self) {
        self.1.set(self.1.get() * 10 + self.0);
    }
}
