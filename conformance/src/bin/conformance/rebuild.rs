//! Building this program again, with other random programs in it.

use std::env;
use std::os::unix::process::CommandExt;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::generator::{COUNT_VARIABLE, LIST_VARIABLE, SEED_VARIABLE};

/// Tells a rebuilt program not to rebuild itself in turn.
const REBUILT_VARIABLE: &str = "DWELL_CONFORMANCE_REBUILT";

/// A command that builds this program with these features and runs it. Its arguments go last.
pub fn cargo_run(features: &str) -> Command {
    let mut cargo = Command::new(env::var_os("CARGO").unwrap_or("cargo".into()));
    cargo.args(["run", "--manifest-path", env!("CARGO_MANIFEST_PATH")]);
    cargo.args((!cfg!(debug_assertions)).then_some("--release"));
    cargo.args(["--no-default-features", "--features", features, "--"]);
    cargo
}

/// Returns if the binary has the programs that were asked for. Otherwise one that has them replaces this process.
pub fn unless_built(seed: Option<u32>, count: Option<u32>) -> Result<()> {
    let built = option_env!("BUILT_SERIES").and_then(|series| series.split_once(':'));
    let seed = seed.map(|seed| seed.to_string());
    let count = count.map(|count| count.to_string());
    let (built_seed, built_count) = built.unzip();
    let seed = seed.as_deref().or(built_seed);
    let count = count.as_deref().or(built_count);
    if (seed, count) == (built_seed, built_count) {
        return Ok(());
    }
    ensure!(env::var_os(REBUILT_VARIABLE).is_none(), "cargo did not build the programs that were asked for");
    eprintln!("Building the suite again with those programs.");
    let mut cargo = cargo_run(env!("BUILT_FEATURES"));
    cargo.args(env::args_os().skip(1)).env(REBUILT_VARIABLE, "1").env_remove(LIST_VARIABLE);
    cargo.env(SEED_VARIABLE, seed.unwrap_or_default()).env(COUNT_VARIABLE, count.unwrap_or_default());
    Err(cargo.exec()).with_context(|| {
        format!("cannot run cargo; on a machine that has it, build with {COUNT_VARIABLE} and {SEED_VARIABLE} set")
    })
}
