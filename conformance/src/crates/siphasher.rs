//! SipHash. The answers are the first vectors for SipHash-2-4 in the crate's tests.

use core::hint::black_box;

use hex_literal::hex;
use siphasher::{sip::SipHasher24, sip128::SipHasher13};

use crate::data::Random;
use crate::record::Known;

/// The hash of the first `i` of the bytes 0, 1, 2 and so on, with the first 16 of them as the key.
const ANSWERS: [u8; 88] = hex!(
    "310e0edd47db6f72 fd67dc93c539f874 5a4fa9d909806c0d 2d7efbd796666785 b7877127e09427cf 8da699cd64557618"
    "cee3fe586e46c9cb 37d1018bf50002ab 6224939a79f5f593 b0e4a90bdf82009e f3b9dd94c5bb5d7a"
);

shard! {
    Siphasher, "siphasher";

    known_vectors(which: u8) => {
        let len = usize::from(which % 11);
        let bytes: [u8; 16] = black_box(core::array::from_fn(|i| i as u8));
        Known(SipHasher24::new_with_key(&bytes).hash(&bytes[..len]).to_le_bytes() == ANSWERS[8 * len..][..8])
    };
    sip24(seed: u64, key: u64, len: u8) => {
        SipHasher24::new_with_keys(key, seed).hash(&Random(seed).bytes::<255>()[..len.into()])
    };
    sip13_128(seed: u64, key: u64, len: u8) => {
        SipHasher13::new_with_keys(key, seed).hash(&Random(seed).bytes::<255>()[..len.into()]).as_u128()
    };
}
