//! The command line.

use std::io::{self, BufWriter, Write};
use std::num::NonZero;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Instant;

use anyhow::{Result, ensure};
use clap::Parser;
use hdrhistogram::Histogram;
use search::{Matrix, Searcher};

/// Prints each query's nearest rows as CSV: query,rank,row,distance, all counted from 0.
///
/// Distance is squared Euclidean, and ties go to the lower row. DWELL_DEVICE=sim or cuda:N picks the device.
#[derive(Parser)]
struct Arguments {
    /// The rows to search: a .npy file of u8
    base: PathBuf,
    /// The queries: a .npy file of u8, as wide as the rows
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

fn run(arguments: &Arguments) -> Result<()> {
    let (base, queries) = (Matrix::read(&arguments.base)?, Matrix::read(&arguments.queries)?);
    ensure!(
        base.width() == queries.width(),
        "the widths differ: {} has {} columns and {} has {}",
        arguments.base.display(),
        base.width(),
        arguments.queries.display(),
        queries.width()
    );
    let device = dwell::Device::best()?;
    eprintln!("searching {} rows of {} on {device}", base.rows().len(), base.width());
    let mut searcher = Searcher::start(&device, &base)?;

    let (mut out, mut nanoseconds) = (BufWriter::new(io::stdout().lock()), Histogram::<u64>::new(3)?);
    writeln!(out, "query,rank,row,distance")?;
    for (number, query) in queries.rows().take(arguments.limit.unwrap_or(usize::MAX)).enumerate() {
        let start = Instant::now();
        let neighbours = searcher.nearest(query, arguments.k.get())?;
        nanoseconds.record(start.elapsed().as_nanos() as u64)?;
        for (rank, neighbour) in neighbours.iter().enumerate() {
            writeln!(out, "{number},{rank},{},{}", neighbour.row, neighbour.distance)?;
        }
    }
    out.flush()?;
    if !nanoseconds.is_empty() {
        let [p50, p99] = [0.5, 0.99].map(|quantile| nanoseconds.value_at_quantile(quantile) as f64 / 1e3);
        eprintln!("latency of {} queries: p50 {p50:.2} µs, p99 {p99:.2} µs", nanoseconds.len());
    }
    Ok(())
}
