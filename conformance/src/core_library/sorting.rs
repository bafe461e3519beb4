//! Sorting and selecting. `core` changes its method with the length, the element's size and the data's pattern.

use core::array::from_fn;

use crate::data::{Random, digest, digest_all};

shard! {
    Sorting, "sorting";

    array_of_24(seed: u64) => {
        let mut random = Random(seed);
        let mut values: [u32; 24] = from_fn(|_| random.word() as u32);
        values.sort_unstable();
        digest(values)
    };
    words(seed: u64) => with_values::<_, 400, _>(seed, |x| x as u32, |values| {
        values.sort_unstable();
        digest(values)
    });
    bytes(seed: u64) => with_values::<_, 400, _>(seed, |x| x as i8, |values| {
        values.sort_unstable();
        digest(values)
    });
    floats_by_total_order(seed: u64) => with_values::<_, 100, _>(seed, f64::from_bits, |values| {
        values.sort_unstable_by(|a, b| b.total_cmp(a));
        digest_all(values.iter().map(|value| value.to_bits()))
    });
    pairs_by_key(seed: u64) => with_values::<_, 100, _>(seed, |x| (x as i16, (x >> 20) as u8), |values| {
        values.sort_unstable_by_key(|&(number, tag)| (tag, number));
        digest(values)
    });
    select_nth(seed: u64, nth: usize) => with_values::<_, 200, _>(seed, |x| x as i32, |values| {
        when!(!values.is_empty(), {
            let (below, &mut chosen, above) = values.select_nth_unstable(nth % values.len());
            digest((below.iter().max(), chosen, above.iter().min()))
        })
    });
    search(seed: u64, wanted: u8) => with_values::<_, 100, _>(seed, |x| x as u8, |values| {
        let was_sorted = values.is_sorted();
        values.sort_unstable();
        let found = values.binary_search(&wanted).map(|at| values[at]);
        digest((was_sorted, found, values.partition_point(|&value| value < wanted)))
    });
}

/// Calls `work` on up to `N` values, which may be random, few in kind, rising, falling or a sawtooth.
fn with_values<T, const N: usize, R>(seed: u64, make: impl Fn(u64) -> T, work: impl Fn(&mut [T]) -> R) -> R {
    let mut random = Random(seed);
    let pattern = random.below(8);
    let len = random.below(N + 1) >> random.below(4);
    let mut values: [T; N] = from_fn(|i| {
        make(match pattern {
            0 => random.word() % 4,
            1 => i as u64,
            2 => !(i as u64),
            3 => i as u64 % 17,
            _ => random.word(),
        })
    });
    work(&mut values[..len])
}
