//! The CUDA C side of each twin, which nvcc compiles when it is needed.

use std::ffi::OsString;
use std::path::Path;
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use dwell::{Device, Kernel, Module};

macro_rules! sources {
    ($($file:literal),*) => { [$(($file, include_str!(concat!("../cuda/", $file)))),*] };
}

/// They are embedded, so that the program runs on a machine that has only nvcc.
const SOURCES: [(&str, &str); 8] = sources!(
    "clock.cuh",
    "decoder.cu",
    "histogram.cu",
    "matrix_product.cu",
    "softmax.cu",
    "sort.cu",
    "sparse_product.cu",
    "stencil.cu"
);

/// The compiler that `NVCC` names, or else the one on the `PATH`.
pub fn nvcc() -> OsString {
    env::var_os("NVCC").unwrap_or("nvcc".into())
}

/// The kernel `name`, from `name.cu`.
pub fn compile(device: &Device, name: &str) -> Result<Kernel> {
    let folder = tempfile::tempdir()?;
    SOURCES.iter().try_for_each(|(file, text)| fs::write(folder.path().join(file), text))?;
    let nvcc = nvcc();
    let cubin = folder.path().join("kernel.cubin");
    let mut command = Command::new(&nvcc);
    command.args(["-O3", "-arch=native", "-cubin", "-o"]).arg(&cubin).arg(folder.path().join(format!("{name}.cu")));
    let status = command.status().with_context(|| format!("cannot run {}; set NVCC", Path::new(&nvcc).display()))?;
    ensure!(status.success(), "nvcc cannot compile {name}.cu");
    Ok(device.kernel(&Module::read(cubin)?, name)?)
}
