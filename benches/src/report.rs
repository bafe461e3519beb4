//! Measures for publication: a fixed number of rounds, in several processes.

use std::path::PathBuf;
use std::process::{Command, Stdio};

use anyhow::{Result, ensure};
use clap::Parser;
use dwell::Device;
use dwell_benches::figures::Figures;
use dwell_benches::run::Run;
use dwell_benches::setting::{Part, Setting};

/// Prints rows of bench.csv: case,metric,value,least,most. The value is the median of the runs, whose ratios go to standard error.
#[derive(Parser)]
struct Arguments {
    /// The repository, or a bundle
    root: PathBuf,
    /// What to measure
    part: Part,
    /// Measure only these cases, and no baselines
    cases: Vec<String>,
    /// How often to measure, each time in a new process
    #[arg(long, default_value = "3")]
    runs: usize,
    /// Be one of those processes, which share this folder for the baselines' programs, and print case,metric,value
    #[arg(long, hide = true)]
    once: Option<PathBuf>,
}

fn main() -> Result<()> {
    if dwell_benches::attached::call_if_copy()? {
        return Ok(());
    }
    let arguments = Arguments::parse();
    match arguments.once.clone() {
        Some(programs) => measure(arguments, programs),
        None => repeat(arguments.runs),
    }
}

fn measure(Arguments { root, part, cases, .. }: Arguments, programs: PathBuf) -> Result<()> {
    let setting = Setting { device: Device::best()?, root, programs };
    ensure!(!setting.device.is_simulator(), "the report needs a GPU; `cargo bench` can time the simulator");
    eprintln!("measuring on {}", setting.device);
    let mut run = Run::default();
    run.add_cases(&setting, part, |case| {
        let is_wanted = cases.is_empty() || cases.contains(&case.name);
        is_wanted.then(|| case.measure(&setting.device, case.rounds)).transpose()
    });
    if cases.is_empty() {
        run.add_programs(&setting, part);
    }
    print!("{}", run.figures.rows());
    run.finish()
}

/// Times vary more between processes than within one. What a failed run has measured is still printed.
fn repeat(runs: usize) -> Result<()> {
    let mut command = Command::new(std::env::current_exe()?);
    let programs = tempfile::tempdir()?;
    command.args(std::env::args_os().skip(1)).arg("--once").arg(programs.path()).stderr(Stdio::inherit());
    let outputs = (0..runs).map(|_| command.output()).collect::<Result<Vec<_>, _>>()?;
    let figures = outputs.iter().map(|output| Figures::parse(str::from_utf8(&output.stdout)?));
    let (medians, rows) = Figures::of_runs(&figures.collect::<Result<Vec<_>>>()?);
    print!("{rows}");
    eprint!("{}", medians.ratios());
    ensure!(outputs.iter().all(|output| output.status.success()), "a run has failed");
    Ok(())
}
