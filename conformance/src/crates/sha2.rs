//! SHA-256 and SHA-512. The answers are from the crate's front page.

use core::hint::black_box;

use hex_literal::hex;
use sha2::{Digest, Sha256, Sha512};

use crate::data::{Random, digest};
use crate::record::Known;

shard! {
    Sha2, "sha2";

    known_sha256() => Known(Sha256::digest(black_box(&b"hello world"[..]))[..] == hex!(
        "b94d27b9934d3e08a52e52d7da7dabfac484efe37a5380ee9088f7ace2efcde9"
    ));
    known_sha512() => Known(Sha512::digest(black_box(&b"hello world"[..]))[..] == hex!(
        "309ecc489c12d6eb4cc40f50c902f2b4d0ed77ee511a7c7a9bcd3ca86d4cd86f"
        "989dd35bc5ff499670da34255b45b0cfd830e81f605dcf7dc5542e93ae9cd76f"
    ));
    sha256(seed: u64, len: u8) => digest(Sha256::digest(&Random(seed).bytes::<255>()[..len.into()]));
    sha512(seed: u64, len: u8) => digest(Sha512::digest(&Random(seed).bytes::<255>()[..len.into()]));
}
