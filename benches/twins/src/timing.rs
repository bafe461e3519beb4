//! Times both sides of every twin, and checks that their answers are equal.

use anyhow::{Context, Result};
use dwell::Device;

use crate::code::{self, Code};
use crate::decoding::{self, Decode};
use crate::kernels::{self, Bench, Side, Twin};

const RUNS: usize = 101;

/// Takes a case, a metric and its value.
pub type Row<'a> = &'a mut dyn FnMut(&str, &str, f64);

/// Reports the times of the three decoders, and gives the ratio of the idiomatic one's to its partner's.
fn time_decoders(device: &Device, name: &str, text: &str, by_warp: bool, row: Row<'_>) -> Result<f64> {
    let code = Code::parse(text)?;
    let mut time = |prefix: &str, decode: Decode| {
        let case = format!("{prefix}_{name}");
        let answers = decode(device, &code, by_warp)?;
        decoding::check(&code, &answers).context(case.clone())?;
        let time = decoding::microseconds_per_iteration(&answers);
        row(&case, "us_per_iteration", time);
        anyhow::Ok(time)
    };
    time("decoder", decoding::unchanged)?;
    Ok(time("decoder_idiomatic", decoding::idiomatic)? / time("cpp_decoder", decoding::in_cuda)?)
}

/// Reports the times of both sides, and gives their ratio.
fn time_twin(device: &Device, name: &str, twin: Twin, row: Row<'_>) -> Result<f64> {
    let [ours, theirs] = [Side::Rust, Side::Cuda].map(|side| twin(&Bench { device, side, runs: RUNS }));
    let (ours, theirs) = (ours?, theirs?);
    row(name, "p50_us", ours.microseconds);
    row(&format!("cpp_{name}"), "p50_us", theirs.microseconds);
    ours.compare(&theirs).with_context(|| format!("the two sides of {name} differ"))?;
    Ok(ours.microseconds / theirs.microseconds)
}

/// Times every twin, on a GPU.
pub fn measure(device: &Device, row: Row<'_>) -> Result<()> {
    let mut ratios = vec![
        time_decoders(device, "d5_warp", code::D5, true, row)?,
        time_decoders(device, "bb72_lane", code::BB72, false, row)?,
    ];
    for (name, twin) in kernels::TWINS {
        ratios.push(time_twin(device, name, twin, row)?);
    }
    row("twins", "geomean_ratio", ratios.iter().product::<f64>().powf(1.0 / ratios.len() as f64));
    row("twins", "worst_ratio", ratios.into_iter().fold(0.0, f64::max));
    time_twin(device, "mma", kernels::matrix_product, row).map(drop)
}
