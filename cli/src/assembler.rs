//! NVIDIA's assembler, which tells what a kernel takes and needs no GPU.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use dwell_shared::module::{Image, ModuleFile};
use xshell::{Shell, cmd};

pub const MISSING: &str =
    "ptxas is not on the PATH; the CUDA toolkit has it, and so does conda-forge's cuda-nvcc-tools";

#[derive(Clone, Copy)]
pub struct Usage {
    /// For each lane.
    pub registers: u32,
    /// Bytes for each lane.
    pub spilled: u32,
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
        kernels.extend(assemble_image(sh, image(&own, sm)?, sm, own.services[0].max_registers())?);
    }
    Ok(kernels)
}

fn assemble_image(sh: &Shell, image: &Image, sm: u32, max_registers: u32) -> Result<BTreeMap<String, Usage>> {
    let scratch = sh.create_temp_dir()?;
    let ptx = scratch.path().join("module.ptx");
    sh.write_file(&ptx, &image.ptx)?;
    let limits = [format!("--gpu-name=sm_{sm}"), format!("--maxrregcount={max_registers}")];
    let output =
        cmd!(sh, "ptxas --verbose --compile-only {limits...} {ptx} -o {ptx}.cubin").ignore_status().output()?;
    let log = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "the module does not assemble for sm_{sm}:\n{log}");

    // A kernel's own figures come first. A function that it calls saves its return address, which counts as a spill.
    let read = |report: &str| {
        let before = |unit| report.split_once(unit)?.0.rsplit(' ').next()?.parse().ok();
        let usage = Usage { registers: before(" registers")?, spilled: before(" bytes spill stores")? };
        Some((report.split('\'').next()?.to_owned(), usage))
    };
    let kernels = log.split("Compiling entry function '").skip(1).map(read).collect::<Option<_>>();
    kernels.with_context(|| format!("cannot find the figures in what ptxas said:\n{log}"))
}
