//! The command line.

use std::fs::File;
use std::io::{self, BufReader, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Instant;

use anyhow::{Context, Result, bail, ensure};
use clap::Parser;
use hdrhistogram::Histogram;
use lstm::{Model, Runner};
use npyz::{NpyFile, Order};

/// Runs an LSTM one sample at a time, and prints a line of outputs for each.
///
/// DWELL_DEVICE=sim or cuda:N picks the device.
#[derive(Parser)]
struct Arguments {
    /// A PyTorch state dict as .safetensors, with an nn.LSTM called `lstm` and an nn.Linear called `head`
    model: PathBuf,
    /// A .npy file of f32 or f64, with a row for each step
    inputs: PathBuf,
}

fn main() -> ExitCode {
    let Err(error) = run(&Arguments::parse()) else { return ExitCode::SUCCESS };
    // The reader, such as `head`, may have all that it wants.
    if error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe) {
        return ExitCode::SUCCESS;
    }
    eprintln!("error: {error:#}");
    ExitCode::FAILURE
}

/// The samples, one after another. A batch of one may have an axis of its own.
fn read_inputs(path: &Path, width: usize) -> Result<Vec<f32>> {
    let file = NpyFile::new(BufReader::new(File::open(path)?)).context("it is not a whole .npy file")?;
    let steps = match *file.shape() {
        [steps, own] | [steps, 1, own] | [1, steps, own] if own == width as u64 => steps as usize,
        [steps] if width == 1 => steps as usize,
        [own] if own == width as u64 => 1,
        ref shape => bail!("its shape is {shape:?}, and the model takes steps by {width} inputs"),
    };
    let order = file.order();
    let ty = file.dtype().descr();
    let values: io::Result<Vec<f32>> = match file.try_data::<f32>().map_err(NpyFile::data::<f64>) {
        Ok(values) => values.collect(),
        Err(Ok(values)) => values.map(|value| Ok(value? as f32)).collect(),
        Err(Err(_)) => bail!("its element type is {ty}, and should be f32 or f64"),
    };
    let values = values.context("it is truncated")?;
    ensure!(steps.checked_mul(width) == Some(values.len()), "its shape is larger than any file");
    Ok(match order {
        Order::C => values,
        Order::Fortran => (0..values.len()).map(|i| values[i % width * steps + i / width]).collect(),
    })
}

fn run(Arguments { model, inputs: path }: &Arguments) -> Result<()> {
    let model = Model::read(model)?;
    let device = dwell::Device::best()?;
    let inputs = read_inputs(path, model.inputs()).with_context(|| format!("cannot read {}", path.display()))?;
    let mut runner = Runner::start(&device, &model, dwell::Options::new())?;
    eprintln!("running {} layers of {} units on {device}", model.layers.len(), model.head.columns);

    let mut out = BufWriter::new(io::stdout().lock());
    let mut nanoseconds = Histogram::<u64>::new(3)?;
    for (step, sample) in inputs.chunks(model.inputs()).enumerate() {
        let start = Instant::now();
        let outputs = runner.step(sample).with_context(|| format!("step {step} of {} failed", path.display()))?;
        nanoseconds.record(start.elapsed().as_nanos() as u64)?;
        writeln!(out, "{}", Vec::from_iter(outputs.iter().map(f32::to_string)).join(" "))?;
    }
    out.flush()?;
    let [p50, p99] = [0.5, 0.99].map(|quantile| nanoseconds.value_at_quantile(quantile) as f64 / 1e3);
    eprintln!("latency of {} steps: p50 {p50:.2} µs, p99 {p99:.2} µs", nanoseconds.len());
    Ok(())
}
