//! The language model, with random weights.

use std::time::Instant;

use anyhow::{Result, ensure};
use dwell::{Device, Options};
use llama::{Checkpoint, Config, Format, Model, Settings};
use serde_json::{Value, json};

use crate::timing::{Sampler, by_rounds};

/// The tokens that a round times.
const TIMED: usize = 64;

/// Layers, hidden and inner widths, heads of queries and of keys, and vocabulary.
pub type Sizes = [u32; 6];
/// Those of Llama-3.2-1B.
pub const LLAMA_1B: Sizes = [16, 2048, 8192, 32, 8, 128_256];
/// Those of SmolLM2-135M.
pub const SMOL_135M: Sizes = [30, 576, 1536, 9, 3, 49_152];
const FOR_SIMULATOR: Sizes = [1, 16, 16, 2, 1, 16];

fn config([layers, hidden, inner, heads, kv_heads, vocabulary]: Sizes) -> Value {
    json!({
        "model_type": "llama", "num_hidden_layers": layers, "hidden_size": hidden, "intermediate_size": inner,
        "num_attention_heads": heads, "num_key_value_heads": kv_heads, "vocab_size": vocabulary,
        "max_position_embeddings": 8192, "rms_norm_eps": 1e-5, "tie_word_embeddings": true,
    })
}

/// Starts a model of these sizes, or on the simulator a tiny one.
pub fn start(device: &Device, sizes: Sizes) -> Result<Model> {
    let config = Config::parse(&config(if device.is_simulator() { FOR_SIMULATOR } else { sizes }))?;
    Model::start(device, &Checkpoint::random(config, Format::Bf16, 1), Options::new())
}

/// A round is an answer, of which it times the tokens around this position as they reach the host.
pub fn tokens(device: &Device, sizes: Sizes, position: usize) -> Result<Sampler> {
    let model = start(device, sizes)?;
    let (timed, position) = if device.is_simulator() { (2, 2) } else { (TIMED, position) };
    let prompt = Vec::from_iter((0..position - timed / 2).map(|i| i as u32 % 16));
    Ok(by_rounds(move |tally| {
        let mut answer = model.generate(&prompt, Settings { tokens: timed + 1, ..Settings::default() })?;
        answer.by_ref().take(prompt.len()).try_for_each(|step| step.map(drop))?;
        let start = Instant::now();
        ensure!(answer.tokens()?.len() == timed, "the answer is too short");
        tally.note("us_per_token", start.elapsed().as_secs_f64() * 1e6 / timed as f64);
        tally.took += start.elapsed();
        Ok(())
    }))
}

/// A round is another library's `cuMemFree`, while the model generates.
pub fn free_beside(device: &Device, sizes: Sizes) -> Result<Sampler> {
    if device.is_simulator() {
        return Err(crate::setting::Skipped("it needs a GPU".into()).into());
    }
    let model = start(device, sizes)?;
    let driver = dwell_tests::foreign::Driver::open()?;
    Ok(Box::new(move |rounds, tally| {
        let mut answer = model.generate(&[1], Settings { tokens: usize::MAX, ..Settings::default() })?;
        let mut slowest = 0f64;
        for _ in 0..rounds {
            let free = driver.prepare("free")?;
            // The model runs up to 64 tokens ahead of its reader. This catches up, so that it stays busy throughout.
            answer.by_ref().take(TIMED).try_for_each(|step| step.map(drop))?;
            let start = Instant::now();
            tally.time(free)?;
            slowest = slowest.max(start.elapsed().as_secs_f64() * 1e3);
        }
        tally.note("max_ms", slowest);
        Ok(())
    }))
}
