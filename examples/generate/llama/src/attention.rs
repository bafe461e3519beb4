//! Attention. The positions of a head are *split* among some workers, and among the warps of each.
//!
//! Each gives a *part*: the mean of its positions' values, weighted by their softmax, and one score that stands for them all.
//! Parts then combine just as positions do. A part is the `F32x4`s of a head, and one more that has its score four times.

use core::f32::consts::LOG2_E;

use bytemuck::{Pod, Zeroable};
use dwell_gpu::math::{exp2, log2, mul_add, recip, rsqrt};
use dwell_gpu::{Block, Cell, F32x4, Lane, OnChip, PerLane, WARP, rolled, unrolled};

use crate::{LANES, Shape};

const WARPS: u32 = (LANES / WARP) as u32;
/// The positions whose loads a warp has in flight together.
const DEPTH: usize = 8;
/// The positions that a worker takes in one trip to memory.
pub const TRIP: u32 = WARPS * DEPTH as u32;
/// The widest head, of which each lane of a warp has an `F32x4`.
#[cfg(not(target_os = "cuda"))]
pub const WIDEST_HEAD: usize = 4 * WARP;
/// Room for a part from each warp, whose score comes last.
pub type WarpParts = OnChip<[F32x4; WARP + 1], { WARPS as usize }>;
/// A score that has no weight beside any real one.
const NOTHING: f32 = -1e30;

/// A running softmax. Scores are powers of two, and the sums are relative to the highest so far.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Mix {
    highest: f32,
    mass: f32,
    sums: [f32; 4],
}

impl Mix {
    const EMPTY: Self = Self { highest: NOTHING, mass: 1.0, sums: [0.0; 4] };

    fn of(score: f32, values: F32x4) -> Self {
        Self { highest: score, mass: 1.0, sums: values.into() }
    }

    fn and(self, score: f32, values: F32x4) -> Self {
        let highest = self.highest.max(score);
        let (old, new, values) = (exp2(self.highest - highest), exp2(score - highest), <[f32; 4]>::from(values));
        Self {
            highest,
            mass: mul_add(self.mass, old, new),
            sums: unrolled(|i| mul_add(self.sums[i], old, values[i] * new)),
        }
    }

    fn mean(self) -> F32x4 {
        self.sums.map(|sum| sum * recip(self.mass)).into()
    }

    fn score(self) -> F32x4 {
        [self.highest + log2(self.mass); 4].into()
    }
}

/// What one layer attends to at one position.
#[derive(Clone, Copy)]
pub struct Context<'a> {
    pub shape: Shape,
    /// The new position's queries, keys and values.
    pub qkv: &'a [F32x4],
    /// The keys and values of each earlier position.
    pub cache: &'a [Cell<F32x4>],
    pub position: u32,
    /// The workers that share each head.
    pub splits: u32,
}

impl Context<'_> {
    /// Works out part number `part`, of the `splits` that each head has, and writes it to row `row` of `parts`.
    #[inline(always)]
    pub fn attend(self, block: &mut Block, part: u32, warp_parts: &mut WarpParts, parts: &mut OnChip<f32>, row: u32) {
        let Self { shape, qkv, cache, position, splits } = self;
        let (head, split, fours) = (part / splits, part % splits, shape.head_width / 4);
        let keys = head * shape.kv_heads / shape.heads * fours;
        let values = keys + shape.kv_heads * fours;
        let entry = 2 * shape.kv_heads * fours;
        assert!(!cache.is_empty() && cache.len() <= u32::MAX as usize);
        let scale = LOG2_E * rsqrt(shape.head_width as f32);
        let new = &qkv[shape.queries() / 4..];

        block.warps(&mut *warp_parts, |warp| {
            // Lanes beyond the head read its last column, and have a query of zeros.
            let column = |lane: Lane<'_>| (lane.in_warp() as u32).min(fours - 1);
            let query = warp.each_lane(|lane, _| {
                let scale = if lane.in_warp() < fours as usize { scale } else { 0.0 };
                F32x4::from(<[f32; 4]>::from(qkv[(head * fours + column(lane)) as usize]).map(|q| q * scale))
            });
            let mut first = split * TRIP + warp.index() as u32 * DEPTH as u32;

            // The new position is not in the cache yet, and the first warp of all takes it.
            let products = warp.each_lane(|lane, _| query.get(lane).dot(new[(keys + column(lane)) as usize]));
            let score = if first == 0 { warp.sum(&products) } else { NOTHING };
            let mut mix = warp.each_lane(|lane, _| Mix::of(score, new[(values + column(lane)) as usize]));

            while first < position {
                let entries: PerLane<[[F32x4; 2]; DEPTH]> = warp.each_lane(|lane, _| {
                    // With no check between them, the loads are in flight together. Those past the position do not count.
                    let read = |place: u32| cache[(place as usize).min(cache.len() - 1)].get();
                    unrolled(|i| [keys, values].map(|start| read((first + i as u32) * entry + start + column(lane))))
                });
                let scores: [f32; DEPTH] = unrolled(|i| {
                    let products = warp.each_lane(|lane, _| query.get(lane).dot(entries.get(lane)[i][0]));
                    let score = warp.sum(&products);
                    if first + (i as u32) < position { score } else { NOTHING }
                });
                mix = warp.each_lane(|lane, _| {
                    (0..DEPTH).fold(mix.get(lane), |mix, i| mix.and(scores[i], entries.get(lane)[i][1]))
                });
                first += splits * TRIP;
            }

            let own = warp.index() * (WARP + 1);
            warp.each_lane(|lane, warp_parts| warp_parts.cast()[own + lane.in_warp()].set(mix.get(lane).mean()));
            warp.each_lane(|lane, warp_parts| {
                if lane.in_warp() == 0 {
                    warp_parts.cast()[own + WARP].set(mix.get(lane).score());
                }
            });
        });

        block.each_lane(parts, |lane, parts| {
            let column = lane.index() as u32;
            if column <= fours {
                let mix = (0..WARPS).fold(Mix::EMPTY, |mix, warp| {
                    mix.and(<[f32; 4]>::from(warp_parts[warp][WARP])[0], warp_parts[warp][column as usize])
                });
                parts.cast()[row * (fours + 1) + column].set(if column == fours { mix.score() } else { mix.mean() });
            }
        });
    }
}

/// Combines the `splits` parts of each head into `output`.
#[inline(always)]
pub fn combine(block: &mut Block, shape: Shape, splits: u32, parts: &[F32x4], output: &mut OnChip<f32>) {
    let fours = shape.head_width / 4;
    assert!(!parts.is_empty());
    let read = |place: u32| parts[(place as usize).min(parts.len() - 1)];
    block.for_each(shape.queries().min(output.len()) / 4, output, |i, output| {
        let (head, column) = (i as u32 / fours, i as u32 % fours);
        let mut mix = Mix::EMPTY;
        // Four at a time, with no branch between them.
        for first in rolled(0..splits.div_ceil(4)).map(|i| 4 * i) {
            unrolled::<4, _>(|i| {
                let split = first + i as u32;
                let start = (head * splits + split.min(splits - 1)) * (fours + 1);
                let score = <[f32; 4]>::from(read(start + fours))[0];
                mix = mix.and(if split < splits { score } else { NOTHING }, read(start + column));
            });
        }
        output.cast()[i].set(mix.mean());
    });
}
