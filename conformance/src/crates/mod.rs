//! Published `no_std` crates, each behind a feature of its own name.
//!
//! The cases named `known_*` check published answers, and say where those come from. Their inputs pass through
//! `black_box`, so that the device does the work and not the compiler. The others take random inputs.

shards! {
    #[cfg(feature = "blake2")]
    mod blake2;
    #[cfg(feature = "chacha20")]
    mod chacha20;
    #[cfg(feature = "crc")]
    mod crc;
    #[cfg(feature = "fixed")]
    mod fixed;
    #[cfg(feature = "glam")]
    mod glam;
    #[cfg(feature = "heapless")]
    mod heapless;
    #[cfg(feature = "httparse")]
    mod httparse;
    #[cfg(feature = "libm")]
    mod libm;
    #[cfg(feature = "rand_xoshiro")]
    mod rand_xoshiro;
    #[cfg(feature = "sha2")]
    mod sha2;
    #[cfg(feature = "siphasher")]
    mod siphasher;
}
