//! Installing Rust's sources, from which `dwell-builder` builds `core` for the GPU.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use dwell_builder::__private::{Rust, SOURCE_VARIABLE};
use xshell::{Shell, cmd};

/// Gets the sources of this very compiler unless they are there: through rustup, or else from conda-forge into a
/// project's [home](crate::project::home).
pub fn install(sh: &Shell, rust: &Rust, home: Option<&Path>) -> Result<PathBuf> {
    if let Some(library) = rust.sources(home)? {
        return Ok(library);
    }
    let version = rust.release();
    let mut commands = vec![cmd!(sh, "rustup").args(rust.rustup_arguments())];
    let mut others = " (inside a project, conda-forge is tried too)";
    if let Some(home) = home {
        let prefix = rust.conda_prefix(home);
        commands.extend(["micromamba", "mamba", "conda"].map(|tool| {
            cmd!(sh, "{tool} create -y -q --no-deps -p {prefix} --override-channels -c conda-forge rust-src={version}")
        }));
        others = ", micromamba, mamba or conda";
    }
    for command in commands {
        // The look that follows tells whether it worked.
        let _ = command.run();
        if let Some(library) = rust.sources(home)? {
            return Ok(library);
        }
    }
    bail!(
        "cannot install the sources of Rust {version} through rustup{others}; unpack them and set {SOURCE_VARIABLE} to \
         their `library` folder"
    )
}
