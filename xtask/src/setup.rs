//! Installs what building for the GPU needs.

use std::path::Path;

use anyhow::{Context, Result, bail};
use xshell::{Shell, cmd};

/// Gets the sources of this very compiler: through rustup, or else from conda-forge into the folder
/// where `dwell-builder` also looks.
pub fn rust_sources(sh: &Shell, target: &Path) -> Result<()> {
    let version = cmd!(sh, "rustc --version").read()?;
    let version = version.split(' ').nth(1).context("rustc names no version")?;
    let (sysroot, prefix) =
        (cmd!(sh, "rustc --print sysroot").read()?, target.join(format!("dwell/rust-src-{version}")));
    let installed =
        || [sysroot.as_ref(), &*prefix].iter().any(|root| root.join("lib/rustlib/src/rust/library/core").exists());
    if sh.var_os("DWELL_RUST_SRC").is_some() || installed() {
        return Ok(());
    }
    if cmd!(sh, "rustup component add rust-src").run().is_ok() && installed() {
        return Ok(());
    }
    for tool in ["micromamba", "mamba", "conda"] {
        let create =
            cmd!(sh, "{tool} create -y -q --no-deps -p {prefix} --override-channels -c conda-forge rust-src={version}");
        if create.run().is_ok() && installed() {
            return Ok(());
        }
    }
    bail!(
        "cannot install the sources of Rust {version} through rustup, micromamba, mamba or conda; \
         unpack them and set DWELL_RUST_SRC to their `library` folder"
    )
}
