//! Arithmetic on a worker's *tape*: its share of all the weights, in the order in which a token needs them.
//!
//! The tape is a run of [`Quad`]s, and a tile of a matrix lies column by column. So neighbouring lanes read neighbouring quads,
//! and each lane stays in four rows, whose sums it keeps in registers.

use bytemuck::{Pod, Zeroable};
use dwell_gpu::math::{mul_add, recip, rsqrt};
use dwell_gpu::{Block, F32x4, HalfChunk, OnChip, PerLane, Pipeline, Slice, rolled, unrolled};

use crate::LANES;
use crate::shape::Share;

/// The lanes that multiply. The last warp is left to start the copies.
#[cfg(not(target_os = "cuda"))]
pub const MULTIPLIERS: usize = LANES - dwell_gpu::WARP;
/// The most rows in a tile. A lane adds up each.
#[cfg(not(target_os = "cuda"))]
pub const TILE: usize = MULTIPLIERS;
/// The lanes' sums that are added up at once.
const BATCH: usize = 8;
/// Room for the sums of every lane.
pub type Partials = OnChip<f32, { 4 * LANES }>;

/// A chunk of each of four rows, from the same columns. They share one read of the inputs, which is what limits the speed.
pub type Quad<C> = [C; 4];
/// The inputs of one chunk.
type Inputs = [F32x4; 2];

/// A lane's progress through a tile.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Cursor {
    /// Its next quad, counted from the first that is lent next, and that one's column.
    quad: u32,
    column: u32,
    sums: [f32; 4],
}

/// The row of a quad that a lane's sum `i` is for. Lanes start at different rows, and so read different banks.
fn row_of(lane: usize, i: usize) -> usize {
    (lane / 2 + i) % 4
}

/// Multiplies the tape's next tile by `input`, and writes the sums of its rows to `sums`, from `first` on.
#[inline(always)]
pub fn multiply<'a, C: HalfChunk>(
    block: &mut Block,
    tape: &mut Pipeline<'_, impl Iterator<Item = Slice<'a, Quad<C>>>>,
    Share { columns, height, ways, reciprocal, .. }: Share,
    input: &[Inputs],
    partials: &mut Partials,
    (sums, first): (&mut OnChip<f32>, u32),
) {
    let busy = height / 4 * ways;
    let mut cursors = block.each_lane((), |lane, ()| {
        let lane = lane.index() as u32;
        Cursor { quad: if lane < busy { lane } else { u32::MAX }, column: (lane * reciprocal) >> 16, sums: [0.0; 4] }
    });
    tape.take(block, (height / 4 * columns) as usize, |block, _, quads| {
        block.each_lane(&mut cursors, |lane, cursor| {
            while let (Some(quad), Some(&inputs)) = (quads.get(cursor.quad as usize), input.get(cursor.column as usize))
            {
                let inputs: [f32; 8] = bytemuck::cast(inputs);
                unrolled::<4, _>(|i| {
                    let weights: [f32; 8] = quad[row_of(lane.index(), i)].into();
                    unrolled::<8, _>(|k| cursor.sums[i] = mul_add(weights[k], inputs[k], cursor.sums[i]));
                });
                cursor.quad += busy;
                cursor.column += ways;
            }
            cursor.quad -= quads.len() as u32;
        });
    });

    block.each_lane(&mut *partials, |lane, partials| {
        unrolled::<4, _>(|i| {
            partials[4 * (lane.index() % LANES) + row_of(lane.index(), i)].set(cursors.get(lane).sums[i])
        });
    });
    block.each_lane(sums, |lane, sums| {
        let row = lane.index() as u32;
        if row < height {
            // The remainder spares a check, which would keep the reads from overlapping.
            let partial = |way: u32| (partials[(way * height + row) % partials.len() as u32], way < ways);
            let batch = |first: u32| {
                unrolled::<BATCH, _>(|i| partial(first + i as u32)).map(|(sum, counts)| if counts { sum } else { 0.0 })
            };
            let batches = rolled(0..ways.div_ceil(BATCH as u32)).map(|i| batch(i * BATCH as u32).iter().sum::<f32>());
            sums[first + row].set(batches.sum());
        }
    });
}

/// RMS norm. It sets `input` to `residual` times the tape's next gains, and gives the factor that their products still lack.
#[inline(always)]
pub fn normalise<'a, C: HalfChunk>(
    block: &mut Block,
    tape: &mut Pipeline<'_, impl Iterator<Item = Slice<'a, Quad<C>>>>,
    residual: &OnChip<f32>,
    epsilon: f32,
    input: &mut OnChip<f32>,
) -> f32 {
    let chunks = residual.cast::<Inputs>();
    let mut squares = PerLane::splat(0.0);
    tape.take(block, chunks.len().div_ceil(4), |block, done, gains| {
        let (gains, done) = (gains.as_flattened(), 4 * done);
        block.for_each(gains.len(), (&mut *input, &mut squares), |i, (input, squares)| {
            if let Some(&values) = chunks.get(done + i) {
                *squares += values[0].dot(values[0]) + values[1].dot(values[1]);
                let (gains, values): ([f32; 8], [f32; 8]) = (gains[i].into(), bytemuck::cast(values));
                input.cast::<Inputs>()[done + i].set(bytemuck::cast::<[f32; 8], _>(unrolled(|k| gains[k] * values[k])));
            }
        });
    });
    rsqrt(mul_add(block.reduce_lanes(&squares, 0.0, |a, b| a + b), recip(residual.len() as f32), epsilon))
}
