//! One run of some parts, which `cargo bench` and the report share.

use anyhow::{Result, ensure};
use dwell::Error;

use crate::cases::{self, Case};
use crate::figures::Figures;
use crate::setting::{Part, Setting, Skipped};
use crate::timing::Tally;
use crate::{leases, programs};

/// What a run has measured, and what it has not.
#[derive(Default)]
pub struct Run {
    /// The figures.
    pub figures: Figures,
    /// Each reason, and the cases that were skipped for it.
    skipped: Vec<(String, Vec<String>)>,
    /// Each case that has failed, and its error.
    failed: Vec<String>,
}

impl Run {
    /// Has `measure` measure each case of a part, or leave it out with `None`.
    pub fn add_cases(
        &mut self,
        setting: &Setting,
        part: Part,
        mut measure: impl FnMut(&Case<'_>) -> Result<Option<Tally>>,
    ) {
        for case in cases::of(setting, part) {
            match measure(&case) {
                Ok(tally) => {
                    for (metric, value) in tally.iter().flat_map(Tally::figures) {
                        self.figures.set(&case.name, &metric, (value * 1e3).round() / 1e3);
                    }
                }
                Err(error) => self.note(&case.name, &error),
            }
        }
        leases::add_slowest_blocked_call(&mut self.figures);
    }

    /// Runs the programs of a part.
    pub fn add_programs(&mut self, setting: &Setting, part: Part) {
        for (name, program) in programs::of(part) {
            match program(setting) {
                Ok(figures) => self.figures.extend(figures),
                Err(error) => self.note(name, &error),
            }
        }
    }

    fn note(&mut self, name: &str, error: &anyhow::Error) {
        // A smaller GPU has no room for some cases.
        let is_lacking = matches!(error.downcast_ref(), Some(Error::DoesNotFit { .. } | Error::OutOfMemory { .. }));
        let why = format!("{error:#}");
        if !(is_lacking || error.is::<Skipped>()) {
            return self.failed.push(format!("{name}: {why}"));
        }
        match self.skipped.iter_mut().find(|(known, _)| *known == why) {
            Some((_, names)) => names.push(name.into()),
            None => self.skipped.push((why, vec![name.into()])),
        }
    }

    /// Says what was skipped, on standard error, and fails if anything has.
    pub fn finish(&self) -> Result<()> {
        self.skipped.iter().for_each(|(why, names)| eprintln!("skipped {}: {why}", names.join(", ")));
        ensure!(self.failed.is_empty(), "some cases have failed:\n{}", self.failed.join("\n"));
        Ok(())
    }
}
