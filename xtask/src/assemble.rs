//! Checks every module with NVIDIA's assembler, which needs no GPU.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use cargo_dwell::assembler::{self, Usage};
use dwell_shared::module::ModuleFile;
use xshell::{Shell, cmd};

use crate::DEVICE_PACKAGES;

/// Two have no module, and that of the conformance suite would take ten minutes.
const NOT_ASSEMBLED: [&str; 3] = ["dwell-shared", "dwell-gpu", "dwell-conformance"];

pub fn all(sh: &Shell, home: &Path) -> Result<()> {
    let oldest = assembler::oldest_target(sh).context(assembler::MISSING)?;
    crate::build_libraries(sh)?;
    for package in DEVICE_PACKAGES.iter().filter(|package| !NOT_ASSEMBLED.contains(package)) {
        let module = ModuleFile::decode(&sh.read_binary_file(home.join(format!("{package}.dwell")))?)?;
        for sm in [oldest, 90] {
            let kernels = assembler::assemble(sh, &module, sm).context(*package)?;
            let most = |figure: fn(&Usage) -> u32| kernels.values().map(figure).max().context("ptxas found no kernel");
            let registers = most(|usage| usage.registers)?;
            let spilled = most(|usage| usage.spilled)?;
            println!("{package:16} sm_{sm}: {registers:3} registers, {spilled} bytes spilled");
            let is_example = !package.starts_with("dwell-");
            // The largest LSTM fills the registers with weights, and a few of its counters make way.
            let allowed = if *package == "lstm" { 160 } else { 0 };
            ensure!(!(is_example && sm == 90 && spilled > allowed), "{package} spills registers at sm_90");
        }
    }
    // The builder's tests that read machine code. With `--workspace`, cargo builds nothing that it would not later.
    Ok(cmd!(sh, "cargo test --workspace --lib -- --ignored ptx::").run()?)
}
