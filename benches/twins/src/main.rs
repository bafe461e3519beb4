//! Times both sides of every twin on the GPU, checks that their answers are equal, and prints rows of bench.csv.

use anyhow::{Context, Result, ensure};
use dwell::Device;
use dwell_twins::code::{self, Code};
use dwell_twins::decoding::{self, Decode};
use dwell_twins::kernels::{self, Bench, Side, Twin};

const RUNS: usize = 101;

fn row(case: &str, metric: &str, value: f64) {
    println!("{case},{metric},{value:.3}");
}

/// Prints the times of the three decoders, and gives the ratio of the idiomatic one's to its partner's.
fn time_decoders(device: &Device, name: &str, text: &str, by_warp: bool) -> Result<f64> {
    let code = Code::parse(text)?;
    let time = |prefix: &str, decode: Decode| {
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

/// Prints the times of both sides, and gives their ratio.
fn time_twin(device: &Device, name: &str, twin: Twin) -> Result<f64> {
    let [ours, theirs] = [Side::Rust, Side::Cuda].map(|side| twin(&Bench { device, side, runs: RUNS }));
    let (ours, theirs) = (ours?, theirs?);
    row(name, "p50_us", ours.microseconds);
    row(&format!("cpp_{name}"), "p50_us", theirs.microseconds);
    ours.compare(&theirs).with_context(|| format!("the two sides of {name} differ"))?;
    Ok(ours.microseconds / theirs.microseconds)
}

fn main() -> Result<()> {
    let device = Device::best()?;
    ensure!(!device.is_simulator(), "the twins need a GPU and nvcc");
    eprintln!("measuring on {device}");
    let mut ratios = vec![
        time_decoders(&device, "d5_warp", code::D5, true)?,
        time_decoders(&device, "bb72_lane", code::BB72, false)?,
    ];
    for (name, twin) in kernels::TWINS {
        ratios.push(time_twin(&device, name, twin)?);
    }
    row("twins", "geomean_ratio", ratios.iter().product::<f64>().powf(1.0 / ratios.len() as f64));
    row("twins", "worst_ratio", ratios.into_iter().fold(0.0, f64::max));
    time_twin(&device, "mma", kernels::matrix_product).map(drop)
}
