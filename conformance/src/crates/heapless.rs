//! Containers of fixed capacity. The answer is from the crate's example of `BinaryHeap`.

use core::hint::black_box;
use core::iter::from_fn;

use heapless::binary_heap::{BinaryHeap, Max};
use heapless::index_map::FnvIndexMap;
use heapless::{Deque, String, Vec};

use crate::data::{Random, digest, digest_all};
use crate::record::Known;

shard! {
    Heapless, "heapless";

    known_heap() => Known(black_box(heap_order(black_box(&[1, 5, 2]))) == digest_all([5u8, 2, 1]));
    heap(seed: u64, len: u8) => heap_order(&Random(seed).bytes::<40>()[..usize::from(len % 41)]);
    vector(seed: u64) => {
        let mut vector = Vec::<i16, 12>::new();
        let answers = digest_all(Random(seed).bytes::<60>().map(|byte| match byte % 5 {
            0 => vector.pop(),
            1 if !vector.is_empty() => Some(vector.remove(usize::from(byte) % vector.len())),
            2 => vector.insert(vector.len() / 2, -i16::from(byte)).err(),
            _ => vector.push(byte.into()).err(),
        }));
        vector.retain(|value| value % 3 != 0);
        digest((answers, vector))
    };
    deque(seed: u64) => {
        let mut deque = Deque::<u8, 7>::new();
        let answers = digest_all(Random(seed).bytes::<60>().map(|byte| match byte % 5 {
            0 => deque.pop_front(),
            1 => deque.pop_back(),
            2 => deque.push_front(byte).err(),
            _ => deque.push_back(byte).err(),
        }));
        digest((answers, deque.make_contiguous()))
    };
    map(seed: u64) => {
        let mut map = FnvIndexMap::<u8, u64, 16>::new();
        let answers = digest_all(Random(seed).bytes::<80>().map(|byte| match byte % 4 {
            0 => Ok(map.swap_remove(&(byte / 8))),
            1 => Ok(map.get(&(byte / 8)).copied()),
            _ => map.insert(byte / 8, seed ^ u64::from(byte)),
        }));
        digest((answers, digest_all(&map)))
    };
    string(a: char, b: char, c: char) => {
        let mut string = String::<9>::new();
        let fitted = [a, b, c, a].map(|letter| string.push(letter).is_ok());
        digest((fitted, string.pop(), string))
    };
}

/// The digest of the values as they leave a heap.
fn heap_order(values: &[u8]) -> u64 {
    let mut heap = BinaryHeap::<u8, Max, 40>::new();
    for &value in values {
        heap.push(value).unwrap();
    }
    digest_all(from_fn(|| heap.pop()))
}
