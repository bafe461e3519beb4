//! The cargo project that the shell is in.

use std::path::PathBuf;

use anyhow::{Context, Result};
use xshell::{Shell, cmd};

/// Its target folder.
pub fn target(sh: &Shell) -> Result<PathBuf> {
    folder(sh, "target_directory")
}

/// The folder in which the builder works: `dwell` in the target folder, or in `build.build-dir` if that is set.
pub fn home(sh: &Shell) -> Result<PathBuf> {
    Ok(folder(sh, "build_directory")?.join("dwell"))
}

fn folder(sh: &Shell, key: &str) -> Result<PathBuf> {
    let metadata = cmd!(sh, "cargo metadata --no-deps --format-version 1").ignore_stderr().read();
    let metadata: serde_json::Value = metadata.context("this is not a cargo project")?.parse()?;
    Ok(metadata[key].as_str().with_context(|| format!("cargo names no {key}"))?.into())
}
