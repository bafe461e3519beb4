//! The command line.

use std::fs::File;
use std::io::{self, BufWriter, IsTerminal, Write};
use std::num::NonZero;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use clap::Parser;
use hdrhistogram::Histogram;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use search::{Element, Matrix, Neighbour, Searcher};

/// Prints each query's nearest rows as CSV: query,rank,row,distance, all counted from 0.
///
/// Distance is squared Euclidean, and ties go to the lower row. DWELL_DEVICE=sim or cuda:N picks the device.
#[derive(Parser)]
struct Arguments {
    /// The rows to search: u8 or floats, in a .npy, .fvecs or IDX file, gzipped or not. f16 and f64 become f32
    base: PathBuf,
    /// The queries: such a file, as wide as the rows
    queries: PathBuf,
    /// Neighbours for each query
    #[arg(short, default_value = "10")]
    k: NonZero<usize>,
    /// Answer only the first N queries
    #[arg(long, value_name = "N")]
    limit: Option<usize>,
}

fn main() -> ExitCode {
    match run(&Arguments::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        // The reader, such as `head`, has all that it wants.
        Err(error) if error.downcast_ref().map(io::Error::kind) == Some(io::ErrorKind::BrokenPipe) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

/// It shows only on a terminal.
fn progress(step: &'static str, len: u64) -> ProgressBar {
    let style = ProgressStyle::with_template("{prefix} {wide_bar} {percent}% {eta}").expect("the template is valid");
    ProgressBar::new(len).with_style(style).with_prefix(step).with_finish(ProgressFinish::AndClear)
}

fn read(path: &Path) -> Result<Matrix> {
    let read = |file: File| Matrix::read_from(path, progress("reading", file.metadata()?.len()).wrap_read(file));
    let matrix = File::open(path).map_err(Into::into).and_then(read);
    let matrix = matrix.with_context(|| format!("cannot read {}", path.display()))?;
    if let Some(stored) = matrix.converted_from() {
        eprintln!("converted {} from {stored} to f32", path.display());
    }
    Ok(matrix)
}

fn run(arguments: &Arguments) -> Result<()> {
    let mut base = read(&arguments.base)?;
    let mut queries = read(&arguments.queries)?;
    ensure!(
        base.width() == queries.width(),
        "the widths differ: {} has {} columns and {} has {}",
        arguments.base.display(),
        base.width(),
        arguments.queries.display(),
        queries.width()
    );
    if base.element() != queries.element() {
        base = base.into_floats();
        queries = queries.into_floats();
    }
    let device = dwell::Device::best()?;
    eprintln!("searching {} rows of {} on {device}", base.rows().len(), base.width());
    let element = base.element();
    let bar = progress("uploading", base.rows().len() as u64);
    let mut searcher = Searcher::start(&device, &base, |rows| bar.inc(rows as u64))?;
    drop((base, bar));
    let queries = queries.rows().take(arguments.limit.unwrap_or(usize::MAX));
    // On a terminal the answers themselves show the progress.
    let bar =
        if io::stdout().is_terminal() { ProgressBar::hidden() } else { progress("searching", queries.len() as u64) };

    let mut out = BufWriter::new(io::stdout().lock());
    let mut nanoseconds = Histogram::<u64>::new(3)?;
    writeln!(out, "query,rank,row,distance")?;
    for (number, query) in bar.wrap_iter(queries).enumerate() {
        let start = Instant::now();
        let neighbours = searcher.nearest(query, arguments.k.get())?;
        nanoseconds.record(start.elapsed().as_nanos() as u64)?;
        for (rank, &Neighbour { row, distance }) in neighbours.iter().enumerate() {
            match element {
                Element::U8 => writeln!(out, "{number},{rank},{row},{distance}")?,
                Element::F32 => writeln!(out, "{number},{rank},{row},{}", distance as f32)?,
            }
        }
    }
    out.flush()?;
    if !nanoseconds.is_empty() {
        let [p50, p99] = [0.5, 0.99].map(|quantile| nanoseconds.value_at_quantile(quantile) as f64 / 1e3);
        eprintln!("latency of {} queries: p50 {p50:.2} µs, p99 {p99:.2} µs", nanoseconds.len());
    }
    Ok(())
}
