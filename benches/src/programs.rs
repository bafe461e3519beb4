//! The measurements that other programs make: the baselines in C++ and PyTorch, the twins, and the calls from Python.

use std::env;
use std::ffi::OsStr;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use dwell_twins::partner::nvcc;

use crate::figures::Figures;
use crate::setting::{Part, Setting, Skipped};

/// A name for messages, and what gives the figures. That fails with [`Skipped`] if a tool is missing.
pub type Program = (&'static str, fn(&Setting) -> Result<Figures>);

/// The programs of a part.
pub fn of(part: Part) -> &'static [Program] {
    match part {
        Part::Calls => &[("cpp_calls", |setting| cpp(setting, "calls"))],
        Part::Flows => &[("cpp_flows", |setting| cpp(setting, "flows"))],
        Part::Jobs => &[("torch_jobs", torch)],
        Part::Generate => &[("cpp_decode", cpp_decode), ("torch_decode", torch_decode)],
        Part::Leases => &[],
        Part::Twins => &[("twins", twins)],
        Part::Python => &[("python_calls", python_calls), ("training", training)],
    }
}

/// A command that is killed after so many seconds.
fn limited(seconds: u32, program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new("timeout");
    command.args(["--kill-after=5", &seconds.to_string()]).arg(program);
    command
}

/// Skips unless there is a GPU, and `probe` succeeds.
fn require(setting: &Setting, probe: &mut Command, lacking: &str) -> Result<(), Skipped> {
    if setting.device.is_simulator() {
        return Err(Skipped("it needs a GPU".into()));
    }
    let status = probe.stdout(Stdio::null()).stderr(Stdio::null()).status();
    if status.is_ok_and(|status| status.success()) { Ok(()) } else { Err(Skipped(lacking.into())) }
}

fn require_nvcc(setting: &Setting) -> Result<(), Skipped> {
    require(setting, limited(20, nvcc()).arg("--version"), "there is no nvcc on the PATH, nor in NVCC")
}

fn require_torch(setting: &Setting) -> Result<(), Skipped> {
    let probe = "import importlib.metadata as packages; packages.version('torch')";
    require(setting, limited(20, "python3").args(["-c", probe]), "python3 has no PyTorch")
}

/// Runs a command, and gives the rows that it prints.
fn rows(command: &mut Command) -> Result<Figures> {
    let output = command.stderr(Stdio::inherit()).output().with_context(|| format!("cannot run {command:?}"))?;
    ensure!(output.status.success(), "{command:?} has failed ({})", output.status);
    Figures::parse(str::from_utf8(&output.stdout)?)
}

/// A baseline takes the first GPU that it can see, which must be the one that dwell has.
fn on_same_gpu(command: &mut Command) -> &mut Command {
    let name = env::var("DWELL_DEVICE").unwrap_or_default();
    match name.strip_prefix("cuda:").and_then(|ordinal| ordinal.parse().ok()) {
        Some(ordinal) => {
            let visible = env::var("CUDA_VISIBLE_DEVICES").ok();
            let chosen = visible.and_then(|all| Some(all.split(',').nth(ordinal)?.to_owned()));
            command.env("CUDA_VISIBLE_DEVICES", chosen.unwrap_or(ordinal.to_string())).env("DWELL_DEVICE", "cuda:0")
        }
        None => command,
    }
}

/// Builds some of the C++ baselines, and runs the program.
fn build_and_run(setting: &Setting, sources: &[&str], flags: &[&str], arguments: &[&str]) -> Result<Figures> {
    require_nvcc(setting)?;
    let program = setting.programs.join(sources[0]);
    if !program.exists() {
        let sources = sources.iter().map(|name| setting.root.join(format!("benches/baselines/{name}.cu")));
        rows(limited(90, nvcc()).args(sources).args(["-O3", "-std=c++17"]).args(flags).arg("-o").arg(&program))?;
    }
    rows(on_same_gpu(limited(40, program).args(arguments)))
}

fn cpp(setting: &Setting, part: &str) -> Result<Figures> {
    let flags = ["-arch=native", "-rdc=true", "-Xcompiler=-march=native", "-lcudadevrt"];
    build_and_run(setting, &["main", "calls", "streams", "children", "teams"], &flags, &[part])
}

fn cpp_decode(setting: &Setting) -> Result<Figures> {
    build_and_run(setting, &["decode"], &["-arch=sm_90", "-split-compile=0"], &[])
}

fn torch(setting: &Setting) -> Result<Figures> {
    require_torch(setting)?;
    let script = setting.root.join("benches/baselines/rivals.py");
    rows(on_same_gpu(limited(80, "python3").arg(script).args(setting.matrices().unwrap_or_default())))
}

fn torch_decode(setting: &Setting) -> Result<Figures> {
    require_torch(setting)?;
    rows(on_same_gpu(limited(60, "python3").arg(setting.root.join("benches/baselines/decode.py"))))
}

fn twins(setting: &Setting) -> Result<Figures> {
    require_nvcc(setting)?;
    let mut figures = Figures::default();
    dwell_twins::timing::measure(&setting.device, &mut |case, metric, value| figures.set(case, metric, value))?;
    Ok(figures)
}

/// The library of test services, once it is known that Python can start them.
fn services_for_python(setting: &Setting) -> Result<PathBuf, Skipped> {
    let lacking = "python3 has no dwell; run `pip install ./python`";
    require(setting, limited(20, "python3").args(["-c", "import dwell"]), lacking)?;
    let built = env::var_os("DWELL_BUILT").map_or(setting.root.join("target/release"), PathBuf::from);
    let library = built.join("examples/libtest_services.so");
    let lacking = format!("there is no {}; run `cargo build --release --example test_services`", library.display());
    if library.exists() { Ok(library) } else { Err(Skipped(lacking)) }
}

fn python_calls(setting: &Setting) -> Result<Figures> {
    let library = services_for_python(setting)?;
    rows(limited(40, "python3").arg(setting.root.join("benches/python/call.py")).arg(library))
}

fn training(setting: &Setting) -> Result<Figures> {
    require_torch(setting)?;
    let library = services_for_python(setting)?;
    let mut figures = Figures::default();
    for mode in ["alone", "parked", "idle", "busy"] {
        let script = setting.root.join("benches/python/training.py");
        figures.extend(rows(on_same_gpu(limited(60, "python3").arg(script).arg(&library).arg(mode)))?);
    }
    Ok(figures)
}
