//! Rust's sources, from which `dwell-builder` builds `core` for the GPU.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use xshell::{Shell, cmd};

const VARIABLE: &str = "DWELL_RUST_SRC";

/// The compiler's version, such as 1.95.0.
pub fn version(sh: &Shell) -> Result<String> {
    Ok(cmd!(sh, "rustc --version").read()?.split(' ').nth(1).context("rustc names no version")?.into())
}

fn sysroot(sh: &Shell) -> Result<PathBuf> {
    Ok(cmd!(sh, "rustc --print sysroot").read()?.into())
}

fn prefix(sh: &Shell, target: &Path) -> Result<PathBuf> {
    Ok(target.join(format!("dwell/rust-src-{}", version(sh)?)))
}

/// Looks where the builder does: in the toolchain, and in a project's target folder.
pub fn find(sh: &Shell, target: Option<&Path>) -> Result<Option<PathBuf>> {
    let has_core = |library: &PathBuf| library.join("core/Cargo.toml").exists();
    if let Some(library) = sh.var_os(VARIABLE).map(PathBuf::from) {
        anyhow::ensure!(has_core(&library), "{VARIABLE} names {}, which has no `core` crate", library.display());
        return Ok(Some(library));
    }
    let roots = [Some(sysroot(sh)?), target.map(|target| prefix(sh, target)).transpose()?];
    Ok(roots.into_iter().flatten().map(|root| root.join("lib/rustlib/src/rust/library")).find(has_core))
}

/// Gets the sources of this very compiler unless they are there: through rustup, or else from conda-forge into a
/// project's target folder.
pub fn install(sh: &Shell, target: Option<&Path>) -> Result<PathBuf> {
    if let Some(library) = find(sh, target)? {
        return Ok(library);
    }
    let (mut commands, version) = (vec![cmd!(sh, "rustup component add rust-src")], version(sh)?);
    let mut others = " (inside a project, conda-forge is tried too)";
    if let Some(target) = target {
        let prefix = prefix(sh, target)?;
        commands.extend(["micromamba", "mamba", "conda"].map(|tool| {
            cmd!(sh, "{tool} create -y -q --no-deps -p {prefix} --override-channels -c conda-forge rust-src={version}")
        }));
        others = ", micromamba, mamba or conda";
    }
    for command in commands {
        // The look that follows tells whether it worked.
        let _ = command.run();
        if let Some(library) = find(sh, target)? {
            return Ok(library);
        }
    }
    bail!(
        "cannot install the sources of Rust {version} through rustup{others}; unpack them and set {VARIABLE} to their \
         `library` folder"
    )
}
