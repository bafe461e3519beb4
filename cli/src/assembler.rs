//! NVIDIA's assembler, which tells what a kernel takes and needs no GPU.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use dwell_shared::module::{Image, ModuleFile};
use xshell::{Shell, cmd};

pub const MISSING: &str =
    "ptxas is not on the PATH; the CUDA toolkit has it, and so does conda-forge's cuda-nvcc-tools";
const CUBIN: &str = "module.cubin";

#[derive(Clone, Copy)]
pub struct Usage {
    /// For each lane.
    pub registers: u32,
    /// Bytes for each lane.
    pub spilled: u32,
    /// Bytes for each lane, for spills and arrays.
    pub stack: u32,
}

/// The oldest compute capability that the installed assembler knows, if there is one.
pub fn oldest_target(sh: &Shell) -> Option<u32> {
    let help = cmd!(sh, "ptxas --help").read().ok()?;
    (70..=90).find(|sm| help.contains(&format!("'sm_{sm}'")))
}

/// The PTX that a GPU would take.
pub fn image(module: &ModuleFile, sm: u32) -> Result<&Image> {
    module.image(sm).with_context(|| format!("the module has no PTX for sm_{sm}"))
}

/// What each of the services' kernels takes, by its symbol. Each service is compiled as the host has it compiled: by
/// itself, and for the linker.
pub fn assemble(sh: &Shell, module: &ModuleFile, sm: u32) -> Result<BTreeMap<String, Usage>> {
    let mut kernels = BTreeMap::new();
    for own in module.split() {
        kernels.extend(usage(&compile(sh, &own, sm, &[], sh.create_temp_dir()?.path())?)?);
    }
    Ok(kernels)
}

/// The machine code of a module of one service, with the source lines that its PTX has.
pub fn listing(sh: &Shell, module: &ModuleFile, sm: u32) -> Result<String> {
    let scratch = sh.create_temp_dir()?;
    compile(sh, module, sm, &["--generate-line-info"], scratch.path())?;
    let cubin = scratch.path().join(CUBIN);
    let listing = cmd!(sh, "nvdisasm --print-code --print-line-info {cubin}").ignore_stderr().read();
    listing.context("cannot run nvdisasm; the CUDA toolkit has it, and so does conda-forge's cuda-nvdisasm")
}

/// Compiles a module of one service into a folder, and gives what the assembler said.
fn compile(sh: &Shell, module: &ModuleFile, sm: u32, options: &[&str], folder: &Path) -> Result<String> {
    let [ptx, cubin] = ["module.ptx", CUBIN].map(|name| folder.join(name));
    sh.write_file(&ptx, &image(module, sm)?.ptx)?;
    let limits = [format!("--gpu-name=sm_{sm}"), format!("--maxrregcount={}", module.services[0].max_registers())];
    let ptxas = cmd!(sh, "ptxas --verbose --compile-only {limits...} {options...} {ptx} -o {cubin}");
    let output = ptxas.ignore_status().output()?;
    let log = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "the module does not assemble for sm_{sm}:\n{log}");
    Ok(log.into())
}

fn usage(log: &str) -> Result<BTreeMap<String, Usage>> {
    // A kernel's own figures come first. A function that it calls saves its return address, which counts as a spill.
    let read = |report: &str| {
        let before = |unit| report.split_once(unit)?.0.rsplit(' ').next()?.parse().ok();
        let usage = Usage {
            registers: before(" registers")?,
            spilled: before(" bytes spill stores")?,
            stack: before(" bytes stack frame")?,
        };
        Some((report.split('\'').next()?.to_owned(), usage))
    };
    let kernels = log.split("Compiling entry function '").skip(1).map(read).collect::<Option<_>>();
    kernels.with_context(|| format!("cannot find the figures in what ptxas said:\n{log}"))
}
