//! Lays the weights out as the workers' [tapes](crate::tape).

use std::f64::consts::TAU;

use anyhow::Result;
use dwell::{Buffer, Device};
use dwell_gpu::{HalfChunk, Team};

use super::{Checkpoint, Config};
use crate::shape::CHUNK;
use crate::tape::TILE;

type Chunk = [u8; 16];
type Row<'a> = &'a [Chunk];

/// One thing that a token reads from each tape.
enum Item<'a> {
    /// A norm's gains, which every tape has.
    Gains(Row<'a>),
    /// A matrix, whose rows are shared out in groups of so many.
    Matrix(Vec<Row<'a>>, usize),
}

impl Item<'_> {
    /// The rows that one of so many workers has.
    fn rows(&self, worker: usize, workers: usize) -> &[Row<'_>] {
        match self {
            Self::Gains(gains) => std::slice::from_ref(gains),
            Self::Matrix(rows, group) => {
                let own = Team::share_of(rows.len() / group, worker, workers);
                &rows[own.start * group..own.end * group]
            }
        }
    }
}

fn alternate<'a>(first: &[Row<'a>], second: &[Row<'a>]) -> Vec<Row<'a>> {
    first.iter().zip(second).flat_map(|(first, second)| [*first, *second]).collect()
}

fn items(checkpoint: &Checkpoint) -> Vec<Item<'_>> {
    let shape = checkpoint.config.shape;
    let chunks = |name: &str| checkpoint.tensor(&format!("{name}.weight")).as_chunks().0;
    let rows = |name: &str, width: u32| Vec::from_iter(chunks(name).chunks((width / CHUNK) as usize));
    let mut items = Vec::new();
    for layer in 0..shape.layers {
        let gains = |name| Item::Gains(chunks(&format!("model.layers.{layer}.{name}")));
        let rows = |name, width| rows(&format!("model.layers.{layer}.{name}"), width);
        // Each row in the first half of a head rotates with one in the second. A score does not change if a query's rows and a
        // key's are reordered alike.
        let paired = |name| {
            let half = shape.head_width as usize / 2;
            let rows = rows(name, shape.hidden);
            Vec::from_iter(rows.chunks(2 * half).flat_map(|head| alternate(&head[..half], &head[half..])))
        };
        let qkv = [paired("self_attn.q_proj"), paired("self_attn.k_proj"), rows("self_attn.v_proj", shape.hidden)];
        items.extend([
            gains("input_layernorm"),
            Item::Matrix(qkv.concat(), 2),
            Item::Matrix(rows("self_attn.o_proj", shape.queries() as u32), 1),
            gains("post_attention_layernorm"),
            Item::Matrix(alternate(&rows("mlp.gate_proj", shape.hidden), &rows("mlp.up_proj", shape.hidden)), 2),
            Item::Matrix(rows("mlp.down_proj", shape.inner), 1),
        ]);
    }
    let head = if checkpoint.config.is_tied { "model.embed_tokens" } else { "lm_head" };
    items.extend([Item::Gains(chunks("model.norm")), Item::Matrix(rows(head, shape.hidden), 1)]);
    items
}

/// Uploads the embeddings, and then a tape for each worker. Gives that buffer, and where each tape starts and the last ends.
pub fn upload<C: HalfChunk>(device: &Device, checkpoint: &Checkpoint, workers: usize) -> Result<(Buffer<C>, Vec<u64>)> {
    let items = items(checkpoint);
    let embeddings: &[Chunk] = checkpoint.tensor("model.embed_tokens.weight").as_chunks().0;
    let mut starts = vec![embeddings.len()];
    for worker in 0..workers {
        let len: usize = items.iter().flat_map(|item| item.rows(worker, workers)).map(|row| row.len()).sum();
        // A copy is quickest from the start of a cache line.
        starts.push((starts[worker] + len).next_multiple_of(8));
    }

    let mut buffer = device.zeroed(starts[workers])?;
    let mut tape = Vec::from_iter(embeddings.iter().map(|&chunk| bytemuck::cast(chunk)));
    buffer.write_at(0, &tape)?;
    for (worker, &start) in starts[..workers].iter().enumerate() {
        tape.clear();
        for tile in items.iter().flat_map(|item| item.rows(worker, workers).chunks(TILE)) {
            for column in 0..tile[0].len() {
                tape.extend(tile.iter().map(|row| bytemuck::cast::<Chunk, C>(row[column])));
            }
        }
        buffer.write_at(start, &tape)?;
    }
    Ok((buffer, starts.into_iter().map(|start| start as u64).collect()))
}

/// For each pair of rows of the queries, keys and values, the turns by which a position rotates each. Values do not rotate.
pub fn frequencies(Config { shape, frequencies, .. }: &Config) -> Vec<[f64; 2]> {
    let head = frequencies.iter().map(|radians| [-radians / TAU, radians / TAU]);
    let rotated = (0..shape.heads + shape.kv_heads).flat_map(|_| head.clone());
    rotated.chain(std::iter::repeat([0.0; 2])).take(shape.qkv() / 2).collect()
}
