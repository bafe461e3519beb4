//! Checks every module with NVIDIA's assembler, which needs no GPU.

use std::path::Path;
use std::thread;

use anyhow::{Context, Result, ensure};
use cargo_dwell::assembler::{self, Usage};
use cargo_dwell::slow_lines::SlowLines;
use dwell_builder::__private::with_lines;
use dwell_shared::module::ModuleFile;
use xshell::{Shell, cmd};

use crate::{DEVICE_PACKAGES, WORKSPACE};

/// Two have no module, and that of the conformance suite would take ten minutes.
const NOT_ASSEMBLED: [&str; 3] = ["dwell-shared", "dwell-gpu", "dwell-conformance"];
/// The bytes that these examples may spill at sm_90, a little over what they do. The weights of the largest LSTM fill two thirds
/// of all registers, which explains about 128 of its bytes. The rest is a known fault, and these limits keep it from growing.
const KNOWN_SPILLS: [(&str, u32); 3] = [("lookup", 32), ("search", 32), ("lstm", 384)];

pub fn all(sh: &Shell, home: &Path) -> Result<()> {
    let oldest = assembler::oldest_target(sh).context(assembler::MISSING)?;
    crate::build_libraries(sh)?;
    for package in DEVICE_PACKAGES.iter().filter(|package| !NOT_ASSEMBLED.contains(package)) {
        let module = ModuleFile::decode(&sh.read_binary_file(home.join(format!("{package}.dwell")))?)?;
        // ptxas uses one core, so the two targets go side by side.
        let assemble = |sm| assembler::assemble(&Shell::new()?, &module, sm).context(*package);
        let (for_oldest, for_newest) = thread::scope(|scope| {
            let other = scope.spawn(|| assemble(oldest));
            let own = assemble(90);
            (other.join().expect("assembling does not panic"), own)
        });
        for (sm, kernels) in [(oldest, for_oldest?), (90, for_newest?)] {
            let most = |figure: fn(&Usage) -> u32| kernels.values().map(figure).max().context("ptxas found no kernel");
            let registers = most(|usage| usage.registers)?;
            let spilled = most(|usage| usage.spilled)?;
            println!("{package:16} sm_{sm}: {registers:3} registers, {spilled} bytes spilled");
            let is_example = !package.starts_with("dwell-");
            let allowed = KNOWN_SPILLS.iter().find(|(name, _)| name == package).map_or(0, |&(_, bytes)| bytes);
            ensure!(!(is_example && sm == 90 && spilled > allowed), "{package} spills registers at sm_90");
        }
    }
    twins_do_not_yield(sh, home)?;
    the_language_model_spills_no_barriers(sh, home)?;
    // The builder's tests that read machine code. With these flags, cargo builds nothing that it would not later.
    Ok(cmd!(sh, "cargo test --quiet {WORKSPACE...} --tests -- --ignored ptx::").run()?)
}

/// One `YIELD` in an inner loop can cost a twin half as much time again. Only dwell's own loop, which does wait, may have any.
fn twins_do_not_yield(sh: &Shell, home: &Path) -> Result<()> {
    let module = with_lines(&home.join("dwell-twins.dwell"), 80)?.context("the twins' program is missing")?;
    for own in module.split() {
        let name = &own.services[0].name;
        let yields = SlowLines::find(sh, &own, 90)?.yields;
        ensure!(!yields.is_empty(), "the YIELD of `{name}`'s poller was not found, so no other would be");
        for (file, line) in yields {
            let source = sh.read_file(&file)?;
            let is_dwells =
                source.lines().nth(line as usize - 1).is_some_and(|text| text.contains("dwell_gpu::service"));
            ensure!(is_dwells, "`{name}` has a YIELD at {file}:{line}; see builder/src/ptx/failed_checks.rs");
        }
    }
    println!("no loop of a twin yields");
    Ok(())
}

/// `BMOV` moves a convergence barrier to a register and back. With many checks in one loop, that can take a fifth of a token's time.
fn the_language_model_spills_no_barriers(sh: &Shell, home: &Path) -> Result<()> {
    let module = ModuleFile::decode(&sh.read_binary_file(home.join("llama.dwell"))?)?;
    let decoder = module.split().next().context("llama has no service")?;
    let moves = assembler::listing(sh, &decoder, 90)?.matches("BMOV").count();
    ensure!(moves == 0, "llama has {moves} BMOV instructions; see builder/src/ptx/failed_checks.rs");
    println!("the language model spills no convergence barriers");
    Ok(())
}
