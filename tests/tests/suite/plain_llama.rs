//! The Llama architecture, written plainly in `f64`, as `transformers` defines it.

use std::iter::zip;

use dwell_gpu::{bf16, f16};
use llama::{Checkpoint, Format};

fn dot(a: &[f64], b: &[f64]) -> f64 {
    zip(a, b).map(|(a, b)| a * b).sum()
}

/// The logits after each of the tokens.
pub fn logits(checkpoint: &Checkpoint, tokens: &[u32]) -> Vec<Vec<f64>> {
    let (config, shape) = (&checkpoint.config, checkpoint.config.shape);
    let [hidden, width] = [shape.hidden, shape.head_width].map(|size| size as usize);
    let tensor = |name: &str| {
        let widen = |&bytes| match checkpoint.format {
            Format::Bf16 => bf16::from_le_bytes(bytes).to_f64(),
            Format::F16 => f16::from_le_bytes(bytes).to_f64(),
        };
        Vec::from_iter(checkpoint.tensor(&format!("{name}.weight")).as_chunks().0.iter().map(widen))
    };
    let each =
        |xs: &[Vec<f64>], new: &dyn Fn(usize, &[f64]) -> Vec<f64>| Vec::from_iter(zip(0.., xs).map(|(i, x)| new(i, x)));
    let times = |name: &str, xs: &[Vec<f64>]| {
        let matrix = tensor(name);
        each(xs, &|_, x| matrix.chunks(x.len()).map(|row| dot(row, x)).collect())
    };
    let normed = |name: &str, xs: &[Vec<f64>]| {
        let gains = tensor(name);
        each(xs, &|_, x| {
            let size = (dot(x, x) / hidden as f64 + f64::from(shape.epsilon)).sqrt();
            zip(x, &gains).map(|(x, gain)| x / size * gain).collect()
        })
    };
    let rotated = |xs: &[Vec<f64>]| {
        each(xs, &|position, x| {
            let rotate = |i: usize| {
                let (sin, cos) = (position as f64 * config.frequencies[i % (width / 2)]).sin_cos();
                x[i] * cos + sin * if i % width < width / 2 { -x[i + width / 2] } else { x[i - width / 2] }
            };
            (0..x.len()).map(rotate).collect()
        })
    };
    let sum = |xs: &[Vec<f64>], ys: &[Vec<f64>]| each(xs, &|i, x| zip(x, &ys[i]).map(|(x, y)| x + y).collect());

    let embeddings = tensor("model.embed_tokens");
    let mut xs = Vec::from_iter(tokens.iter().map(|&token| embeddings[token as usize * hidden..][..hidden].to_vec()));
    for layer in 0..shape.layers {
        let name = |part: &str| format!("model.layers.{layer}.{part}");
        let inputs = normed(&name("input_layernorm"), &xs);
        let [queries, keys, values] =
            ["q", "k", "v"].map(|part| times(&name(&format!("self_attn.{part}_proj")), &inputs));
        let keys = rotated(&keys);
        let mixes = each(&rotated(&queries), &|position, queries| {
            let attend = |(head, query): (usize, &[f64])| {
                let start = head / (shape.heads / shape.kv_heads) as usize * width;
                let scores = keys[..=position].iter().map(|keys| dot(query, &keys[start..]) / (width as f64).sqrt());
                let weights = Vec::from_iter(scores.map(f64::exp));
                let mean = |column| zip(&weights, &values).map(|(weight, values)| weight * values[column]).sum::<f64>();
                Vec::from_iter((start..start + width).map(|column: usize| mean(column) / weights.iter().sum::<f64>()))
            };
            queries.chunks(width).enumerate().flat_map(attend).collect()
        });
        xs = sum(&xs, &times(&name("self_attn.o_proj"), &mixes));

        let inputs = normed(&name("post_attention_layernorm"), &xs);
        let [gates, ups] = ["gate", "up"].map(|part| times(&name(&format!("mlp.{part}_proj")), &inputs));
        let inner =
            each(&gates, &|i, gates| zip(gates, &ups[i]).map(|(gate, up)| gate / (1.0 + (-gate).exp()) * up).collect());
        xs = sum(&xs, &times(&name("mlp.down_proj"), &inner));
    }
    times(if config.is_tied { "model.embed_tokens" } else { "lm_head" }, &normed("model.norm", &xs))
}
