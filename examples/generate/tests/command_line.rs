//! The program, on a tiny random model whose tokens are letters.

use std::fs;
use std::io::Read;
use std::path::Path;
use std::process::{Command, Output, Stdio};

use anyhow::Result;
use llama::{Checkpoint, Config, Format};
use serde_json::{Value, json};
use tempfile::TempDir;

const TEMPLATE: &str = "{% for message in messages %}\n{{ bos_token + message['content'].strip() }}{% endfor %}\n\
    {% if add_generation_prompt %}h{% endif %}";

fn model() -> Result<TempDir> {
    let folder = tempfile::tempdir()?;
    let write = |name, json: Value| fs::write(folder.path().join(name), json.to_string());
    let config = json!({
        "model_type": "llama", "num_hidden_layers": 1, "hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2,
        "vocab_size": 8, "max_position_embeddings": 100_000, "rms_norm_eps": 1e-5,
    });
    Checkpoint::random(Config::parse(&config)?, Format::Bf16, 1)
        .write_tensors(&folder.path().join("model.safetensors"), |_| true)?;
    write("config.json", config)?;
    let letters: Value = ('a'..='h').map(String::from).zip(0..).collect();
    let model = json!({ "type": "BPE", "vocab": letters, "merges": [] });
    write(
        "tokenizer.json",
        json!({ "version": "1.0", "added_tokens": [], "model": model, "decoder": { "type": "Fuse" } }),
    )?;
    write("tokenizer_config.json", json!({ "bos_token": { "content": "g" }, "chat_template": TEMPLATE }))?;
    Ok(folder)
}

fn generate(model: &Path, arguments: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_generate"));
    command.arg(model).args(arguments);
    command
}

/// The standard output of a run that has succeeded, or the standard error of one that has not.
fn outcome(mut command: Command) -> Result<String, String> {
    let Output { status, stdout, stderr } = command.output().expect("the program runs");
    let text = |bytes| String::from_utf8(bytes).expect("it prints text");
    if status.success() { Ok(text(stdout)) } else { Err(text(stderr)) }
}

#[test]
fn the_template_wraps_the_prompt_unless_it_is_raw() -> Result<()> {
    let model = model()?;
    let answer = |arguments: &[&str]| outcome(generate(model.path(), &[arguments, &["-n", "12"]].concat())).unwrap();
    let sampled = |prompt: &[&str], seed| answer(&[prompt, &["--temperature", "1", "--seed", seed]].concat());
    let chat = sampled(&[" abc "], "5");
    assert!(
        chat.trim_end().len() == 12 && chat.trim_end().chars().all(|letter| ('a'..='h').contains(&letter)),
        "{chat}"
    );
    assert_eq!(chat, sampled(&["gabch", "--raw"], "5"));
    assert_ne!(chat, sampled(&["abc", "--raw"], "5"));
    assert_ne!(chat, sampled(&[" abc "], "6"));
    let greedy = answer(&["abc", "abc"]);
    assert_eq!(greedy[..13], greedy[13..]);
    Ok(())
}

#[test]
fn ctrl_c_cancels_an_answer_and_the_next_prompt_is_taken() -> Result<()> {
    let model = model()?;
    let mut command = generate(model.path(), &["a", "b", "--raw", "-n", "99999"]);
    let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
    let mut letters = std::io::BufReader::new(child.stdout.take().unwrap()).bytes();
    for _ in 0..2 {
        assert!(letters.next().transpose()?.is_some_and(|letter| letter.is_ascii_lowercase()));
        // SAFETY: it only signals the child, which has not been waited for.
        unsafe { libc::kill(child.id() as i32, libc::SIGINT) };
        assert!(letters.any(|letter| letter.is_ok_and(|letter| letter == b'\n')));
    }
    let output = child.wait_with_output()?;
    assert_eq!((output.status.code(), String::from_utf8(output.stderr)?.matches("cancelled").count()), (Some(130), 2));
    Ok(())
}

#[test]
fn what_is_missing_is_named() -> Result<()> {
    let model = model()?;
    let says = |folder: &Path, part: &str| {
        let message = outcome(generate(folder, &["abc"])).unwrap_err();
        assert!(message.contains(part), "{message}");
    };
    says(&model.path().join("other"), "is no folder");
    for (file, message) in
        [("tokenizer_config.json", "--raw"), ("tokenizer.json", "tokenizer.json"), ("config.json", "config.json")]
    {
        fs::remove_file(model.path().join(file))?;
        says(model.path(), message);
    }
    Ok(())
}
