//! Finding and reading the module files that a command is about.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use cargo_dwell::project;
use dwell_shared::module::ModuleFile;
use xshell::Shell;

/// The file that the user has named, or else all that the project has built.
pub fn chosen(sh: &Shell, file: Option<PathBuf>) -> Result<Vec<PathBuf>> {
    file.map_or_else(|| built(sh), |file| Ok(vec![file]))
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

pub fn read(file: &Path) -> Result<ModuleFile> {
    let decode = || {
        let bytes = std::fs::read(file)?;
        ensure!(bytes.starts_with(b"DWELL"), "it is not a module file; the builder writes those to target/dwell");
        Ok(ModuleFile::decode(&bytes)?)
    };
    decode().with_context(|| format!("cannot read {}", file.display()))
}
