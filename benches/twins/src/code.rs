//! An error-correcting code and its shots, laid out as the decoders take them. `data/README.md` gives the format.

use anyhow::{Context, Result, bail};

use crate::services::decoder::Variable;

/// The words that hold a shot's detectors, as in `decoder.cu`.
const SYNDROME_WORDS: usize = 16;

/// The surface code of distance 5.
pub const D5: &str = include_str!("../data/d5.txt");
/// The bivariate bicycle code of 72 qubits.
pub const BB72: &str = include_str!("../data/bb72.txt");

/// A Tanner graph, and shots with their reference answers.
#[derive(Default)]
pub struct Code {
    /// Where each check's messages start, and then where the last one's end.
    pub starts: Vec<u32>,
    /// Each possible error.
    pub variables: Vec<Variable>,
    /// In the order of the variables: the edge's place among the messages, and above that its check.
    pub edges: Vec<u32>,
    /// Each shot's detectors, 32 to a word.
    pub syndromes: Vec<[u32; SYNDROME_WORDS]>,
    /// Each shot's iterations and predicted observables.
    pub expected: Vec<[u32; 2]>,
}

impl Code {
    /// Reads a file's text.
    pub fn parse(text: &str) -> Result<Self> {
        let mut code = Self::default();
        // Each edge's check, in the order of the variables.
        let mut checks: Vec<u32> = Vec::new();
        for line in text.lines() {
            let mut words = line.split(' ');
            let [kind, first, mask] = [(); 3].map(|()| words.next().unwrap_or_default());
            let own: Vec<u32> = words.map(str::parse).collect::<Result<_, _>>()?;
            match kind {
                "variable" => {
                    let p: f64 = first.parse()?;
                    code.variables.push(Variable {
                        prior: ((1.0 - p) / p).ln() as f32,
                        first_edge: checks.len().try_into()?,
                        degree: own.len().try_into()?,
                        observables: mask.parse()?,
                    });
                    checks.extend(own);
                }
                "shot" => {
                    let mut syndrome = [0; SYNDROME_WORDS];
                    own.into_iter().for_each(|check| syndrome[check as usize / 32] |= 1 << (check % 32));
                    code.syndromes.push(syndrome);
                    code.expected.push([first.parse()?, mask.parse()?]);
                }
                _ => bail!("the line `{line}` is neither a variable nor a shot"),
            }
        }
        let last = *checks.iter().max().context("the code has no edges")?;
        code.starts = Vec::from_iter((0..=last + 1).map(|c| checks.iter().filter(|&&check| check < c).count() as u32));
        let mut next = code.starts.clone();
        for check in checks {
            code.edges.push(next[check as usize] | check << 16);
            next[check as usize] += 1;
        }
        Ok(code)
    }

    /// The on-chip bytes that any of the decoders needs for it.
    pub fn on_chip_bytes(&self) -> usize {
        8 * self.edges.len() + 12 * self.variables.len() + 16 * self.starts.len() + 256
    }
}
