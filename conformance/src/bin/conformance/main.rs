//! Runs the conformance suite. `docs/conformance.md` is its manual.

mod compare;
#[path = "../../../generator/mod.rs"]
#[allow(dead_code, reason = "writing a series is for `build.rs`")]
mod generator;
mod inputs;
mod journal;
mod rebuild;
mod report;
mod run;
mod shrink;

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::{Args, Parser, Subcommand};

use crate::generator::Recipe;

/// Runs the same safe Rust on a GPU and on the host, and compares the results bit for bit.
#[derive(Parser)]
#[command(args_conflicts_with_subcommands = true)]
struct Arguments {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    selection: Selection,
    /// How many random programs to run. If the binary has another number, cargo builds it again
    #[arg(long, value_name = "COUNT")]
    programs: Option<u32>,
    /// Which series of random programs to run. If the binary has another, cargo builds it again
    #[arg(long)]
    seed: Option<u32>,
    /// Write the names of the cases that fail to this file
    #[arg(long, value_name = "FILE")]
    failures: Option<PathBuf>,
    /// Print the names of the cases, and run none
    #[arg(long)]
    list: bool,
    /// Be the process that uses the device, and append the results to this file
    #[arg(long, hide = true)]
    journal: Option<PathBuf>,
}

/// What to run, and where.
#[derive(Args)]
struct Selection {
    /// Run only the cases whose names contain one of these, such as `core::` or `i16::wrapping_neg`
    filters: Vec<String>,
    /// Leave out the cases whose names contain this
    #[arg(long, value_name = "TEXT")]
    skip: Vec<String>,
    /// Run only the image for this compute capability, such as 70
    #[arg(long, value_name = "SM")]
    image: Option<u32>,
    /// Try at most this many inputs for each case
    #[arg(long, value_name = "COUNT", value_parser = clap::value_parser!(u32).range(1..))]
    inputs: Option<u32>,
    /// Which GPU to use
    #[arg(long, value_name = "ORDINAL", default_value_t = 0)]
    gpu: u32,
    /// Use the simulator, which tests the suite and proves nothing about the compiler
    #[arg(long, conflicts_with_all = ["gpu", "image"])]
    simulator: bool,
}

#[derive(Subcommand)]
enum Command {
    /// Reduce a random program that fails, by rounds of building and running
    Shrink {
        /// Its seed or its name
        program: Recipe,
        /// Options for each run, after `--`
        #[arg(last = true)]
        options: Vec<String>,
    },
    /// Print the programs for the next round of shrinking, given those that failed in the last
    Candidates {
        /// Their seeds or names
        #[arg(required = true)]
        programs: Vec<Recipe>,
    },
    /// Print the source of the smallest of some programs
    Show {
        /// Their seeds or names
        #[arg(required = true)]
        programs: Vec<Recipe>,
    },
}

/// Exits with 0 if all cases agree, 1 if some do not, and 2 if it could not run them.
fn main() -> ExitCode {
    match act(Arguments::parse()) {
        Ok(true) => ExitCode::SUCCESS,
        Ok(false) => ExitCode::from(1),
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::from(2)
        }
    }
}

/// Returns whether no case failed.
fn act(arguments: Arguments) -> Result<bool> {
    let selection = &arguments.selection;
    match arguments.command {
        Some(Command::Shrink { program, options }) => shrink::shrink(program, &options)?,
        Some(Command::Candidates { programs }) => print!("{}", shrink::list(&generator::next_round(&programs))),
        Some(Command::Show { programs }) => generator::smallest(&programs).into_iter().for_each(shrink::show),
        None => {
            rebuild::unless_built(arguments.seed, arguments.programs)?;
            if let Some(journal) = arguments.journal {
                run::on_device(selection, &journal)?;
            } else if arguments.list {
                let cases = run::plan(selection)?.into_iter().flat_map(|work| work.cases);
                BTreeSet::from_iter(cases.map(|(_, name)| name)).iter().for_each(|name| println!("{name}"));
            } else {
                return report::run_and_report(selection, arguments.failures.as_deref());
            }
        }
    }
    Ok(true)
}
