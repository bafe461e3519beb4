//! The cargo project that the shell is in.

use std::path::PathBuf;

use anyhow::{Context, Result};
use cargo_metadata::{Metadata, MetadataCommand};
use xshell::Shell;

/// Its target folder.
pub fn target(sh: &Shell) -> Result<PathBuf> {
    Ok(metadata(sh)?.target_directory.into())
}

/// The folder in which the builder works: `dwell` in the target folder, or in `build.build-dir` if that is set.
pub fn home(sh: &Shell) -> Result<PathBuf> {
    Ok(metadata(sh)?.build_directory.context("cargo names no build directory")?.join("dwell").into())
}

fn metadata(sh: &Shell) -> Result<Metadata> {
    let mut command = MetadataCommand::new();
    // The shell's variables may move the folders, so it runs the command.
    let json = sh.cmd("cargo").args(command.no_deps().cargo_command().get_args()).ignore_stderr().read();
    Ok(MetadataCommand::parse(json.context("this is not a cargo project")?)?)
}
