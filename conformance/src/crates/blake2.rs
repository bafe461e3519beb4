//! BLAKE2b and BLAKE2s. The answers are from the crate's front page.

use core::hint::black_box;

use blake2::{Blake2b512, Blake2s256, Digest};
use hex_literal::hex;

use crate::data::{Random, digest};
use crate::record::Known;

shard! {
    Blake2, "blake2";

    known_blake2b() => Known(Blake2b512::digest(black_box(&b"hello world"[..]))[..] == hex!(
        "021ced8799296ceca557832ab941a50b4a11f83478cf141f51f933f653ab9fbc"
        "c05a037cddbed06e309bf334942c4e58cdf1a46e237911ccd7fcf9787cbc7fd0"
    ));
    known_blake2s() => Known(Blake2s256::digest(black_box(&b"hello world"[..]))[..] == hex!(
        "9aec6806794561107e594b1f6a8a6b0c92a0cba9acf5e5e93cca06f781813b0b"
    ));
    blake2b(seed: u64, len: u8) => digest(Blake2b512::digest(&Random(seed).bytes::<255>()[..len.into()]));
    blake2s(seed: u64, len: u8) => digest(Blake2s256::digest(&Random(seed).bytes::<255>()[..len.into()]));
}
