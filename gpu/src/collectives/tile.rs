//! Matrix products on a warp's tensor cores.
//!
//! Four neighbouring lanes make a *quad*, and each quad holds two rows of a tile, with a chunk of each in every lane. The
//! hardware wants other rows and columns in each lane. But a product does not change when the columns of both its operands are
//! reordered alike, and reordering their rows only reorders its sums. So every load and store here is one whole chunk.

use super::index::{ArrayIndex, Rows};
use super::loops::{rolled, unrolled};
use super::packed::{self, F32x4, HalfChunk};
use super::target::Target;
use super::warp::{self, Warp};
use crate::hardware;
use crate::math::sealed::Pairs;

/// The rows of a tile.
const ROWS: usize = 16;
/// The chunks in a row of a tile, and so the lanes in a quad.
const CHUNKS: usize = 4;

/// 16 rows of 32 half-precision numbers, in a warp's registers. Each row is four chunks of type `C`.
///
/// ```
/// # use dwell_gpu::*;
/// /// Sets `c` to `a` times the transpose of `b`. All are 64 × 64, and the block has 16 warps.
/// fn product(block: &mut Block, a: &OnChip<F16x8, 512>, b: &OnChip<F16x8, 512>, c: &mut OnChip<F32x4, 1024>) {
///     block.warps(c, |warp| {
///         let (top, left) = (warp.index() / 4 * 16, warp.index() % 4 * 16);
///         let mut sums = Accumulator::default();
///         for chunk in [0, 4] {
///             let (a, b) = (warp.load_tile(a.rows(8), top, chunk), warp.load_tile(b.rows(8), left, chunk));
///             warp.multiply(&a, &b, &mut sums);
///         }
///         warp.store_tile(&sums, |row, chunk, four, c| c.rows(16)[top + row][left / 4 + chunk].set(four));
///     });
/// }
/// ```
#[derive(Clone, Copy)]
#[doc(alias = "wmma", alias = "mma", alias = "fragment", alias = "tensor core")]
pub struct Tile<C>([C; 2]);

/// 16 × 16 sums of products, as `f32`s in a warp's registers. The default is all zeros. [`Tile`] has an example.
#[derive(Clone, Copy, Default)]
pub struct Accumulator([[f32; 4]; 2]);

/// One of the two rows that a lane holds. With this order, the four sums that the hardware gives a lane for a row are neighbours.
#[inline(always)]
fn row_of(lane: usize, which: usize) -> usize {
    let quad = lane / CHUNKS;
    quad / 2 * 4 + quad % 2 + 2 * which
}

impl<T: Target> Warp<T> {
    /// Loads 16 rows from `row` on, and of each the four chunks from `chunk` on. They may be on chip or in a buffer.
    ///
    /// On chip it is fastest if a row's width is 4 more than a multiple of 8 chunks, so that two rows share no bank.
    ///
    /// # Panics
    ///
    /// If any of the tile lies outside `rows`.
    #[inline(always)]
    #[track_caller]
    pub fn load_tile<C: HalfChunk>(&self, rows: Rows<'_, C>, row: impl ArrayIndex, chunk: impl ArrayIndex) -> Tile<C> {
        let (row, chunk) = (row.to_usize(), chunk.to_usize());
        // Every lane makes the same checks, so the warp stays whole.
        let has_columns = rows.width().checked_sub(CHUNKS).is_some_and(|last| chunk <= last);
        assert!(has_columns && rows.has(row, ROWS as u32), "tile out of bounds");
        let lane = self.lane.in_warp();
        // SAFETY: there are `ROWS` rows from `row` on, and each has `CHUNKS` chunks from `chunk` on.
        Tile([0, 1].map(|which| unsafe {
            *rows.row_unchecked(row + row_of(lane, which)).get_unchecked(chunk + lane % CHUNKS)
        }))
    }

    /// Adds `a` times the transpose of `b` to `sums`: the sum in row `i` and column `j` gains the dot product of row `i` of `a`
    /// and row `j` of `b`.
    ///
    /// From sm_80 on it runs on the tensor cores, which may round the sums differently from the plain form of older GPUs and the
    /// simulator.
    #[inline(always)]
    #[track_caller]
    pub fn multiply<C: HalfChunk>(&mut self, a: &Tile<C>, b: &Tile<C>, sums: &mut Accumulator) {
        let _inside = hardware::collective();
        // The instruction is undefined in a warp that has lost a lane, and that lane has reported its panic.
        if !self.is_known_whole && hardware::ballot(true) != u32::MAX {
            hardware::exit();
        }
        self.is_known_whole = true;
        *sums = on_tensor_cores(a, b, sums).unwrap_or_else(|| by_shuffles(self.lane.in_warp(), a, b, *sums));
    }

    /// Calls `store(row, chunk, four, targets)` for each of the 16 rows of `sums` and each of its four chunks, spread over the
    /// lanes. `four` has the sums of columns `4 * chunk` and on.
    #[inline(always)]
    #[track_caller]
    pub fn store_tile(&mut self, sums: &Accumulator, store: impl Fn(usize, usize, F32x4, T::View<'_>) + Sync) {
        self.apart(|lane, targets| {
            let mut store_row = |which: usize| {
                // SAFETY: `Block::warps` holds the barriers, and a view cannot leave `store`.
                let view = unsafe { targets.view() };
                store(row_of(lane.in_warp(), which), lane.in_warp() % CHUNKS, sums.0[which].into(), view);
            };
            store_row(0);
            store_row(1);
        });
    }
}

/// Four instructions: one for each half of the columns, and for each of the two rows of `b` that a lane holds.
#[inline(always)]
fn on_tensor_cores<C: HalfChunk>(a: &Tile<C>, b: &Tile<C>, sums: &Accumulator) -> Option<Accumulator> {
    let [upper, lower]: [[u32; 4]; 2] = a.0.map(bytemuck::cast);
    let multiply = |b: C, sums: [f32; 4]| {
        let b: [u32; 4] = bytemuck::cast(b);
        let half = |i: usize, sums| {
            let a = [upper[i], lower[i], upper[i + 1], lower[i + 1]];
            hardware::multiply_fragments(C::Part::FORMAT, a, [b[i], b[i + 1]], sums)
        };
        half(2, half(0, sums)?)
    };
    let [first, second] = sums.0;
    let left = multiply(b.0[0], [first[0], first[1], second[0], second[1]])?;
    let right = multiply(b.0[1], [first[2], first[3], second[2], second[3]])?;
    Some(Accumulator([[left[0], left[1], right[0], right[1]], [left[2], left[3], right[2], right[3]]]))
}

/// Each lane fetches its two rows of `a` and four of `b`, a chunk at a time.
#[inline(always)]
fn by_shuffles<C: HalfChunk>(lane: usize, a: &Tile<C>, b: &Tile<C>, Accumulator(mut sums): Accumulator) -> Accumulator {
    for chunk in rolled(0..CHUNKS) {
        let rows_of_quad = |tile: &Tile<C>, quad: usize| warp::shuffle(tile.0, quad * CHUNKS + chunk);
        let a = rows_of_quad(a, lane / CHUNKS);
        let [first, third] = rows_of_quad(b, lane % CHUNKS * 2);
        let [second, fourth] = rows_of_quad(b, lane % CHUNKS * 2 + 1);
        let b = [first, second, third, fourth];
        sums = unrolled(|row| unrolled(|column| packed::add_products(sums[row][column], a[row], b[column])));
    }
    Accumulator(sums)
}
