//! Random generators. The answers are the reference implementations' outputs, as the crate's tests give them.

use core::hint::black_box;

use rand_xoshiro::rand_core::{RngCore, SeedableRng};
use rand_xoshiro::{Xoshiro128StarStar, Xoshiro256PlusPlus};

use crate::data::digest;
use crate::record::Known;

shard! {
    Xoshiro, "rand_xoshiro";

    known_xoshiro256() => {
        let mut generator = Xoshiro256PlusPlus::from_seed(black_box(bytemuck::cast([1u64, 2, 3, 4])));
        let answers =
            [41943041, 58720359, 3588806011781223, 3591011842654386, 9228616714210784205, 9973669472204895162];
        Known(answers.iter().all(|&answer| generator.next_u64() == answer))
    };
    known_xoshiro128() => {
        let mut generator = Xoshiro128StarStar::from_seed(black_box(bytemuck::cast([1u32, 2, 3, 4])));
        let answers = [11520, 0, 5927040, 70819200, 2031721883, 1637235492, 1287239034, 3734860849];
        Known(answers.iter().all(|&answer| generator.next_u32() == answer))
    };
    jump(seed: u64) => {
        let mut generator = Xoshiro256PlusPlus::seed_from_u64(seed);
        generator.jump();
        generator.next_u64()
    };
    fill_bytes(seed: u64, len: u8) => {
        let mut bytes = [0; 255];
        Xoshiro128StarStar::seed_from_u64(seed).fill_bytes(&mut bytes[..len.into()]);
        digest(bytes)
    };
}
