//! The Rust sides give the right answers on the simulator. On a GPU, `twins` compares each with its partner.

use anyhow::Result;
use dwell::Device;
use dwell_twins::code::{self, Code};
use dwell_twins::decoding;
use dwell_twins::kernels::{self, Bench, Side, small_integers};
use dwell_twins::services::matrix_product::SIZE;

#[test]
fn both_decoders_agree_with_the_reference() -> Result<()> {
    let device = Device::simulator()?;
    let mut code = Code::parse(code::BB72)?;
    code.syndromes.truncate(4);
    code.expected.truncate(4);
    for decode in [decoding::unchanged, decoding::idiomatic] {
        for by_warp in [false, true] {
            decoding::check(&code, &decode(&device, &code, by_warp)?)?;
        }
    }
    Ok(())
}

#[test]
fn the_matrix_product_is_the_plain_one() -> Result<()> {
    let found = kernels::matrix_product(&Bench { device: &Device::simulator()?, side: Side::Rust, runs: 1 })?;
    let [a, b] = [8, 9].map(|seed| small_integers(seed, SIZE * SIZE));
    let dot = |i: usize| (0..SIZE).map(|k| f64::from(a[i / SIZE * SIZE + k] * b[i % SIZE * SIZE + k])).sum::<f64>();
    assert_eq!(found.answer, Vec::from_iter((0..SIZE * SIZE).map(dot)));
    Ok(())
}
