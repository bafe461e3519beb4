//! `cargo dwell inspect`.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use cargo_dwell::assembler::{self, Usage};
use cargo_dwell::slow_lines::SlowLines;
use dwell_builder::__private::with_lines;
use dwell_shared::manifest::Concurrency;
use dwell_shared::module::{Listing, ModuleFile};
use xshell::Shell;

use crate::modules;

pub fn show(sh: &Shell, file: Option<PathBuf>, ptx: bool, sm: u32) -> Result<()> {
    let files = modules::chosen(sh, file)?;
    let mut out = io::stdout().lock();
    ensure!(!ptx || files.len() == 1, "the project has {} modules; name one of {files:?}", files.len());
    let has_assembler = assembler::oldest_target(sh).is_some();
    for file in &files {
        let module = modules::read(file)?;
        if ptx {
            return Ok(out.write_all(assembler::image(&module, sm)?.ptx.as_bytes())?);
        }
        let kernels = if has_assembler { assembler::assemble(sh, &module, sm)? } else { Default::default() };
        let targets = Vec::from_iter(module.images.iter().map(|image| format!("sm_{}", image.sm)));
        writeln!(out, "{}, with PTX for {}", file.display(), targets.join(" and "))?;
        let usages = |service: &Listing| {
            let entries = [("its kernel", Some(service.entry.clone())), ("its grids", service.grid_entry())];
            Vec::from_iter(entries.into_iter().filter_map(|(kernel, entry)| Some((kernel, *kernels.get(&entry?)?))))
        };
        let uses_stack = |service: &Listing| usages(service).iter().any(|(_, usage)| usage.stack > 0);
        let slow_lines = slow_lines(sh, file, &module, sm, uses_stack).unwrap_or_else(|error| {
            eprintln!("the lines that use the stack are not shown: {error:#}");
            BTreeMap::new()
        });
        for service in module.services {
            writeln!(out, "\nservice {}\n  {}", service.name, shape(&service))?;
            for (kernel, Usage { registers, spilled, stack }) in usages(&service) {
                let figures = format!("{registers} registers, {spilled} bytes spilled, {stack} bytes of stack");
                writeln!(out, "  {kernel} at sm_{sm}: {figures}")?;
            }
            if let Some(lines) = slow_lines.get(&service.entry) {
                write!(out, "{lines}")?;
            }
            for method in Box::leak(Box::new(service)).methods() {
                writeln!(out, "  {method}")?;
            }
        }
        writeln!(out)?;
    }
    if !has_assembler {
        eprintln!("registers and spills are not shown: {}", assembler::MISSING);
    }
    Ok(())
}

/// The lines at which each wanted service uses its stack, by the symbol of its kernel.
fn slow_lines(
    sh: &Shell,
    file: &Path,
    module: &ModuleFile,
    sm: u32,
    is_wanted: impl Fn(&Listing) -> bool,
) -> Result<BTreeMap<String, SlowLines>> {
    if !module.services.iter().any(&is_wanted) {
        return Ok(BTreeMap::new());
    }
    let module = with_lines(file, assembler::image(module, sm)?.sm)?;
    let module =
        module.context("they are known only for a module that rustc has built, in its place in target/dwell")?;
    let wanted = module.split().filter(|own| is_wanted(&own.services[0]));
    wanted.map(|own| Ok((own.services[0].entry.clone(), SlowLines::find(sh, &own, sm)?))).collect()
}

fn shape(service: &Listing) -> String {
    let Concurrency { flows, workers, grid_lanes } = service.concurrency;
    let mut parts = vec![format!("{} lanes", service.lanes), format!("{} bytes on chip", service.on_chip)];
    parts.extend(
        (workers > 0)
            .then(|| if workers == Concurrency::ALL { "all workers".into() } else { format!("{workers} workers") }),
    );
    parts.extend((flows > 0).then(|| format!("{flows} flows at once")));
    parts.extend((grid_lanes > 0).then(|| format!("grids of {grid_lanes} lanes")));
    format!("{}\n  a budget of {} registers for each lane", parts.join(", "), service.max_registers())
}
