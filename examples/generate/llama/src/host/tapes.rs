//! Lays the weights out as the workers' [tapes](crate::tape).

use std::f64::consts::TAU;
use std::iter::repeat;

use anyhow::Result;
use dwell::{Buffer, Device};
use dwell_gpu::HalfChunk;

use super::{Checkpoint, Config};
use crate::Plan;
use crate::shape::CHUNK;
use crate::shape::matrix::{DOWN, INNER, LOGITS, OUTPUT, QKV};
use crate::tape::Quad;

type Chunk = [u8; 16];
type Row<'a> = &'a [Chunk];

/// One thing that a token reads from each tape.
enum Item<'a> {
    /// A norm's gains, which every tape has.
    Gains(Row<'a>),
    /// Which matrix it is, and its rows.
    Matrix(u32, Vec<Row<'a>>),
}

impl Item<'_> {
    /// Adds a worker's part to its tape.
    fn append(&self, plan: &Plan, tape: &mut Vec<Chunk>) {
        match self {
            Self::Gains(gains) => {
                tape.extend(*gains);
                tape.resize(tape.len().next_multiple_of(4), [0; 16]);
            }
            Self::Matrix(matrix, rows) => {
                let share = plan.shares[*matrix as usize];
                let zeros = vec![[0; 16]; share.columns as usize];
                let own = rows.iter().take(4 * share.end as usize).skip(4 * share.first as usize);
                let own = Vec::from_iter(own.copied().chain(repeat(&zeros[..])).take(share.rows()));
                for tile in own.chunks(share.height as usize) {
                    (0..zeros.len()).for_each(|column| tape.extend(tile.iter().map(|row| row[column])));
                }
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
            Item::Matrix(QKV, qkv.concat()),
            Item::Matrix(OUTPUT, rows("self_attn.o_proj", shape.queries() as u32)),
            gains("post_attention_layernorm"),
            Item::Matrix(INNER, alternate(&rows("mlp.gate_proj", shape.hidden), &rows("mlp.up_proj", shape.hidden))),
            Item::Matrix(DOWN, rows("mlp.down_proj", shape.inner)),
        ]);
    }
    let head = if checkpoint.config.is_tied { "model.embed_tokens" } else { "lm_head" };
    items.extend([Item::Gains(chunks("model.norm")), Item::Matrix(LOGITS, rows(head, shape.hidden))]);
    items
}

/// Uploads the embeddings, and then each worker's tape.
pub fn upload<C: HalfChunk>(device: &Device, checkpoint: &Checkpoint, plans: &[Plan]) -> Result<Buffer<Quad<C>>> {
    let mut buffer = device.zeroed(plans.last().map_or(0, |plan| plan.tape[1] as usize))?;
    let aligned = |chunks: &[Chunk]| {
        let mut quads = vec![[C::zeroed(); 4]; chunks.len().div_ceil(4)];
        bytemuck::cast_slice_mut(&mut quads)[..chunks.len()].copy_from_slice(chunks);
        quads
    };
    buffer.write_at(0, &aligned(checkpoint.tensor("model.embed_tokens.weight").as_chunks().0))?;
    let items = items(checkpoint);
    let mut tape = Vec::new();
    for plan in plans {
        tape.clear();
        items.iter().for_each(|item| item.append(plan, &mut tape));
        buffer.write_at(plan.tape[0] as usize, &aligned(&tape))?;
    }
    Ok(buffer)
}

/// For each row of the queries, keys and values, the turns by which a position rotates it. Values do not rotate.
pub fn frequencies(Config { shape, frequencies, .. }: &Config) -> Vec<[f64; 4]> {
    let head = frequencies.iter().flat_map(|radians| [-radians / TAU, radians / TAU]);
    let rotated = (0..shape.heads + shape.kv_heads).flat_map(|_| head.clone());
    Vec::from_iter(rotated.chain(repeat(0.0)).take(shape.qkv())).as_chunks().0.to_vec()
}
