//! A model's files, as `transformers` writes them.

use std::collections::{BTreeSet, HashMap};
use std::fs;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use dwell_gpu::{bf16, f16};
use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensors};
use serde_json::Value;

use super::config::{self, Config, read_json};

/// The type of a model's weights.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Format {
    /// `bf16`
    Bf16,
    /// `f16`
    F16,
}

impl Format {
    fn dtype(self) -> Dtype {
        if self == Self::Bf16 { Dtype::BF16 } else { Dtype::F16 }
    }

    fn narrow(self, value: f32) -> [u8; 2] {
        if self == Self::Bf16 { bf16::from_f32(value).to_le_bytes() } else { f16::from_f32(value).to_le_bytes() }
    }
}

/// A model in host memory.
pub struct Checkpoint {
    /// Its sizes and settings.
    pub config: Config,
    /// The type of all its weights.
    pub format: Format,
    /// The bytes of each of `config.tensors()`.
    tensors: HashMap<String, Vec<u8>>,
}

/// The files that a `model.safetensors.index.json` lists.
pub fn shard_names(index: &Path) -> Result<BTreeSet<String>> {
    let json = read_json(index)?;
    let files = json["weight_map"].as_object().with_context(|| format!("{} has no `weight_map`", index.display()))?;
    let plain = |name: &Value| name.as_str().filter(|name| !name.contains('/')).map(String::from);
    let name = |name| plain(name).with_context(|| format!("{} lists {name}, which is no file's name", index.display()));
    files.values().map(name).collect()
}

impl Checkpoint {
    /// Reads a folder with `config.json`, and `model.safetensors` or its shards.
    pub fn read(folder: &Path) -> Result<Self> {
        let mut config = Config::read(&folder.join("config.json"))?;
        let path = folder.join("generation_config.json");
        if path.exists() {
            config.stops.extend(config::stops_in(&read_json(&path)?));
        }

        let index = folder.join("model.safetensors.index.json");
        let files = if index.exists() { shard_names(&index)? } else { ["model.safetensors".into()].into() };
        let wanted = config.tensors();
        let mut checkpoint = Self { config, format: Format::Bf16, tensors: HashMap::new() };
        for path in files.iter().map(|name| folder.join(name)) {
            checkpoint.add(&path, &wanted).with_context(|| format!("cannot read {}", path.display()))?;
        }
        if let Some((name, _)) = wanted.iter().find(|(name, _)| !checkpoint.tensors.contains_key(name)) {
            bail!("the model in {} has no tensor `{name}`", folder.display());
        }
        Ok(checkpoint)
    }

    fn add(&mut self, path: &Path, wanted: &[(String, Vec<usize>)]) -> Result<()> {
        let bytes = fs::read(path)?;
        let file = SafeTensors::deserialize(&bytes).context("it is truncated, or is no safetensors file")?;
        for (name, sizes) in wanted {
            let Ok(tensor) = file.tensor(name) else { continue };
            ensure!(
                tensor.shape() == sizes,
                "`{name}` has the shape {:?}, and config.json needs {sizes:?}",
                tensor.shape()
            );
            let dtype = tensor.dtype();
            let Some(format) = [Format::Bf16, Format::F16].into_iter().find(|format| format.dtype() == dtype) else {
                bail!("`{name}` is {dtype}, and only BF16 and F16 are supported");
            };
            let other = self.format.dtype();
            ensure!(self.tensors.is_empty() || dtype == other, "`{name}` is {dtype}, and other tensors are {other}");
            self.format = format;
            self.tensors.insert(name.clone(), tensor.data().into());
        }
        Ok(())
    }

    /// A model with random weights, whose sizes keep its values near 1.
    pub fn random(config: Config, format: Format, seed: u64) -> Self {
        let mut rng = fastrand::Rng::with_seed(seed);
        let random = |(name, sizes): (String, Vec<usize>)| {
            let (middle, spread) =
                if let [_, width] = sizes[..] { (0.0, (3.0 / width as f32).sqrt()) } else { (1.0, 0.5) };
            // Rows are cut from one long run, which is much quicker than drawing each weight.
            let run = Vec::from_iter((0..1 << 17).map(|_| format.narrow(middle + spread * (2.0 * rng.f32() - 1.0))));
            let (width, rows) = sizes.split_last().expect("a tensor has a size");
            let rows =
                (0..rows.iter().product()).map(|_| run[rng.usize(..=run.len() - width)..][..*width].as_flattened());
            (name, Vec::from_iter(rows).concat())
        };
        Self { tensors: config.tensors().into_iter().map(random).collect(), config, format }
    }

    /// Writes the tensors whose names are `wanted` to a safetensors file.
    pub fn write_tensors(&self, path: &Path, wanted: impl Fn(&str) -> bool) -> Result<()> {
        let tensors = self.config.tensors().into_iter().filter(|(name, _)| wanted(name));
        let view = |(name, sizes): (String, _)| {
            Ok((name.clone(), TensorView::new(self.format.dtype(), sizes, self.tensor(&name))?))
        };
        Ok(safetensors::serialize_to_file(tensors.map(view).collect::<Result<Vec<_>>>()?, None, path)?)
    }

    /// The bytes of one of `config.tensors()`.
    pub fn tensor(&self, name: &str) -> &[u8] {
        &self.tensors[name]
    }
}
