//! Reducing a program that fails. Each round builds many smaller ones at once, and keeps those that still fail.

use std::fs;
use std::path::Path;
use std::process::Stdio;

use anyhow::{Context, Error, Result, ensure};

use crate::generator::{self, LIST_VARIABLE, Recipe};
use crate::rebuild;

/// Prints the smallest reduction of a program that still fails, and the inputs on which it does.
pub fn shrink(program: Recipe, options: &[String]) -> Result<()> {
    let folder = tempfile::tempdir()?;
    let round = |programs: &[Recipe]| build_and_run(programs, folder.path(), options);
    let (mut failing, _) = round(std::slice::from_ref(&program))?;
    ensure!(!failing.is_empty(), "{program} does not fail by itself, so there is nothing to shrink");
    loop {
        let best = generator::smallest(&failing).expect("some program fails").clone();
        let candidates = generator::next_round(&failing);
        eprintln!("Size {}: {best}. Trying {} smaller programs.", best.size(), candidates.len());
        failing = if candidates.is_empty() { Vec::new() } else { round(&candidates)?.0 };
        if failing.is_empty() {
            show(&best);
            print!("{}", round(&[best])?.1);
            return Ok(());
        }
    }
}

/// Returns the programs that fail, and the run's report.
fn build_and_run(programs: &[Recipe], folder: &Path, options: &[String]) -> Result<(Vec<Recipe>, String)> {
    let listed = folder.join("programs");
    let failures = folder.join("failures");
    fs::write(&listed, list(programs))?;
    let mut cargo = rebuild::cargo_run("programs");
    cargo.env(LIST_VARIABLE, listed).arg("--failures").arg(&failures).args(options);
    let output = cargo.stderr(Stdio::inherit()).output().context("cannot run cargo")?;
    ensure!(matches!(output.status.code(), Some(0 | 1)), "a round could not be built or run ({})", output.status);
    let failing =
        fs::read_to_string(failures)?.lines().map(str::parse).collect::<Result<_, _>>().map_err(Error::msg)?;
    Ok((failing, String::from_utf8_lossy(&output.stdout).into_owned()))
}

/// The programs' names, one to a line.
pub fn list(programs: &[Recipe]) -> String {
    programs.iter().map(|program| format!("{program}\n")).collect()
}

/// Prints a program as an indented function.
pub fn show(program: &Recipe) {
    let source = program.source().replacen(") => {", ") -> Record {", 1);
    let mut depth = 0;
    println!("// {program}");
    for line in source.replacen(&program.to_string(), "fn program", 1).trim_end().trim_end_matches(';').lines() {
        depth -= usize::from(line.starts_with('}'));
        println!("{}{line}", "    ".repeat(depth));
        depth += usize::from(line.ends_with('{'));
    }
}
