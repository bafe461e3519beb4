//! Having child processes run the cases, and printing what they found.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::process::Command;
use std::time::Instant;
use std::{env, fs};

use anyhow::{Context, Result};

use crate::Selection;
use crate::journal::{Journal, Verdict};
use crate::run::{self, DEVICE_LOST, Work};

/// How often a fresh process takes over after the device was lost.
const RESTARTS: usize = 20;
/// How many failures are shown with their inputs, and how many more by name.
const DETAILED: usize = 30;
const NAMED: usize = 100;

/// Returns whether the suite passed.
pub fn run_and_report(selection: &Selection, failures: Option<&Path>) -> Result<bool> {
    let plan = run::plan(selection)?;
    let start = Instant::now();
    let file = tempfile::NamedTempFile::new()?;
    let mut child = Command::new(env::current_exe()?);
    child.arg("--journal").arg(file.path()).args(env::args_os().skip(1));
    // Each thread has a service, and those would share the default eight hardware queues.
    child.env("CUDA_DEVICE_MAX_CONNECTIONS", "32");
    let mut status = child.status()?;
    for _ in 0..RESTARTS {
        if status.code() != Some(DEVICE_LOST) {
            break;
        }
        eprintln!("A case hung or lost the CUDA context. A new process goes on with the rest.");
        status = child.status()?;
    }
    let journal = Journal::read(file.path())?;
    let device = journal.device.as_ref().context("no case was run")?;

    print!("{}", describe_failures(&journal));
    if let Some(path) = failures {
        let failed = journal.verdicts.iter().filter(|(_, verdict)| matches!(verdict, Verdict::Failed(_)));
        let names: BTreeSet<_> = failed.map(|((case, _), _)| format!("{case}\n")).collect();
        fs::write(path, String::from_iter(names)).with_context(|| format!("cannot write {}", path.display()))?;
    }
    if !status.success() {
        println!("The process that used the device ended early ({status}).");
    }
    println!("\nOn {device}, in {:.0} s:", start.elapsed().as_secs_f64());
    let (table, all_agree) = summary(&plan, &journal);
    print!("{table}");
    let passed = all_agree && status.success();
    match (passed, selection.simulator) {
        (true, false) => println!("Passed: the GPU and the host agree."),
        (true, true) => {
            println!("No difference. The simulator runs the host's code, so this proves nothing about the compiler.")
        }
        (false, _) => println!("FAILED"),
    }
    Ok(passed)
}

/// The cases that failed. Those that failed in the same way, and one case's images, share an entry.
fn describe_failures(journal: &Journal) -> String {
    let mut alike = BTreeMap::<_, (BTreeSet<&str>, BTreeSet<&str>)>::new();
    for ((case, image), verdict) in &journal.verdicts {
        if let Verdict::Failed(how) = verdict {
            // A service that does not start fails all its cases, which one entry can tell.
            let key = if how.contains("did not start") {
                case.rsplit_once("::").map_or("", |(shard, _)| shard)
            } else {
                case
            };
            let (cases, images) = alike.entry((key, how)).or_default();
            cases.insert(case);
            images.insert(image);
        }
    }
    let mut text = String::new();
    for (i, ((_, how), (cases, images))) in alike.iter().enumerate() {
        let first = cases.first().expect("an entry has a case");
        let more = if cases.len() > 1 { format!(" and {} more", cases.len() - 1) } else { String::new() };
        let images = Vec::from_iter(images.iter().copied()).join(", ");
        if i < DETAILED {
            text += &format!("{first}{more} [{images}]: {how}\n");
        } else if i < DETAILED + NAMED {
            text += &format!("{first}{more}\n");
        }
    }
    if alike.len() > DETAILED {
        text += &format!("Of {} failures, {DETAILED} are shown in full. Name a case to see more of it.\n", alike.len());
    }
    if alike.keys().any(|(case, _)| case.starts_with("programs::")) {
        text += "`conformance shrink SEED` reduces the program `seed_SEED`, and `conformance show SEED` prints it.\n";
    }
    text
}

#[derive(Default)]
struct Counts {
    agreed: usize,
    failed: usize,
    skipped: usize,
    not_run: usize,
}

/// A table of the counts for each group and image, and whether they amount to a pass.
fn summary(plan: &[Work], journal: &Journal) -> (String, bool) {
    let mut rows = BTreeMap::<_, Counts>::new();
    for work in plan {
        let image = work.image();
        let counts = rows.entry((work.group.name, image.clone())).or_default();
        for (_, case) in &work.cases {
            match journal.verdict(case, &image) {
                Some(Verdict::Agreed) => counts.agreed += 1,
                Some(Verdict::Failed(_)) => counts.failed += 1,
                Some(Verdict::Skipped) => counts.skipped += 1,
                None => counts.not_run += 1,
            }
        }
    }
    let mut table = String::from("group       image      agreed  failed  not run\n");
    for ((group, image), Counts { agreed, failed, skipped, not_run }) in &rows {
        let note = if *skipped > 0 { "  (the image is newer than the GPU)" } else { "" };
        table += &format!("{group:<11} {image:<9} {agreed:>7} {failed:>7} {:>8}{note}\n", skipped + not_run);
    }
    let passed = rows.values().all(|row| row.failed + row.not_run == 0) && rows.values().any(|row| row.agreed > 0);
    (table, passed)
}

#[cfg(all(test, feature = "core"))]
mod tests {
    use clap::Parser;

    use super::*;

    const CASES: [&str; 2] = ["core::calls::bools", "core::calls::drops"];

    /// The printed failures and the outcome, if the two cases get these verdicts.
    fn judge(verdicts: &[Verdict]) -> (String, bool) {
        let arguments = crate::Arguments::parse_from(["conformance", "--simulator", CASES[0], CASES[1]]);
        let keys = CASES.map(|case| (case.into(), "simulator".into()));
        let journal = Journal { device: None, verdicts: keys.into_iter().zip(verdicts.iter().cloned()).collect() };
        (describe_failures(&journal), summary(&run::plan(&arguments.selection).unwrap(), &journal).1)
    }

    #[test]
    fn one_failure_fails_the_run_and_is_named() {
        assert_eq!(judge(&[Verdict::Agreed, Verdict::Agreed]), (String::new(), true));
        let verdicts = [Verdict::Agreed, Verdict::Failed("it differs".into())];
        assert_eq!(judge(&verdicts), ("core::calls::drops [simulator]: it differs\n".into(), false));
    }

    #[test]
    fn cases_that_never_ran_are_no_pass() {
        assert!(!judge(&[Verdict::Agreed]).1);
        assert!(!judge(&[Verdict::Skipped, Verdict::Skipped]).1);
    }
}
