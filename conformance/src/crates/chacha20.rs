//! The ChaCha20 cipher. The answer is the key stream of RFC 8439, section 2.4.2, as the crate's tests give it.

use core::hint::black_box;

use chacha20::ChaCha20;
use chacha20::cipher::{KeyIvInit, StreamCipher, StreamCipherSeek};
use hex_literal::hex;

use crate::data::{Random, digest};
use crate::record::Known;

shard! {
    Chacha20, "chacha20";

    known_key_stream() => {
        let mut stream = [0; 114];
        let key = black_box(core::array::from_fn(|i| i as u8));
        encrypt(key, hex!("000000000000004a00000000"), 64, &mut stream);
        Known(stream == hex!(
            "224f51f3401bd9e12fde276fb8631ded8c131f823d2c06e27e4fcaec9ef3cf788a3b0aa372600a92b57974cded2b"
            "9334794cba40c63e34cdea212c4cf07d41b769a6749f3f630f4122cafe28ec4dc47e26d4346d70b98c73f3e9c53a"
            "c40c5945398b6eda1a832c89c167eacd901d7e2bf363"
        ))
    };
    message(seed: u64, position: u32, len: u8) => {
        let mut random = Random(seed);
        let mut message = random.bytes::<255>();
        encrypt(random.bytes(), random.bytes(), position, &mut message[..len.into()]);
        digest(message)
    };
}

fn encrypt(key: [u8; 32], nonce: [u8; 12], position: u32, message: &mut [u8]) {
    let mut cipher = ChaCha20::new(&key.into(), &nonce.into());
    cipher.seek(position);
    cipher.apply_keystream(message);
}
