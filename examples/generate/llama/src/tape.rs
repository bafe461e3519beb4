//! Arithmetic on a worker's *tape*: its share of all the weights, in the order in which a token needs them.
//!
//! Its rows of a matrix lie in *tiles* of up to [`TILE`] rows, and a tile lies column by column, in chunks. So neighbouring lanes
//! read neighbouring chunks and the same inputs, and each lane stays in one row, whose sum it keeps in a register.

use bytemuck::{Pod, Zeroable};
use dwell_gpu::math::{mul_add, rsqrt};
use dwell_gpu::{Block, F32x4, HalfChunk, OnChip, Pipeline, Slice, rolled, unrolled};

use crate::LANES;

/// The most rows in a tile. Each has a multiple of four lanes.
pub const TILE: usize = LANES / 4;
/// The most lanes that a row has.
const MOST_WAYS: u32 = 64;
/// Room for a sum from each lane, and a gap after each row's.
pub const PARTIALS: usize = LANES + 4 * TILE;

/// The inputs of one chunk of weights.
type Inputs = [F32x4; 2];

/// A lane's progress through a tile.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Cursor {
    /// Its next chunk in the tile, and that one's column.
    chunk: u32,
    column: u32,
    /// Two sums, so that each addition need not wait for the last.
    sums: [f32; 2],
}

/// Sets the first `rows` of `sums` to the tape's next rows times `input`.
#[inline(always)]
pub fn multiply<'a, C: HalfChunk>(
    block: &mut Block,
    tape: &mut Pipeline<'_, impl Iterator<Item = Slice<'a, C>>>,
    rows: usize,
    input: &[Inputs],
    partials: &mut OnChip<f32, PARTIALS>,
    sums: &mut OnChip<f32>,
) {
    for first in rolled((0..rows as u32).step_by(TILE)) {
        let height = (rows as u32 - first).min(TILE as u32);
        let ways = (LANES as u32 / height).min(MOST_WAYS) & !3;
        let busy = height * ways;
        let mut cursors = block.each_lane((), |lane, ()| {
            let lane = lane.index() as u32;
            Cursor { chunk: if lane < busy { lane } else { u32::MAX }, column: lane / height, sums: [0.0; 2] }
        });
        tape.take(block, (height * input.len() as u32) as usize, |block, done, chunks| {
            block.each_lane(&mut cursors, |_, cursor| {
                while let Some(&weights) = chunks.get((cursor.chunk - done as u32) as usize) {
                    let (weights, inputs): ([f32; 8], [f32; 8]) =
                        (weights.into(), bytemuck::cast(input[cursor.column as usize]));
                    unrolled::<8, _>(|i| cursor.sums[i % 2] = mul_add(weights[i], inputs[i], cursor.sums[i % 2]));
                    cursor.chunk += busy;
                    cursor.column += ways;
                }
            });
        });

        // Rows that are an odd number of `F32x4`s apart start in different banks.
        let pitch = ways | 4;
        block.each_lane(&mut *partials, |lane, partials| {
            let (way, row) = (lane.index() as u32 / height, lane.index() as u32 % height);
            if way < ways {
                partials[row * pitch + way].set(cursors.get(lane).sums.iter().sum());
            }
        });
        block.for_each(height as usize, &mut *sums, |row, sums| {
            let own = &partials.cast::<F32x4>()[row * pitch as usize / 4..][..ways as usize / 4];
            let totals = own.iter().fold([0.0; 4], |totals, &four| unrolled(|i| totals[i] + <[f32; 4]>::from(four)[i]));
            sums[first + row as u32].set(totals.iter().sum());
        });
    }
}

/// RMS norm. It sets `input` to `residual` times the tape's next gains, and gives the factor that their products still lack.
#[inline(always)]
pub fn normalise<'a, C: HalfChunk>(
    block: &mut Block,
    tape: &mut Pipeline<'_, impl Iterator<Item = Slice<'a, C>>>,
    residual: &OnChip<f32>,
    epsilon: f32,
    input: &mut OnChip<f32>,
) -> f32 {
    let (chunks, fours) = (residual.cast::<Inputs>(), residual.cast::<F32x4>());
    tape.take(block, chunks.len(), |block, done, gains| {
        block.for_each(gains.len(), &mut *input, |i, input| {
            let (gains, values): ([f32; 8], [f32; 8]) = (gains[i].into(), bytemuck::cast(chunks[done + i]));
            input.cast::<Inputs>()[done + i].set(bytemuck::cast::<[f32; 8], _>(unrolled(|k| gains[k] * values[k])));
        });
    });
    let squares = block.sum(fours.len(), |i| fours[i].dot(fours[i]));
    rsqrt(mul_add(squares, dwell_gpu::math::recip(residual.len() as f32), epsilon))
}
