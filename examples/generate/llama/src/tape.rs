//! Arithmetic on a worker's *tape*: its share of all the weights, in the order in which a token needs them.
//!
//! A tile of a matrix lies column by column, in chunks. So neighbouring lanes read neighbouring chunks and the same inputs, and
//! each lane stays in one row, whose sum it keeps in a register.

use bytemuck::{Pod, Zeroable};
use dwell_gpu::math::{mul_add, recip, rsqrt};
use dwell_gpu::{Block, F32x4, HalfChunk, Lane, OnChip, PerLane, Pipeline, Slice, WARP, unrolled};

use crate::LANES;
use crate::shape::Share;

/// The lanes that multiply. The last warp is left to start the copies.
pub const MULTIPLIERS: usize = LANES - WARP;
/// The most rows in a tile. Each has a multiple of four lanes.
pub const TILE: usize = MULTIPLIERS / 4;
/// The most lanes that a row has.
pub const MOST_WAYS: usize = 32;
/// Room for a sum from each lane, a gap after each row's, and reads past the last.
pub const PARTIALS: usize = MULTIPLIERS + 4 * TILE + MOST_WAYS;

/// The inputs of one chunk of weights.
type Inputs = [F32x4; 2];

/// A lane's progress through a tile.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Cursor {
    /// Its next chunk, counted from the first that is lent next, and that one's column.
    chunk: u32,
    column: u32,
    /// Two sums, so that each addition need not wait for the last.
    sums: [f32; 2],
}

impl Cursor {
    /// Multiplies the lane's next `N` chunks, whose loads then overlap, and returns whether it has that many among these.
    #[inline(always)]
    fn advance<const N: usize, C: HalfChunk>(
        &mut self,
        chunks: &[C],
        input: &[Inputs],
        [busy, ways]: [u32; 2],
    ) -> bool {
        let Self { chunk, column, .. } = *self;
        // With no bits to spare, the compiler would add in 64.
        let chunk = |i: usize| (chunk % (1 << 30) + i as u32 * busy) as usize;
        let column = |i: usize| (column % (1 << 30) + i as u32 * ways) as usize;
        if (chunk(N - 1) >= chunks.len()) | (column(N - 1) >= input.len()) {
            return false;
        }
        unrolled::<N, _>(|i| {
            let (weights, inputs): ([f32; 8], [f32; 8]) = (chunks[chunk(i)].into(), bytemuck::cast(input[column(i)]));
            unrolled::<8, _>(|k| self.sums[k % 2] = mul_add(weights[k], inputs[k], self.sums[k % 2]));
        });
        self.chunk += N as u32 * busy;
        self.column += N as u32 * ways;
        true
    }
}

/// Multiplies the tape's next tile by `input`, and writes the sums of its rows to `sums`, from `first` on.
#[inline(always)]
pub fn multiply<'a, C: HalfChunk>(
    block: &mut Block,
    tape: &mut Pipeline<'_, impl Iterator<Item = Slice<'a, C>>>,
    Share { columns, height, ways, reciprocal, .. }: Share,
    input: &[Inputs],
    partials: &mut OnChip<f32, PARTIALS>,
    (sums, first): (&mut OnChip<f32>, u32),
) {
    let way = |lane: Lane<'_>| (lane.index() as u32 * reciprocal) >> 16;
    let mut cursors = block.each_lane((), |lane, ()| {
        let chunk = if way(lane) < ways { lane.index() as u32 } else { 1 << 29 };
        Cursor { chunk, column: way(lane), sums: [0.0; 2] }
    });
    let strides = [height * ways, ways].map(|stride| stride.min(LANES as u32));
    tape.take(block, (height * columns) as usize, |block, _, chunks| {
        block.each_lane(&mut cursors, |_, cursor| {
            while cursor.advance::<3, C>(chunks, input, strides) {}
            if !cursor.advance::<2, C>(chunks, input, strides) {
                cursor.advance::<1, C>(chunks, input, strides);
            }
            cursor.chunk -= chunks.len() as u32;
        });
    });

    // Rows that are an odd number of `F32x4`s apart start in different banks.
    let pitch = ways | 4;
    block.each_lane(&mut *partials, |lane, partials| {
        if way(lane) < ways {
            let row = lane.index() as u32 - way(lane) * height;
            partials[row * pitch + way(lane)].set(cursors.get(lane).sums.iter().sum());
        }
    });
    block.each_lane(sums, |lane, sums| {
        let row = lane.index() as u32;
        if row < height {
            let own = &partials.cast::<F32x4>()[(row * pitch / 4) as usize..][..MOST_WAYS / 4];
            let totals: [f32; MOST_WAYS / 4] = unrolled(|i| {
                let [a, b, c, d] = own[i].into();
                if 4 * (i as u32) < ways { (a + b) + (c + d) } else { 0.0 }
            });
            sums[first + row].set(totals.iter().sum());
        }
    });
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
    let chunks = residual.cast::<Inputs>();
    let mut squares = PerLane::splat(0.0);
    tape.take(block, chunks.len(), |block, done, gains| {
        block.for_each(gains.len(), (&mut *input, &mut squares), |i, (input, squares)| {
            let values = chunks[done + i];
            *squares += values[0].dot(values[0]) + values[1].dot(values[1]);
            let (gains, values): ([f32; 8], [f32; 8]) = (gains[i].into(), bytemuck::cast(values));
            input.cast::<Inputs>()[done + i].set(bytemuck::cast::<[f32; 8], _>(unrolled(|k| gains[k] * values[k])));
        });
    });
    rsqrt(mul_add(block.reduce_lanes(&squares, 0.0, |a, b| a + b), recip(residual.len() as f32), epsilon))
}
