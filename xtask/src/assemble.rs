//! Checks every module with NVIDIA's assembler, which needs no GPU.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use dwell_shared::module::ModuleFile;
use xshell::{Shell, cmd};

use crate::DEVICE_PACKAGES;

pub fn all(sh: &Shell, target: &Path) -> Result<()> {
    let help = cmd!(sh, "ptxas --help").read().context("ptxas is needed; conda-forge has it in cuda-nvcc-tools")?;
    let oldest = (70..=90).find(|sm| help.contains(&format!("'sm_{sm}'"))).context("ptxas knows no target")?;
    crate::build_libraries(sh)?;
    let scratch = sh.create_temp_dir()?;
    let ptx = scratch.path().join("module.ptx");

    for package in DEVICE_PACKAGES.iter().filter(|package| !["dwell-shared", "dwell-gpu"].contains(package)) {
        let module = ModuleFile::decode(&sh.read_binary_file(target.join(format!("dwell/{package}.dwell")))?)?;
        for sm in [oldest, 90] {
            let image = module.images.iter().filter(|image| image.sm <= sm).max_by_key(|image| image.sm);
            sh.write_file(&ptx, &image.with_context(|| format!("{package} has no PTX for sm_{sm}"))?.ptx)?;
            // Child grids call the device runtime, which is linked later.
            let relocatable = sh.read_file(&ptx)?.contains("__cudaCDP2").then_some("--compile-only");
            let arch = format!("--gpu-name=sm_{sm}");
            let output =
                cmd!(sh, "ptxas --verbose {relocatable...} {arch} {ptx} -o {ptx}.cubin").ignore_status().output()?;
            let log = String::from_utf8_lossy(&output.stderr);
            ensure!(output.status.success(), "{package} does not assemble for sm_{sm}:\n{log}");

            // A function that is not a kernel saves its return address, which ptxas counts as a spill.
            let kernels = log.split("Compiling entry function").skip(1);
            let kernels: String = kernels.flat_map(|report| report.split_inclusive('\n').take(4)).collect();
            let before = |unit| kernels.split(unit).filter_map(|text| text.rsplit(' ').next()?.parse::<u32>().ok());
            let figures = before(" registers").max().zip(before(" bytes spill stores").max());
            let (registers, spills) = figures.context("ptxas gave no figures")?;
            println!("{package:16} sm_{sm}: {registers:3} registers, {spills} bytes spilled");
            let is_example = !package.starts_with("dwell-");
            // The largest LSTM fills the registers with weights, and a few of its counters make way.
            let allowed = if *package == "lstm" { 160 } else { 0 };
            ensure!(!(is_example && sm == 90 && spills > allowed), "{package} spills registers at sm_90:\n{log}");
        }
    }
    Ok(())
}
