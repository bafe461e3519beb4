//! A checkpoint's `config.json`.

use std::f64::consts::TAU;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::Shape;
use crate::attention::WIDEST_HEAD;
use crate::shape::CHUNK;

/// What a model is, apart from its weights.
#[derive(Clone, Debug)]
pub struct Config {
    /// Its sizes.
    pub shape: Shape,
    /// The most positions that it was made for.
    pub context: usize,
    /// Whether the embeddings also give the logits.
    pub is_tied: bool,
    /// The tokens that end an answer.
    pub stops: Vec<u32>,
    /// For each pair of a head's columns, the radians by which a position rotates it.
    pub frequencies: Vec<f64>,
}

#[derive(Deserialize)]
struct File {
    hidden_size: u32,
    intermediate_size: u32,
    num_hidden_layers: u32,
    num_attention_heads: u32,
    num_key_value_heads: Option<u32>,
    head_dim: Option<u32>,
    vocab_size: u32,
    max_position_embeddings: usize,
    rms_norm_eps: f32,
    #[serde(default)]
    tie_word_embeddings: bool,
    rope_theta: Option<f64>,
    rope_scaling: Option<Rope>,
    /// Newer files have this in place of the two before.
    rope_parameters: Option<Rope>,
}

#[derive(Default, Deserialize)]
struct Rope {
    rope_type: Option<String>,
    r#type: Option<String>,
    rope_theta: Option<f64>,
    factor: Option<f64>,
    low_freq_factor: Option<f64>,
    high_freq_factor: Option<f64>,
    original_max_position_embeddings: Option<f64>,
}

impl Rope {
    fn scale(&self, frequency: f64) -> Result<f64> {
        let kind = self.rope_type.as_deref().or(self.r#type.as_deref()).unwrap_or("default");
        let llama3 = (self.low_freq_factor, self.high_freq_factor, self.original_max_position_embeddings);
        Ok(match (kind, self.factor, llama3) {
            ("default", ..) => frequency,
            ("linear", Some(factor), _) => frequency / factor,
            ("llama3", Some(factor), (Some(low), Some(high), Some(context))) => {
                let kept = ((context * frequency / TAU - low) / (high - low)).clamp(0.0, 1.0);
                frequency * (kept + (1.0 - kept) / factor)
            }
            ("linear" | "llama3", ..) => bail!("its rotary scaling `{kind}` lacks a parameter"),
            _ => bail!("its rotary scaling is `{kind}`, and only `llama3` and `linear` are supported"),
        })
    }
}

/// The tokens of an `eos_token_id`, which is one or a list.
pub(super) fn stops_in(json: &Value) -> Vec<u32> {
    let ids = &json["eos_token_id"];
    let ids = ids.as_array().map_or(std::slice::from_ref(ids), Vec::as_slice);
    ids.iter().filter_map(|id| id.as_u64()?.try_into().ok()).collect()
}

pub(super) fn read_json(path: &Path) -> Result<Value> {
    let read = || anyhow::Ok(serde_json::from_slice(&std::fs::read(path)?)?);
    read().with_context(|| format!("cannot read {}", path.display()))
}

impl Config {
    /// Reads a `config.json`.
    pub fn read(path: &Path) -> Result<Self> {
        Self::parse(&read_json(path)?).with_context(|| format!("cannot run the model of {}", path.display()))
    }

    /// Reads the contents of a `config.json`, and refuses what the kernel cannot run.
    pub fn parse(json: &Value) -> Result<Self> {
        let kind = &json["model_type"];
        ensure!(kind == "llama", "its architecture is {kind}, and only \"llama\" is supported");
        for (name, supported) in
            [("hidden_act", json!("silu")), ("attention_bias", json!(false)), ("mlp_bias", json!(false))]
        {
            let value = &json[name];
            ensure!(
                value.is_null() || *value == supported,
                "its `{name}` is {value}, and only {supported} is supported"
            );
        }
        let file = File::deserialize(json)?;
        let heads = file.num_attention_heads;
        let shape = Shape {
            layers: file.num_hidden_layers,
            hidden: file.hidden_size,
            inner: file.intermediate_size,
            heads,
            kv_heads: file.num_key_value_heads.unwrap_or(heads),
            head_width: file.head_dim.unwrap_or(file.hidden_size / heads.max(1)),
            vocabulary: file.vocab_size,
            epsilon: file.rms_norm_eps,
        };
        let sizes = [
            ("num_hidden_layers", shape.layers, 1, 1 << 10),
            ("hidden_size", shape.hidden, CHUNK, 1 << 16),
            ("intermediate_size", shape.inner, CHUNK, 1 << 16),
            ("num_key_value_heads", shape.kv_heads, 1, 1 << 10),
            ("num_attention_heads", heads, shape.kv_heads, 1 << 10),
            ("head_dim", shape.head_width, CHUNK, WIDEST_HEAD as u32),
            ("vocab_size", shape.vocabulary, 1, 1 << 24),
        ];
        for (name, size, unit, most) in sizes {
            let is_supported = (1..=most).contains(&size) && size.is_multiple_of(unit);
            ensure!(is_supported, "its `{name}` is {size}, and must be a multiple of {unit} from {unit} to {most}");
        }

        let rope = file.rope_parameters.or(file.rope_scaling).unwrap_or_default();
        let theta = rope.rope_theta.or(file.rope_theta).unwrap_or(10_000.0);
        let pairs = shape.head_width / 2;
        let frequencies = (0..pairs).map(|pair| rope.scale(theta.powf(-f64::from(pair) / f64::from(pairs))));
        Ok(Self {
            shape,
            context: file.max_position_embeddings,
            is_tied: file.tie_word_embeddings,
            stops: stops_in(json),
            frequencies: frequencies.collect::<Result<_>>()?,
        })
    }

    /// The name and the sizes of each tensor that a checkpoint must have.
    pub fn tensors(&self) -> Vec<(String, Vec<usize>)> {
        let Self { shape, .. } = self;
        let [hidden, inner, vocabulary] = [shape.hidden, shape.inner, shape.vocabulary].map(|size| size as usize);
        let of_layer: [(_, &[usize]); 9] = [
            ("input_layernorm", &[hidden]),
            ("self_attn.q_proj", &[shape.queries(), hidden]),
            ("self_attn.k_proj", &[shape.entry() / 2, hidden]),
            ("self_attn.v_proj", &[shape.entry() / 2, hidden]),
            ("self_attn.o_proj", &[hidden, shape.queries()]),
            ("post_attention_layernorm", &[hidden]),
            ("mlp.gate_proj", &[inner, hidden]),
            ("mlp.up_proj", &[inner, hidden]),
            ("mlp.down_proj", &[hidden, inner]),
        ];
        let layers = (0..shape.layers).flat_map(|layer| {
            of_layer.map(|(name, sizes)| (format!("model.layers.{layer}.{name}.weight"), sizes.into()))
        });
        let others = [("model.embed_tokens.weight", vec![vocabulary, hidden]), ("model.norm.weight", vec![hidden])];
        let head = (!self.is_tied).then(|| ("lm_head.weight", vec![vocabulary, hidden]));
        others.into_iter().chain(head).map(|(name, sizes)| (name.into(), sizes)).chain(layers).collect()
    }
}
