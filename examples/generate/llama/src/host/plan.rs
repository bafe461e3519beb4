//! Shares a worker's on-chip memory out among its vectors and its stages.

use anyhow::{Result, ensure};

use crate::tape::TILE;
use crate::{Plan, Shape};

/// A larger piece takes fewer barriers for its bytes, and a smaller one leaves less room idle while it is read.
const PIECE_BYTES: usize = 16 << 10;
/// What a stage takes beside its piece.
const STAGE_EXTRA: usize = 32;
/// With less room, pieces are made smaller.
const FEWEST_STAGES: usize = 4;
const SMALLEST_PIECE: usize = 1 << 10;
/// More workers on one head would cost more in the gather than they save.
const MOST_SPLITS: usize = 16;

impl Plan {
    /// The plan for so many workers, each with `room` bytes on chip.
    pub(super) fn new(shape: Shape, workers: usize, room: usize) -> Result<Self> {
        let [layers, hidden, inner, heads] =
            [shape.layers, shape.hidden, shape.inner, shape.heads].map(|size| size as usize);
        let share = |len: usize| len.div_ceil(workers);
        let splits = (workers / heads).clamp(1, MOST_SPLITS);
        let part = shape.head_width as usize + 4;
        let own_qkv = 2 * share(shape.qkv() / 2);

        let input = hidden.max(shape.queries());
        let gathered = shape.qkv().max(heads * splits * part).max(inner);
        let sums = own_qkv.max(share(heads * splits) * part).max(share(hidden)).max(2 * share(inner)).max(TILE);
        let entries = share(layers) * shape.entry();
        // Each of its own rows has a frequency and a rotation, of 8 bytes each.
        let floats = [hidden, input, gathered, sums, entries, 4 * own_qkv];
        let vectors: usize = floats.iter().map(|len| (4 * len).next_multiple_of(16)).sum();

        let needed = vectors + FEWEST_STAGES * (SMALLEST_PIECE + STAGE_EXTRA);
        ensure!(
            needed <= room,
            "this model needs {needed} bytes on chip in each of {workers} workers, and the device has room for {room}"
        );
        let piece = PIECE_BYTES.min((room - vectors) / FEWEST_STAGES - STAGE_EXTRA) / 128 * 128;
        let piece = std::env::var("PIECE").map_or(piece, |v| v.parse().unwrap());
        let stages = (room - vectors) / (piece + STAGE_EXTRA);
        let stages = std::env::var("STAGES").map_or(stages, |v| stages.min(v.parse().unwrap()));
        let splits = std::env::var("SPLITS").map_or(splits, |v| splits.min(v.parse().unwrap()));
        let [input, gathered, sums, entries, splits, piece_len, stages] =
            [input, gathered, sums, entries, splits, piece / 16, stages].map(|size| size as u32);
        Ok(Self { input, gathered, sums, entries, splits, piece_len, stages })
    }
}
