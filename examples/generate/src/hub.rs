//! Finding a model's files.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use hf_hub::api::tokio::{ApiBuilder, ApiError, ApiRepo};

/// Where the files of a model are. One that is no folder is downloaded from Hugging Face, unless that has been done before.
pub fn find(model: &str) -> Result<PathBuf> {
    if Path::new(model).is_dir() {
        return Ok(model.into());
    }
    let is_name = model.split('/').count() == 2 && !model.starts_with(['.', '/']) && !Path::new(model).exists();
    ensure!(is_name, "{model} is no folder, nor a name at Hugging Face such as HuggingFaceTB/SmolLM2-135M-Instruct");
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    runtime.block_on(download(model)).with_context(|| format!("{model} is no folder, and cannot be downloaded"))
}

async fn download(model: &str) -> Result<PathBuf> {
    let mut api = ApiBuilder::from_env();
    if let Ok(token) = std::env::var("HF_TOKEN") {
        api = api.with_token(Some(token));
    }
    let repo = api.build()?.model(model.into());
    // A model of another architecture is refused before its weights come.
    let config = repo.get("config.json").await?;
    llama::Config::parse(&serde_json::from_slice(&std::fs::read(&config)?)?)?;
    repo.get("tokenizer.json").await?;
    for name in ["generation_config.json", "tokenizer_config.json", "chat_template.jinja"] {
        get_if_there(&repo, name).await?;
    }
    if get_if_there(&repo, "model.safetensors").await?.is_none() {
        for shard in llama::shard_names(&repo.get("model.safetensors.index.json").await?)? {
            repo.get(&shard).await?;
        }
    }
    Ok(config.with_file_name(""))
}

async fn get_if_there(repo: &ApiRepo, name: &str) -> Result<Option<PathBuf>> {
    match repo.get(name).await {
        Err(ApiError::RequestError(error)) if error.status() == Some(reqwest::StatusCode::NOT_FOUND) => Ok(None),
        found => Ok(Some(found?)),
    }
}
