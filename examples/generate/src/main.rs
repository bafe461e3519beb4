//! The command line.

#[cfg(feature = "hub")]
mod hub;
mod text;

use std::io::{IsTerminal, Write, stderr, stdout};
use std::num::NonZero;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use clap::Parser;
use dwell::{Device, Options};
use llama::{Checkpoint, Model, Settings, Step};

use crate::text::Text;

/// Answers prompts with a language model of the Llama architecture, which runs as one resident kernel.
///
/// The answers go to standard output as they are made. Ctrl-C cancels one, and goes on to the next prompt.
#[derive(Parser)]
struct Arguments {
    /// A folder, or a name at Hugging Face such as HuggingFaceTB/SmolLM2-135M-Instruct
    model: String,
    /// One or more prompts, which are answered in turn
    #[arg(required = true, value_name = "PROMPT")]
    prompts: Vec<String>,
    /// The most tokens in an answer
    #[arg(short = 'n', value_name = "TOKENS", default_value = "256")]
    tokens: NonZero<usize>,
    /// Continue the prompt as it is, with no chat template
    #[arg(long)]
    raw: bool,
    /// Sample at this temperature; with 0, take the likeliest token
    #[arg(long, value_name = "T", default_value = "0", allow_negative_numbers = true)]
    temperature: f32,
    /// Make the samples repeat [default: a random one]
    #[arg(long, value_name = "S")]
    seed: Option<u64>,
}

/// Whether Ctrl-C has been pressed since the last answer ended.
static IS_CANCELLED: AtomicBool = AtomicBool::new(false);
/// The shell's status for a program that Ctrl-C has ended.
const INTERRUPTED: u8 = 130;

fn main() -> ExitCode {
    run(&Arguments::parse()).unwrap_or_else(|error| {
        eprintln!("error: {error:#}");
        ExitCode::FAILURE
    })
}

fn run(arguments: &Arguments) -> Result<ExitCode> {
    let folder = find(&arguments.model)?;
    let checkpoint = Checkpoint::read(&folder)?;
    let text = Text::read(&folder)?;
    let prompts =
        arguments.prompts.iter().map(|prompt| text.encode(prompt, arguments.raw)).collect::<Result<Vec<_>>>()?;
    let device = Device::best()?;
    eprintln!("loading the model on {device}");
    // The timeout is for each token, and the simulator can take a while over one.
    let model = Model::start(&device, &checkpoint, Options::new().timeout(Duration::from_secs(600)))?;
    drop(checkpoint);

    let seed = arguments.seed.unwrap_or_else(|| fastrand::u64(..));
    let settings =
        Settings { tokens: arguments.tokens.get(), temperature: arguments.temperature, seed, keeps_logits: false };
    if settings.temperature > 0.0 {
        eprintln!("sampling with seed {seed}");
    }
    ctrlc::set_handler(|| IS_CANCELLED.store(true, Relaxed))?;
    let mut status = ExitCode::SUCCESS;
    for prompt in prompts {
        answer(&model, &text, prompt, settings)?;
        if IS_CANCELLED.swap(false, Relaxed) {
            eprintln!("cancelled");
            status = INTERRUPTED.into();
        }
    }
    Ok(status)
}

/// The folder that has a model's files.
fn find(model: &str) -> Result<PathBuf> {
    match Vec::from_iter(model.split('/'))[..] {
        _ if Path::new(model).is_dir() => Ok(model.into()),
        #[cfg(feature = "hub")]
        [owner, name] if !matches!(owner, "" | "." | "..") && !Path::new(model).exists() => {
            eprintln!("fetching {model} from Hugging Face");
            hub::download(owner, name).map_err(|error| error.context(format!("cannot use {model}")))
        }
        _ => bail!("{model} is no folder, nor a name at Hugging Face that this build can download"),
    }
}

fn answer(model: &Model, text: &Text, prompt: Vec<u32>, settings: Settings) -> Result<()> {
    let generation = model.generate(&prompt, settings)?;
    let len = prompt.len();
    let mut decode = text.decoder(prompt);
    let mut made = 0;
    let mut since = Instant::now();
    eprintln!("reading {len} tokens");
    for (position, step) in generation.take_while(|_| !IS_CANCELLED.load(Relaxed)).enumerate() {
        match step? {
            Step::Read => {
                since = Instant::now();
                if stderr().is_terminal() {
                    // The last one erases the line.
                    eprint!(
                        "\x1b[K{}\r",
                        if position + 2 < len { format!("{}/{len}", position + 1) } else { String::new() }
                    );
                }
            }
            Step::Made(token) => {
                made += 1;
                write!(stdout(), "{}", decode(token)?).and_then(|()| stdout().flush())?;
            }
        }
    }
    writeln!(stdout())?;
    eprintln!("made {made} tokens, at {:.1} a second", f64::from(made) / since.elapsed().as_secs_f64());
    Ok(())
}
