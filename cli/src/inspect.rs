//! `cargo dwell inspect`.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use cargo_dwell::assembler::{self, Usage};
use cargo_dwell::project;
use dwell_shared::manifest::Team;
use dwell_shared::module::{Listing, ModuleFile};
use xshell::Shell;

pub fn show(sh: &Shell, file: Option<PathBuf>, ptx: bool, sm: u32) -> Result<()> {
    let files = file.map_or_else(|| built(sh), |file| Ok(vec![file]))?;
    let mut out = io::stdout().lock();
    ensure!(!ptx || files.len() == 1, "the project has {} modules; name one of {files:?}", files.len());
    let has_assembler = assembler::oldest_target(sh).is_some();
    for file in &files {
        let module = read(file).with_context(|| format!("cannot read {}", file.display()))?;
        if ptx {
            return Ok(out.write_all(assembler::image(&module, sm)?.ptx.as_bytes())?);
        }
        let kernels = if has_assembler { assembler::assemble(sh, &module, sm)? } else { Default::default() };
        let targets = Vec::from_iter(module.images.iter().map(|image| format!("sm_{}", image.sm)));
        writeln!(out, "{}, with PTX for {}", file.display(), targets.join(" and "))?;
        for service in module.services {
            writeln!(out, "\nservice {}\n  {}", service.name, shape(&service))?;
            for (kernel, entry) in [("its kernel", Some(service.entry.clone())), ("its grids", service.grid_entry())] {
                if let Some(Usage { registers, spilled }) = entry.and_then(|entry| kernels.get(&entry)) {
                    writeln!(out, "  {kernel} at sm_{sm}: {registers} registers, {spilled} bytes spilled")?;
                }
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

/// The project's module files. A build with `--target TRIPLE` writes them to `TRIPLE/dwell`, beside the builder's home.
fn built(sh: &Shell) -> Result<Vec<PathBuf>> {
    let home = project::home(sh).context("name a module file")?;
    let beside =
        sh.read_dir(home.with_file_name("")).unwrap_or_default().into_iter().map(|triple| triple.join("dwell"));
    // A folder with a lock is the home of another project, whose target folder is inside this one's.
    let folders = [home.clone()].into_iter().chain(beside.filter(|folder| !folder.join("lock").exists()));
    let mut files = Vec::from_iter(folders.flat_map(|folder| sh.read_dir(folder).unwrap_or_default()));
    files.retain(|file| file.extension().is_some_and(|extension| extension == "dwell"));
    ensure!(!files.is_empty(), "{} has no module; run `cargo build` first, or name a file", home.display());
    Ok(files)
}

fn read(file: &Path) -> Result<ModuleFile> {
    let bytes = std::fs::read(file)?;
    ensure!(bytes.starts_with(b"DWELL"), "it is not a module file; the builder writes those to target/dwell");
    Ok(ModuleFile::decode(&bytes)?)
}

fn shape(service: &Listing) -> String {
    let Team { flows, workers, grid_lanes } = service.team;
    let mut parts = vec![format!("{} lanes", service.lanes), format!("{} bytes on chip", service.on_chip)];
    parts.extend(
        (workers > 0).then(|| if workers == Team::ALL { "all workers".into() } else { format!("{workers} workers") }),
    );
    parts.extend((flows > 0).then(|| format!("{flows} flows at once")));
    parts.extend((grid_lanes > 0).then(|| format!("grids of {grid_lanes} lanes")));
    parts.join(", ")
}
