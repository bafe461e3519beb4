//! The cargo project that the shell is in.

use std::path::PathBuf;

use anyhow::{Context, Result};
use xshell::{Shell, cmd};

/// Its target folder.
pub fn target(sh: &Shell) -> Result<PathBuf> {
    let metadata = cmd!(sh, "cargo metadata --no-deps --format-version 1").ignore_stderr().read();
    let metadata: serde_json::Value = metadata.context("this is not a cargo project")?.parse()?;
    Ok(metadata["target_directory"].as_str().context("cargo names no target folder")?.into())
}
