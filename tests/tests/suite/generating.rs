//! The language model of `examples/generate`, on tiny random checkpoints.

use std::fs;
use std::time::Duration;

use anyhow::Result;
use dwell::Options;
use llama::{Checkpoint, Config, Format, Model, Settings, Step};
use serde_json::{Value, json};

use crate::plain_llama;
use crate::rig::{Rig, Test, assert_says, leased};

pub const TESTS: &[Test] = crate::tests![
    a_model_gives_a_plain_versions_logits_at_any_size_on_any_workers,
    a_long_context_is_split_among_workers,
    prompts_take_turns_and_a_cancelled_one_leaves_the_model_ready,
    samples_follow_the_softmax_and_repeat_with_their_seed,
];
pub const SIMULATOR_TESTS: &[Test] = crate::tests![
    a_checkpoint_is_read_from_one_file_or_shards,
    what_is_wrong_with_a_checkpoint_or_a_prompt_is_named,
    rotary_frequencies_are_scaled_as_llama_3_has_it,
];

/// A tiny model's `config.json`, with some changes.
fn config(changes: Value) -> Value {
    let mut config = json!({
        "model_type": "llama", "num_hidden_layers": 1, "hidden_size": 16, "intermediate_size": 24, "num_attention_heads": 2,
        "vocab_size": 11, "max_position_embeddings": 4000, "rms_norm_eps": 1e-5, "rope_theta": 100.0,
    });
    config.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    config
}

fn random(changes: Value, format: Format) -> Result<Checkpoint> {
    Ok(Checkpoint::random(Config::parse(&config(changes))?, format, 7))
}

fn start(rig: &Rig, checkpoint: &Checkpoint, options: Options) -> Result<Model> {
    Model::start(&rig.device, checkpoint, options.timeout(Duration::from_secs(60)))
}

fn greedy(tokens: usize) -> Settings {
    Settings { tokens, keeps_logits: true, ..Settings::default() }
}

/// Answers a prompt of so many tokens, and checks each choice and the last logits.
fn check(model: &Model, checkpoint: &Checkpoint, prompt: u64, tokens: usize) -> Result<()> {
    let prompt = Vec::from_iter((0..prompt as u32).map(|i| (i * i + 3) % checkpoint.config.shape.vocabulary));
    let mut answer = model.generate(&prompt, greedy(tokens))?;
    let made = answer.tokens()?;
    assert_eq!(made.len(), tokens);
    let expected = plain_llama::logits(checkpoint, &[&prompt, &made[..tokens - 1]].concat());
    for (token, logits) in made.iter().zip(&expected[prompt.len() - 1..]) {
        assert!(logits.iter().all(|&other| other < logits[*token as usize] + 1e-3), "{token} is not the likeliest");
    }
    for (token, (got, expected)) in answer.logits()?.into_iter().zip(&expected[expected.len() - 1]).enumerate() {
        assert!((f64::from(got) - expected).abs() < 5e-4, "token {token} has the logit {got}, not {expected}");
    }
    Ok(())
}

fn a_model_gives_a_plain_versions_logits_at_any_size_on_any_workers(rig: &Rig) -> Result<()> {
    let grouped = json!({
        "num_hidden_layers": 4, "hidden_size": 40, "num_attention_heads": 6, "num_key_value_heads": 2, "head_dim": 24,
        "tie_word_embeddings": true,
    });
    // On one worker these take several tiles, and several pieces.
    let large = json!({ "hidden_size": 136, "intermediate_size": 200, "num_attention_heads": 1, "head_dim": 128, "vocab_size": 301 });
    for (changes, format, options) in [
        (grouped.clone(), Format::Bf16, Options::new()),
        (grouped, Format::F16, leased(0).workers(2)),
        (large.clone(), Format::Bf16, Options::new().workers(1)),
        (large, Format::F16, Options::new()),
    ] {
        let checkpoint = random(changes, format)?;
        check(&start(rig, &checkpoint, options)?, &checkpoint, rig.rounds(2, 4000), 2)?;
    }
    Ok(())
}

fn a_long_context_is_split_among_workers(rig: &Rig) -> Result<()> {
    let checkpoint = random(json!({ "num_attention_heads": 1 }), Format::Bf16)?;
    check(&start(rig, &checkpoint, Options::new())?, &checkpoint, if rig.device.is_simulator() { 70 } else { 3000 }, 3)
}

fn prompts_take_turns_and_a_cancelled_one_leaves_the_model_ready(rig: &Rig) -> Result<()> {
    let mut checkpoint = random(json!({}), Format::Bf16)?;
    let model = start(rig, &checkpoint, Options::new())?;
    let alone = model.generate(&[4, 2], greedy(3))?.tokens()?;
    let mut endless = model.generate(&[5], greedy(usize::MAX))?;
    assert!(matches!(endless.next().transpose()?, Some(Step::Made(_))));
    let mut answers = [model.generate(&[4, 2], greedy(3))?, model.generate(&[4, 2], greedy(3))?];
    assert_eq!([answers[1].tokens()?, answers[0].tokens()?], [alone.clone(), alone.clone()]);
    drop(endless);
    check(&model, &checkpoint, 1, 1)?;
    drop((answers, model));

    // A stop token ends an answer, but not a prompt, and so does the end of the context.
    checkpoint.config.stops = vec![2, alone[0]];
    assert_eq!(start(rig, &checkpoint, Options::new())?.generate(&[4, 2], greedy(3))?.tokens()?, alone[..1]);
    (checkpoint.config.stops, checkpoint.config.context) = (Vec::new(), 4);
    assert_eq!(start(rig, &checkpoint, Options::new())?.generate(&[4, 2], greedy(3))?.tokens()?, alone[..2]);
    Ok(())
}

fn samples_follow_the_softmax_and_repeat_with_their_seed(rig: &Rig) -> Result<()> {
    let checkpoint = random(json!({ "vocab_size": 5 }), Format::F16)?;
    let model = start(rig, &checkpoint, Options::new())?;
    let sample = |seed, tokens| model.generate(&[1], Settings { temperature: 0.7, seed, ..greedy(tokens) })?.tokens();
    assert_eq!(sample(3, 4)?, sample(3, 4)?);
    let weights = Vec::from_iter(plain_llama::logits(&checkpoint, &[1])[0].iter().map(|logit| (logit / 0.7).exp()));
    let samples = rig.rounds(40, 60_000);
    let mut counts = [0.0; 5];
    (0..samples).try_for_each(|seed| sample(seed, 1).map(|tokens| counts[tokens[0] as usize] += 1.0))?;
    let expected = Vec::from_iter(weights.iter().map(|weight| samples as f64 * weight / weights.iter().sum::<f64>()));
    let chi_squared: f64 =
        counts.iter().zip(&expected).map(|(count, expected)| (count - expected).powi(2) / expected).sum();
    // With four degrees of freedom, it is more once in a thousand.
    assert!(chi_squared < 18.5, "{counts:?} are far from {expected:?}");
    Ok(())
}

fn a_checkpoint_is_read_from_one_file_or_shards(_: &Rig) -> Result<()> {
    let folder = tempfile::tempdir()?;
    let path = |name| folder.path().join(name);
    let written = random(json!({}), Format::F16)?;
    let check = || {
        let read = Checkpoint::read(folder.path())?;
        assert!(written.config.tensors().iter().all(|(name, _)| read.tensor(name) == written.tensor(name)));
        assert_eq!((read.format, read.config.stops), (Format::F16, vec![2, 7, 8]));
        anyhow::Ok(())
    };
    fs::write(path("config.json"), config(json!({ "eos_token_id": 2 })).to_string())?;
    fs::write(path("generation_config.json"), r#"{"eos_token_id": [7, 8]}"#)?;
    written.write_tensors(&path("model.safetensors"), |_| true)?;
    check()?;

    fs::remove_file(path("model.safetensors"))?;
    written.write_tensors(&path("a.safetensors"), |name| name.contains("mlp"))?;
    written.write_tensors(&path("b.safetensors"), |name| !name.contains("mlp"))?;
    let shard = |name: &str| if name.contains("mlp") { "a.safetensors" } else { "b.safetensors" };
    let map: Value = written.config.tensors().iter().map(|(name, _)| (name.clone(), shard(name))).collect();
    fs::write(path("model.safetensors.index.json"), json!({ "weight_map": map }).to_string())?;
    check()?;
    fs::remove_file(path("b.safetensors"))?;
    assert_says(check(), &["b.safetensors", "No such file"]);
    Ok(())
}

fn what_is_wrong_with_a_checkpoint_or_a_prompt_is_named(rig: &Rig) -> Result<()> {
    let folder = tempfile::tempdir()?;
    let weights = folder.path().join("model.safetensors");
    let read = |changes| {
        fs::write(folder.path().join("config.json"), config(changes).to_string())?;
        Checkpoint::read(folder.path()).map(drop)
    };
    let checkpoint = random(json!({ "max_position_embeddings": 8 }), Format::Bf16)?;
    checkpoint.write_tensors(&weights, |name| !name.contains("up_proj"))?;
    assert_says(read(json!({})), &["no tensor `model.layers.0.mlp.up_proj.weight`"]);
    assert_says(read(json!({ "model_type": "gpt2" })), &["config.json", "architecture is \"gpt2\""]);
    assert_says(read(json!({ "attention_bias": true })), &["`attention_bias` is true"]);
    assert_says(read(json!({ "rope_scaling": { "type": "yarn" } })), &["`yarn`"]);
    assert_says(read(json!({ "head_dim": 256 })), &["`head_dim` is 256", "to 128"]);
    assert_says(read(json!({ "num_key_value_heads": 3 })), &["`num_attention_heads` is 2", "multiple of 3"]);
    assert_says(read(json!({ "vocab_size": 12 })), &["`model.embed_tokens.weight` has the shape [11, 16]", "[12, 16]"]);
    fs::File::options().write(true).open(&weights)?.set_len(weights.metadata()?.len() - 1)?;
    assert_says(read(json!({})), &["model.safetensors", "truncated"]);

    let model = start(rig, &checkpoint, Options::new())?;
    assert_says(model.generate(&[1; 8], greedy(1)).map(drop), &["8 tokens", "context is 8"]);
    assert_says(model.generate(&[], greedy(1)).map(drop), &["no tokens"]);
    assert_says(model.generate(&[11], greedy(1)).map(drop), &["token 11"]);
    assert_says(
        model.generate(&[1], Settings { temperature: f32::NAN, ..greedy(1) }).map(drop),
        &["temperature is NaN"],
    );
    drop(model);
    let wide = random(json!({ "intermediate_size": 60_000 }), Format::Bf16)?;
    assert_says(start(rig, &wide, Options::new()).map(drop), &["bytes on chip", "workers"]);
    Ok(())
}

fn rotary_frequencies_are_scaled_as_llama_3_has_it(_: &Rig) -> Result<()> {
    let scaling = json!({
        "rope_type": "llama3", "rope_theta": 500_000.0, "factor": 32.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0,
        "original_max_position_embeddings": 8192,
    });
    for name in ["rope_scaling", "rope_parameters"] {
        let frequencies = Config::parse(&config(json!({ "head_dim": 64, name: scaling })))?.frequencies;
        // From `transformers`: one that is kept, one in between, and one that is divided.
        for (pair, expected) in [(14, 3.211_446e-3), (16, 4.295_567e-4), (31, 9.418_306e-8)] {
            assert!((frequencies[pair] / expected - 1.0).abs() < 1e-5, "pair {pair} has {}", frequencies[pair]);
        }
    }
    Ok(())
}
