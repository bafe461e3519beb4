//! `logits MODEL LENGTH...`, for `examples/generate/compare_logits.py`.
//!
//! It reads tokens from standard input. It prints the logits after each length of them, and then twice the answer to the first
//! 100, each as a line of JSON.

use std::{env, io};

use anyhow::{Context, Result};
use dwell::{Device, Options};
use llama::{Checkpoint, Model, Settings};

fn main() -> Result<()> {
    let folder = env::args().nth(1).context("usage: logits MODEL LENGTH...")?;
    let tokens: Vec<u32> = serde_json::from_reader(io::stdin())?;
    let model = Model::start(&Device::best()?, &Checkpoint::read(folder.as_ref())?, Options::new())?;
    for length in env::args().skip(2) {
        let prompt = tokens.get(..length.parse()?).context("there are too few tokens")?;
        let mut first = model.generate(prompt, Settings { tokens: 1, keeps_logits: true, ..Settings::default() })?;
        first.tokens()?;
        println!("{:?}", first.logits()?);
    }
    for _ in 0..2 {
        println!("{:?}", model.generate(&tokens[..100], Settings { tokens: 200, ..Settings::default() })?.tokens()?);
    }
    Ok(())
}
