//! Tables, copies, and data that is not aligned.

use core::array::from_fn;
use core::hint::black_box;

use crate::data::{Random, digest};

static NAMES: [&str; 4] = ["", "one", "zwölf", "a longer name than the others"];
static WIDE: [i128; 4] = [i128::MIN, -2, 0x0123_4567_89ab_cdef_0011_2233_4455_6677, i128::MAX];
const DOUBLES: [f64; 4] = [0.1, -0.0, f64::MAX, 5e-324];
static ROWS: [(u8, Option<&[i16]>, u128, &i128); 3] =
    [(1, None, 1 << 100, &WIDE[2]), (2, Some(&[-1, 2]), 7, &WIDE[0]), (3, Some(&[]), u128::MAX, &-5)];
static PACKED: [Packed; 2] = [
    Packed { tag: 1, word: 2, half: -3, wide: 4 << 70, double: 0.5, name: "first" },
    Packed { tag: 9, word: !8, half: 7, wide: !6, double: -1e300, name: "second" },
];
static TREE: Tree = Tree(1, [Some(&Tree(2, [None, Some(&LEAF)])), Some(&LEAF)]);
static LEAF: Tree = Tree(3, [None, None]);

struct Tree(u8, [Option<&'static Tree>; 2]);

#[derive(Clone, Copy)]
#[repr(C, packed)]
struct Packed {
    tag: u8,
    word: u32,
    half: i16,
    wide: u128,
    double: f64,
    name: &'static str,
}

impl Packed {
    fn digest(&self) -> u64 {
        digest((self.tag, self.word, self.half, self.wide, self.double.to_bits(), self.name))
    }
}

#[derive(Clone, Copy, Hash, PartialEq)]
struct Large {
    tag: u8,
    words: [u64; 40],
    bytes: [u8; 131],
}

#[repr(align(64))]
struct Aligned(u8);

shard! {
    Memory, "memory";

    table_of_strings(i: usize) => digest(NAMES[i % 4]);
    table_of_wide_values(i: usize) => WIDE[i % 4];
    table_of_doubles(i: usize) => DOUBLES[i % 4];
    table_of_pointers(i: usize) => digest(ROWS[i % 3]);
    table_of_packed_structs(i: usize) => PACKED[i % 2].digest();
    linked_statics(path: u8) => {
        let child = |node: &Tree, bit: u8| node.1[usize::from(path >> bit & 1)];
        child(black_box(&TREE), 0).and_then(|node| child(node, 1)).map(|node| node.0)
    };
    dense_match(a: u8) => match a % 10 {
        0 => -7i16,
        1 | 5 => 300,
        2 => i16::MIN,
        3 => 12,
        4 => -1,
        6..=8 => 99,
        _ => 0,
    };
    static_or_stack(which: bool, i: usize, a: i128) => {
        let local = [a, !a, 1, 2];
        (if which { &WIDE } else { &local })[i % 4]
    };
    large_copies(seed: u64, i: usize) => {
        let mut random = Random(seed);
        let mut pair: [Large; 2] = from_fn(|i| Large { tag: i as u8, words: [seed; 40], bytes: random.bytes() });
        let copy = black_box(pair[i % 2]);
        pair[0].words[i % 40] = 1;
        pair.swap(i % 2, i / 2 % 2);
        digest((copy == pair[0], copy, pair))
    };
    copy_within(seed: u64) => rearranged(seed, |bytes, a, b| bytes.copy_within(a.min(b)..a.max(b), a % 7 % (a.min(b) + 1)));
    copy_forwards(seed: u64) => rearranged(seed, |bytes, a, b| bytes.copy_within(..a.min(150 - b), b));
    rotate(seed: u64) => rearranged(seed, |bytes, a, b| bytes[a.min(b)..].rotate_left(a.abs_diff(b)));
    reverse(seed: u64) => rearranged(seed, |bytes, a, b| bytes[a.min(b)..a.max(b)].reverse());
    fill(seed: u64) => rearranged(seed, |bytes, a, b| bytes[a.min(b)..a.max(b)].fill(a as u8));
    swap_slices(seed: u64) => rearranged(seed, |bytes, a, b| {
        let (front, back) = bytes.split_at_mut(75);
        front[a % 8..][..b / 3].swap_with_slice(&mut back[a % 5..][..b / 3]);
    });
    move_words(seed: u64, by: usize) => {
        let mut words = Random(seed).bytes::<60>().map(|byte| u32::from(byte).wrapping_mul(0x0101_0301));
        words.rotate_right(by % 61);
        words.copy_within(3..40, by % 20);
        digest(words)
    };
    unaligned_loads(seed: u64, at: usize) => {
        let bytes = &Random(seed).bytes::<40>()[at % 24..];
        let half = i16::from_be_bytes(*bytes.first_chunk().unwrap());
        let word = u32::from_le_bytes(*bytes.first_chunk().unwrap());
        digest((half, word, u128::from_le_bytes(*bytes.first_chunk().unwrap())))
    };
    unaligned_floats(a: i32, at: usize) => {
        let mut bytes = [0; 24];
        bytes[at % 8..][..8].copy_from_slice(&(f64::from(a) / 3.0).to_le_bytes());
        bytes[16 + at % 4..][..4].copy_from_slice(&(a as f32 / 3.0).to_le_bytes());
        digest(bytes)
    };
    packed_fields(a: u128, b: i16, i: usize) => {
        let mut both = PACKED;
        let chosen = &mut both[i % 2];
        chosen.wide ^= a;
        chosen.half = b.wrapping_neg();
        chosen.double *= f64::from(b);
        digest(black_box(&both).each_ref().map(Packed::digest))
    };
    aligned_local(a: u8) => {
        let local = Aligned(a);
        (black_box(&raw const local).addr() % 64, local.0)
    };
}

/// The digest of 150 random bytes after `change`, which also gets two positions in them.
fn rearranged(seed: u64, change: impl Fn(&mut [u8], usize, usize)) -> u64 {
    let mut random = Random(seed);
    let mut bytes = random.bytes::<150>();
    change(&mut bytes, random.below(151), random.below(151));
    digest(bytes)
}
