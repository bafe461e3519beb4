//! Downloading a model from Hugging Face.

use std::path::PathBuf;

use anyhow::Result;
use hf_hub::{HFClientSync, HFError};

/// Gives the folder in the hub's cache that has the model's files, and fetches those that it lacks.
pub fn download(owner: &str, name: &str) -> Result<PathBuf> {
    let repository = HFClientSync::new()?.model(owner, name);
    let get = |file: &str| repository.download_file().filename(file).send();
    let get_if_there = |file| match get(file) {
        Err(HFError::EntryNotFound { .. }) => Ok(None),
        found => found.map(Some),
    };
    // A model of another architecture is refused before its weights come.
    let config = get("config.json")?;
    llama::Config::read(&config)?;
    get("tokenizer.json")?;
    for file in ["generation_config.json", "tokenizer_config.json", "chat_template.jinja"] {
        get_if_there(file)?;
    }
    if get_if_there("model.safetensors")?.is_none() {
        for shard in llama::shard_names(&get("model.safetensors.index.json")?)? {
            get(&shard)?;
        }
    }
    Ok(config.with_file_name(""))
}
