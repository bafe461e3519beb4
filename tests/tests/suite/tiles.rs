//! Tiles multiply as matrices do.

use anyhow::{Context, Result};
use dwell::{Buffer, Module, Options};
use dwell_gpu::{F32x4, HalfChunk, Service};
use dwell_shared::module::ModuleFile;
use dwell_tests::services::tiles::Tiles;

use crate::rig::{Rig, Test, assert_says};

pub const TESTS: &[Test] =
    crate::tests![products_of_both_types_are_exact_on_small_integers, a_bad_tile_or_a_lost_lane_is_a_panic];

pub const GPU_TESTS: &[Test] = crate::tests![the_plain_form_for_older_gpus_gives_the_same_products];

const NO_LANE: u32 = u32::MAX;

fn upload<C: HalfChunk + From<[f32; 8]>>(rig: &Rig, values: &[f32]) -> Result<Buffer<C>> {
    Ok(rig.device.upload(&Vec::from_iter(values.as_chunks().0.iter().copied().map(C::from)))?)
}

fn products_of_both_types_are_exact_on_small_integers(rig: &Rig) -> Result<()> {
    check_products(rig, Options::new())
}

fn the_plain_form_for_older_gpus_gives_the_same_products(rig: &Rig) -> Result<()> {
    let mut file = ModuleFile::decode(Tiles::MODULE.context("it has no PTX")?)?;
    file.images.retain(|image| image.sm < 80);
    check_products(rig, Options::new().module(Module::from_bytes(&file.encode())?))
}

fn check_products(rig: &Rig, options: Options) -> Result<()> {
    let tiles = rig.device.start_with::<Tiles>(options.spare_on_chip(16 << 10))?;
    let mut rng = fastrand::Rng::with_seed(1);
    for (m, n, k) in [(16, 16, 32), (48, 32, 96), (16, 80, 64)] {
        // Their sums are far beyond half precision.
        let [a, b] = [m, n].map(|rows| Vec::from_iter((0..rows * k).map(|_| f32::from(rng.i8(..)))));
        let dot = |i: usize| (0..k).map(|c| a[i / n * k + c] * b[i % n * k + c]).sum::<f32>();
        let expected = Vec::from_iter((0..m * n).map(dot));
        let [mut halves, mut bfloats] = [rig.device.zeroed::<F32x4>(m * n / 4)?, rig.device.zeroed(m * n / 4)?];
        tiles.halves(&upload(rig, &a)?, &upload(rig, &b)?, &mut halves, k as u32 / 8, NO_LANE)?;
        tiles.bfloats(&upload(rig, &a)?, &upload(rig, &b)?, &mut bfloats, k as u32 / 8)?;
        for result in [halves, bfloats] {
            assert_eq!(bytemuck::cast_slice::<_, f32>(&result.to_vec()?), expected, "{m} x {n} x {k}");
        }
    }
    Ok(())
}

fn a_bad_tile_or_a_lost_lane_is_a_panic(rig: &Rig) -> Result<()> {
    for (rows, chunks, failing, message) in [
        (17, 4, NO_LANE, "tile out of bounds"),
        (16, 6, NO_LANE, "tile out of bounds"),
        (16, 3, NO_LANE, "tile out of bounds"),
        (16, 8, 5, "this lane was told to fail"),
    ] {
        let a = rig.device.zeroed(rows * chunks)?;
        let product = rig.device.start::<Tiles>()?.halves(&a, &a, &mut rig.device.zeroed(256)?, chunks as u32, failing);
        assert_says(product, &["tiles.rs", message]);
    }
    Ok(())
}
