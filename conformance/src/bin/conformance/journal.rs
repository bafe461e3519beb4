//! The file of results so far.
//!
//! A hang or an illegal address costs a process its GPU. So a child process uses the device and appends each result
//! here, and its successor goes on from there.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::Write;
use std::path::Path;

use anyhow::Result;
use serde::{Deserialize, Serialize};

/// What became of a case.
#[derive(Clone, Serialize, Deserialize)]
pub enum Verdict {
    Agreed,
    Failed(String),
    /// Its image is newer than the GPU.
    Skipped,
}

/// A line of the file.
#[derive(Serialize, Deserialize)]
pub enum Entry {
    Device(String),
    Result { image: String, case: String, verdict: Verdict },
}

/// All that the file says.
#[derive(Default)]
pub struct Journal {
    pub device: Option<String>,
    /// By case and image.
    pub verdicts: BTreeMap<(String, String), Verdict>,
}

impl Journal {
    pub fn read(path: &Path) -> Result<Self> {
        let mut journal = Self::default();
        for line in fs::read_to_string(path)?.lines() {
            match serde_json::from_str(line)? {
                Entry::Device(name) => journal.device = Some(name),
                Entry::Result { image, case, verdict } => drop(journal.verdicts.insert((case, image), verdict)),
            }
        }
        Ok(journal)
    }

    pub fn verdict(&self, case: &str, image: &str) -> Option<&Verdict> {
        self.verdicts.get(&(case.into(), image.into()))
    }
}

impl Entry {
    /// Appends the line in one write, so that threads do not mix theirs.
    pub fn append(&self, mut file: &File) -> Result<()> {
        Ok(file.write_all((serde_json::to_string(self)? + "\n").as_bytes())?)
    }
}
