//! Text to tokens, through the model's chat template, and tokens to text.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, anyhow};
use minijinja::syntax::SyntaxConfig;
use minijinja::value::Serde;
use minijinja::{Environment, Error, ErrorKind};
use serde_json::{Value, json};
use tokenizers::{DecodeOptions, EncodeOptions, Override, Tokenizer};

/// A model's tokenizer, and its settings.
pub struct Text {
    tokenizer: Tokenizer,
    /// The contents of `tokenizer_config.json`, if there is one.
    settings: Value,
    template: Option<String>,
}

fn read_if_there(path: &Path) -> Result<Option<String>> {
    path.exists()
        .then(|| fs::read_to_string(path))
        .transpose()
        .with_context(|| format!("cannot read {}", path.display()))
}

impl Text {
    pub fn read(folder: &Path) -> Result<Self> {
        let path = folder.join("tokenizer.json");
        let tokenizer =
            tokenizers::from_file(&path).map_err(|error| anyhow!("cannot read {}: {error}", path.display()))?;
        let path = folder.join("tokenizer_config.json");
        let settings = read_if_there(&path)?.map(|text| serde_json::from_str(&text)).transpose();
        let settings: Value = settings.with_context(|| format!("cannot read {}", path.display()))?.unwrap_or_default();
        let template = read_if_there(&folder.join("chat_template.jinja"))?;
        let template = template.or_else(|| settings["chat_template"].as_str().map(String::from));
        Ok(Self { tokenizer, settings, template })
    }

    pub fn encode(&self, prompt: &str, is_raw: bool) -> Result<Vec<u32>> {
        // A template writes the special tokens itself.
        let (text, mut options) = if is_raw {
            (prompt.into(), EncodeOptions::default())
        } else {
            (self.chat(prompt)?, EncodeOptions::no_specials())
        };
        (options.padding, options.truncation) = (Override::Off, Override::Off);
        let encodings = self.tokenizer.encode(text.as_str(), &options).wait().map_err(anyhow::Error::from_boxed)?;
        Ok(encodings.iter().flat_map(|encoding| encoding.ids()).copied().collect())
    }

    /// A function that gives the text which each further token adds to these.
    pub fn decoder(&self, prompt: Vec<u32>) -> impl FnMut(u32) -> Result<String> {
        let mut stream = self.tokenizer.decode_stream(prompt, DecodeOptions::default());
        move |token| Ok(stream.step(&[token]).map_err(anyhow::Error::from_boxed)?.unwrap_or_default())
    }

    /// The prompt as a user's message, rendered as `transformers` does.
    fn chat(&self, prompt: &str) -> Result<String> {
        let template = self.template.as_ref().context("the model has no chat template; pass --raw")?;
        let mut jinja = Environment::new();
        jinja.set_syntax(SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build()?);
        jinja.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
        jinja.add_function("raise_exception", |message: String| {
            Err::<(), _>(Error::new(ErrorKind::InvalidOperation, message))
        });
        // A special token is its text, or an object that has it.
        let special =
            |name| self.settings[name].get("content").unwrap_or(&self.settings[name]).as_str().unwrap_or_default();
        let variables = json!({
            "messages": [{ "role": "user", "content": prompt }],
            "add_generation_prompt": true,
            "bos_token": special("bos_token"),
            "eos_token": special("eos_token"),
        });
        jinja.render_str(template, Serde(variables)).context("the model's chat template has failed")
    }
}
