//! Where the benchmarks run, and their parts.

use std::path::PathBuf;
use std::{env, fmt, fs};

use dwell::Device;

/// A share of the benchmarks, each with its own baselines. Three runs of one take less than five minutes.
#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum Part {
    /// Calls, payloads and streams
    Calls,
    /// Flows, children and teams
    Flows,
    /// The examples, beside PyTorch and the CPU
    Jobs,
    /// The language model, beside CUDA C and PyTorch
    Generate,
    /// Hand-offs, buffers, and other libraries' driver calls
    Leases,
    /// Plain kernels beside CUDA C
    Twins,
    /// Calls from Python, and training beside a service
    Python,
}

/// The device, and the files that the benchmarks need.
pub struct Setting {
    /// The GPU or the simulator.
    pub device: Device,
    /// The repository, or a bundle, which has the same folders.
    pub root: PathBuf,
    /// A folder for the C++ baselines' programs. One that is there already is not built again.
    pub programs: PathBuf,
}

/// The error of something that cannot be measured on this machine. It says why.
#[derive(Debug)]
pub struct Skipped(pub String);

impl fmt::Display for Skipped {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl std::error::Error for Skipped {}

impl Setting {
    /// A size or a count, which for the simulator is far smaller.
    pub fn size(&self, on_gpu: usize) -> usize {
        if self.device.is_simulator() && on_gpu > 100 { on_gpu.isqrt() } else { on_gpu }
    }

    /// The Matrix Market files that `solve` is timed on.
    pub fn matrices(&self) -> Result<Vec<PathBuf>, Skipped> {
        let folder = env::var_os("DWELL_MATRICES").and_then(|folder| fs::read_dir(folder).ok());
        let files = folder.into_iter().flatten().flatten().map(|entry| entry.path());
        let mut files =
            Vec::from_iter(files.filter(|file| file.extension().is_some_and(|extension| extension == "mtx")));
        files.sort();
        let why = "DWELL_MATRICES names no folder with .mtx files, such as SuiteSparse's 1138_bus and bcsstk13";
        if files.is_empty() { Err(Skipped(why.into())) } else { Ok(files) }
    }
}
