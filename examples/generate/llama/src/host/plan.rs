//! Shares the rows out among the workers, and each worker's on-chip memory among its vectors and its stages.

use anyhow::{Result, ensure};
use dwell_gpu::{Bf16x8, Team};

use crate::shape::{CHUNK, Share};
use crate::tape::{MULTIPLIERS, Quad, TILE};
use crate::{Plan, Shape};

/// A larger piece takes fewer barriers for its bytes, and a smaller one leaves less room idle while it is read.
const PIECE_BYTES: usize = 32 << 10;
const QUAD_BYTES: usize = size_of::<Quad<Bf16x8>>();
/// What each stage takes beside its piece, and what they take together.
const STAGE_EXTRA: usize = 128;
/// With less room, pieces are made smaller.
const FEWEST_STAGES: usize = 4;
const SMALLEST_PIECE: usize = 1 << 10;
/// More workers on one head would cost more in the gather than they save.
const MOST_SPLITS: usize = 16;
/// More lanes on one row would cost more in its sum than they save.
const MOST_WAYS: usize = 32;

impl Share {
    /// A share of a matrix that has so many `rows` of `width` numbers.
    fn new((rows, width): (usize, usize), worker: usize, workers: usize) -> Self {
        let groups = rows.div_ceil(4);
        let own = Team::share_of(groups, worker, workers);
        let tiles = (4 * own.len()).div_ceil(TILE);
        let in_tile = own.len().div_ceil(tiles.max(1)).max(1);
        Self {
            columns: width as u32 / CHUNK,
            height: 4 * in_tile as u32,
            ways: (MULTIPLIERS / in_tile).min(MOST_WAYS) as u32,
            reciprocal: (1u32 << 16).div_ceil(in_tile as u32),
            tiles: tiles as u32,
            groups: groups as u32,
            first: own.start as u32,
            end: own.end as u32,
        }
    }

    /// Its rows, with those of zeros.
    pub(super) fn rows(self) -> usize {
        (self.tiles * self.height) as usize
    }
}

/// The plan of each of so many workers, which have `room` bytes on chip. Their tapes follow the embeddings.
pub fn plans(shape: Shape, workers: usize, room: usize) -> Result<Vec<Plan>> {
    let [layers, hidden, inner, heads, vocabulary] =
        [shape.layers, shape.hidden, shape.inner, shape.heads, shape.vocabulary].map(|size| size as usize);
    let matrices =
        [(shape.qkv(), hidden), (hidden, shape.queries()), (2 * inner, hidden), (hidden, inner), (vocabulary, hidden)];
    let shares = Vec::from_iter((0..workers).map(|worker| matrices.map(|matrix| Share::new(matrix, worker, workers))));
    let splits = (workers / heads).clamp(1, MOST_SPLITS);
    let part = shape.head_width as usize + 4;

    let input = hidden.max(shape.queries());
    let gathered = shape.qkv().max(heads * splits * part).max(inner);
    let rows = shares.iter().flat_map(|[of_layer @ .., _]| of_layer).map(|share| share.rows());
    let sums = rows.fold(TILE, usize::max).max((heads * splits).div_ceil(workers) * part);
    let entries = layers.div_ceil(workers) * shape.entry();
    // Each of a worker's rows of `QKV` has a frequency and a rotation, of 8 bytes each.
    let floats = [hidden, input, gathered, sums, entries, 4 * shares[0][0].rows()];
    let vectors = floats.iter().map(|len| (4 * len).next_multiple_of(16)).sum::<usize>() + STAGE_EXTRA;
    let needed = vectors + FEWEST_STAGES * (SMALLEST_PIECE + STAGE_EXTRA);
    ensure!(
        needed <= room,
        "this model needs {needed} bytes on chip in each of {workers} workers, and the device has room for {room}"
    );
    let piece = PIECE_BYTES.min((room - vectors) / FEWEST_STAGES - STAGE_EXTRA) / 128 * 128;
    let stages = (room - vectors) / (piece + STAGE_EXTRA);

    let [input, gathered, sums, entries, splits, piece_len, stages] =
        [input, gathered, sums, entries, splits, piece / QUAD_BYTES, stages].map(|size| size as u32);
    let quads = |numbers: usize| numbers.div_ceil(4 * CHUNK as usize);
    let gains = quads(hidden);
    let mut end = quads(vocabulary * hidden);
    let plan = |(worker, shares): (usize, [Share; 5])| {
        let [of_layer @ .., logits] = shares.map(|share| share.rows() / 4 * share.columns as usize);
        // A copy is quickest from the start of a cache line.
        let start = end.next_multiple_of(128 / QUAD_BYTES);
        end = start + layers * (2 * gains + of_layer.iter().sum::<usize>()) + gains + logits;
        let tape = [start as u64, end as u64];
        let layers = Team::share_of(layers, worker, workers);
        let layers = [layers.start as u32, layers.end as u32];
        Plan {
            shares,
            shape,
            tape,
            layers,
            input,
            gathered,
            sums,
            entries,
            piece_len,
            stages,
            splits,
            _padding: [0; 3],
        }
    };
    Ok(shares.into_iter().enumerate().map(plan).collect())
}
