//! Iterators, `Option` and `Result`, cells, and `Duration`.

use core::cell::{Cell, OnceCell, RefCell};
use core::iter;
use core::num::{NonZero, Saturating, Wrapping};
use core::time::Duration;

use crate::data::{Random, digest, digest_all};

shard! {
    Iterators, "iterators";

    adaptors(seed: u64) => {
        let bytes = Random(seed).bytes::<40>();
        let pairs = bytes.iter().zip(bytes.iter().rev()).enumerate().filter(|(_, (a, b))| a < b);
        digest_all(pairs.skip(2).step_by(2).map(|(i, (a, b))| (i, a ^ b)).chain([(0, 0)]))
    };
    folds(seed: u64) => {
        let values = Random(seed).bytes::<33>().map(|byte| byte as i8);
        let sum: i32 = values.iter().map(|&value| i32::from(value)).sum();
        let checked = values.iter().try_fold(0i8, |sum, &value| sum.checked_add(value / 4));
        digest((sum, checked, values.iter().min(), values.iter().max_by_key(|value| value.unsigned_abs())))
    };
    dot_product_of_bytes(seed: u64) => {
        let bytes = Random(seed).bytes::<32>();
        iter::zip(&bytes[..16], &bytes[16..]).map(|(&a, &b)| i32::from(a as i8) * i32::from(b)).sum::<i32>()
    };
    float_sum(seed: u64, scale: f32) => Random(seed).bytes::<50>().iter().map(|&x| f32::from(x) * scale).sum::<f32>();
    windows_and_chunks(seed: u64, size: u8) => {
        let bytes = Random(seed).bytes::<45>();
        let size = usize::from(size % 9) + 1;
        let runs = digest_all(bytes.chunk_by(|a, b| a <= b));
        digest((digest_all(bytes.windows(size)), digest_all(bytes.rchunks(size)), bytes.as_chunks::<7>(), runs))
    };
    ranges(a: i8, b: i8, step: u8) => {
        digest((digest_all((a..=b).step_by(usize::from(step) + 1)), digest_all((a..b).rev()), (a..b).nth(5)))
    };
    nested(a: u8, b: u8) => digest_all((0..a % 9).flat_map(|i| (i..b % 11).map(move |j| (i, j))).rev());
    stateful(start: u32) => {
        let collatz = |&n: &u64| (n > 1).then(|| if n % 2 == 1 { 3 * n + 1 } else { n / 2 });
        let steps = iter::successors(Some(u64::from(start)), collatz).take(200);
        digest_all(steps.scan(0, |most, n| Some(core::mem::replace(most, n.max(*most)))))
    };
    unwrap(a: u32) => u8::try_from(a % 256).unwrap() ^ u8::try_from(a >> 24).expect("eight bits are left");
    niches(a: u8, b: char, c: u64) => {
        let nested = (a > 9).then_some((a > 99).then_some(a > 199));
        let either = if a % 2 == 1 { Ok(b) } else { Err(NonZero::new(c as u16)) };
        digest(core::hint::black_box((nested, either, NonZero::new(c).map(NonZero::<u64>::ilog2))))
    };
    wrappers(a: i16, b: i16) => digest((Wrapping(a) * -Wrapping(b), Saturating(a) - Saturating(b), -Saturating(a)));
    cells(a: u32, b: u16) => {
        let plain = Cell::new(a);
        let checked = RefCell::new([b; 3]);
        let once = OnceCell::new();
        checked.borrow_mut()[a as usize % 3] = plain.replace(7) as u16;
        let held = (b % 2 == 1).then(|| checked.borrow());
        digest((checked.try_borrow_mut().is_ok(), held.as_deref(), once.get_or_init(|| plain.get() ^ a)))
    };
    duration(seconds: u64, nanoseconds: u32, factor: u32) => {
        let time = Duration::new(seconds, nanoseconds % 1_000_000_000);
        let other = Duration::from_micros(seconds);
        digest((time.checked_mul(factor), time.checked_div(factor), time.abs_diff(other), time.as_millis()))
    };
    duration_from_floats(a: f32, b: f64) => {
        digest((Duration::try_from_secs_f32(a).ok(), Duration::try_from_secs_f64(b).ok()))
    };
    duration_as_float(nanoseconds: u64) => Duration::from_nanos(nanoseconds).as_secs_f64();
}
