//! `cargo xtask`: the repository's tasks.

mod api;
mod assemble;
mod bundle;
#[cfg(test)]
mod imports;
#[cfg(test)]
mod layers;
mod manual;
mod plots;
mod python;
mod report;
mod tour;

use std::path::Path;

use anyhow::{Context, Result};
use cargo_dwell::{project, sources};
use clap::Parser;
use dwell_builder::__private::Rust;
use xshell::{Cmd, Shell, cmd};

/// The packages that are compiled for the GPU too.
const DEVICE_PACKAGES: [&str; 17] = [
    "dwell-shared",
    "dwell-gpu",
    "dwell-tests",
    "dwell-conformance",
    "dwell-benches",
    "dwell-twins",
    "hello",
    "search",
    "live_load",
    "live_load_next",
    "lookup",
    "custom_kernel",
    "ping_pong",
    "solve",
    "lstm",
    "llama",
    CDYLIB,
];
const CDYLIB: &str = "three_libraries";
/// Every package with its default features, but for the downloads of `generate`, which take minutes to build and need a network.
const WORKSPACE: [&str; 3] =
    ["--workspace", "--no-default-features", "--features=dwell/default,dwell-conformance/default"];
/// The suite's second run is on the strict simulator, with the least on-chip memory of any GPU.
const STRICT_AND_SMALL: &str = "strict:1:t4";

/// Tasks of the dwell repository. Each installs Rust's sources first if they are missing.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Search the shipped digits, on the GPU if there is one
    Demo,
    /// Run all tests, on the GPU too if there is one
    Test,
    /// Run rustfmt, clippy for the host and the GPU, and rustdoc, with warnings denied, and compare the public API
    Lint,
    /// Write the snapshot of the public API
    Api,
    /// Follow the tutorial and the README, and run generated projects, outside the checkout
    Tour,
    /// Assemble every module with ptxas, and fail if an example spills registers or a twin's loop yields
    Assemble,
    /// Write target/bundle, for a GPU machine that has no Rust
    Bundle,
    /// Write docs/performance.md, docs/generate.md, the plots and the README's figures from docs/bench.csv
    Report,
}

fn main() -> Result<()> {
    let task = Task::parse();
    let sh = Shell::new()?;
    sh.change_dir(Path::new(env!("CARGO_MANIFEST_DIR")).parent().context("xtask is inside the workspace")?);
    let target = project::target(&sh)?;
    let home = project::home(&sh)?;
    let sources = sources::install(&sh, &Rust::for_device()?, Some(&home))?;
    match task {
        Task::Demo => {
            let files = ["base", "queries"].map(|part| format!("examples/search/data/digits-{part}.npy"));
            Ok(cmd!(sh, "cargo run --release --package search -- {files...}").run()?)
        }
        Task::Test => {
            cmd!(sh, "cargo test {WORKSPACE...} --no-fail-fast").run()?;
            let suite = cmd!(sh, "cargo test {WORKSPACE...} --test=suite -- sim::");
            suite.env("DWELL_DEVICE", STRICT_AND_SMALL).run()?;
            // One round of each benchmark, which checks its answers.
            cmd!(sh, "cargo test {WORKSPACE...} --bench=all").env("DWELL_DEVICE", "sim").run()?;
            build_libraries(&sh)?;
            python::test(&sh, &target, &home)
        }
        Task::Lint => lint(&sh, &target, &home),
        Task::Api => api::write(&sh, &target),
        Task::Tour => tour::all(&sh, &target, &sources),
        Task::Assemble => assemble::all(&sh, &home),
        Task::Report => report::write(&sh),
        Task::Bundle => bundle::write(&sh, &target, &home),
    }
}

/// With the examples, cargo picks the features that the tests have, and so builds nothing twice.
fn build_libraries(sh: &Shell) -> Result<()> {
    Ok(cmd!(sh, "cargo build {WORKSPACE...} --lib --examples").run()?)
}

fn lint(sh: &Shell, target: &Path, home: &Path) -> Result<()> {
    cmd!(sh, "cargo fmt --all --check").run()?;
    let for_host = |command: Cmd<'_>| command.args(["--", "-D", "warnings"]).env("DWELL_HOST_ONLY", "1").run();
    for_host(cmd!(sh, "cargo clippy {WORKSPACE...} --all-targets"))?;
    for_host(cmd!(sh, "cargo clippy --package generate"))?;
    for_host(cmd!(sh, "cargo clippy --package dwell --no-default-features"))?;
    api::compare(sh, target)?;

    // Its build script builds `core` for the GPU.
    cmd!(sh, "cargo build {WORKSPACE...} --bin=hello").run()?;
    let flags = format!("-Ctarget-cpu=sm_70\x1f--sysroot={}", home.join("sysroot").display());
    let for_gpu = |command: Cmd<'_>| {
        let command = command.args(["--lib", "--target=nvptx64-nvidia-cuda", "--target-dir"]).arg(home.join("lint"));
        // Here the build scripts have no PTX to work through.
        let command = command
            .args(["builder", "shared"].map(|name| format!("--config=profile.dev.package.dwell-{name}.opt-level=0")));
        command.args(["--", "-D", "warnings"]).env("RUSTC_BOOTSTRAP", "1").env("CARGO_ENCODED_RUSTFLAGS", &flags).run()
    };
    let packages =
        DEVICE_PACKAGES.iter().filter(|package| **package != CDYLIB).map(|package| format!("--package={package}"));
    for_gpu(cmd!(sh, "cargo clippy {packages...}"))?;
    // As a `cdylib` it would need a panic handler, and `cargo clippy` cannot change a crate's type.
    let as_library = cmd!(sh, "cargo rustc --profile=check --crate-type=rlib --package={CDYLIB}");
    Ok(for_gpu(as_library.env("RUSTC_WORKSPACE_WRAPPER", "clippy-driver"))?)
}
