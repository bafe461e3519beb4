//! The service. An iteration is one child, which ends in the sums that the flow needs for the next.
//!
//! The textbook form takes two, since the new direction needs the new `r·z`. This is Meurant's form (1987):
//! that product is foretold from the last iteration's sums, and then computed afresh for all other uses.

use core::iter::zip;

use bytemuck::{Pod, Zeroable};
use dwell_gpu::{Block, Cells, Flow, Parent, Part, Slice, State, unrolled};

const LANES: usize = 512;
/// Entries of a row whose loads are in flight together.
const DEPTH: usize = 5;

/// The vectors, which lie one after another in one buffer. The last three have two places, used in turn.
pub mod vector {
    pub const X: usize = 0;
    pub const DIAGONAL: usize = 1;
    /// The residual, over the diagonal.
    pub const Z: usize = 2;
    /// The direction.
    pub const P: usize = 4;
    /// The matrix times the direction, over the diagonal.
    pub const W: usize = 6;
    pub const COUNT: usize = 8;
}
use vector::{DIAGONAL, P, W, X, Z};

/// How a solve ended.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Outcome {
    /// The iterations done.
    pub iterations: u64,
    /// The squared norm of the residual, as the iteration has updated it.
    pub squared_residual: f64,
    /// The last `p·Ap`, which is positive for a positive definite matrix.
    pub curvature: f64,
}

/// It has no state: each solve brings its own buffers, so several run at once.
#[derive(State)]
pub struct Solver;

fn add(a: [f64; 4], b: [f64; 4]) -> [f64; 4] {
    unrolled(|i| a[i] + b[i])
}

#[dwell_gpu::service(lanes = LANES, workers = all, flows = 8)]
impl Solver {
    fn init(_: &mut Block) -> Self {
        Self
    }

    /// Moves `x` and `z` by `alpha` along the direction, turns that by `beta`, and multiplies it by the
    /// matrix. Returns `r·r`, `r·z`, `p·Ap` and `w·Ap`. Other rows' new `p` is worked out afresh from the
    /// old vectors, so no block waits for another.
    #[child(reduce = add)]
    fn iterate(
        block: &mut Block,
        part: Part,
        starts: Slice<u32>,
        columns: Slice<u32>,
        values: Slice<f64>,
        all: Cells<f64>,
        step: [f64; 3],
    ) -> [f64; 4] {
        let [alpha, beta, turn] = step;
        let vectors = all.rows(starts.len() - 1);
        let [old, new] =
            if turn == 0.0 { [0, 1] } else { [1, 0] }.map(|turn| [Z, P, W].map(|vector| &vectors[vector + turn]));
        let load = |row: usize| old.map(|vector| vector[row].get());
        let moved = |[z, p, w]: [f64; 3]| [z - alpha * w, z - alpha * w + beta * p];
        let rows = part.of(vectors.width());
        let each = |i| {
            let row = rows.start + i;
            let own = load(row);
            let diagonal = vectors[DIAGONAL][row].get();
            let entries = starts[row]..starts[row + 1];
            let (columns, values) = (&columns[entries.clone()], &values[entries]);
            let mut q = 0.0;
            for first in (0..columns.len()).step_by(DEPTH) {
                // Past the row's end, a zero on the diagonal adds nothing.
                let entry = |at: usize| if at < columns.len() { (columns[at], values[at]) } else { (row as u32, 0.0) };
                let terms =
                    unrolled::<DEPTH, _>(|k| entry(first + k)).map(|(column, value)| (load(column as usize), value));
                q = terms.into_iter().fold(q, |q, (other, value)| q + value * moved(other)[1]);
            }
            let [z, p] = moved(own);
            let w = q / diagonal;
            vectors[X][row].fetch_add(alpha * own[1]);
            zip(new, [z, p, w]).for_each(|(vector, value)| vector[row].set(value));
            let r = z * diagonal;
            [r * r, r * z, p * q, w * q]
        };
        block.reduce(rows.len(), [0.0; 4], each, add)
    }

    /// Iterates until the squared residual is at most `goal`, the curvature is not positive, or `limit` is
    /// reached. The matrix is in compressed rows. All vectors start as zeros, but the first `Z` and the diagonal.
    pub async fn solve(
        flow: Flow<'_, Self>,
        starts: Slice<'_, u32>,
        columns: Slice<'_, u32>,
        values: Slice<'_, f64>,
        all: Cells<'_, f64>,
        goal: f64,
        limit: u64,
    ) -> Outcome {
        let n = all.len() / vector::COUNT;
        // Large problems get many short blocks, so that other solves and hand-offs get their turns.
        let blocks = n.div_ceil(LANES).min(flow.workers().max(n.div_ceil(16 * LANES)));
        let mut iterations = 0;
        let mut alpha = 0.0;
        let mut beta = 0.0;
        loop {
            let child = Self::child().iterate(starts, columns, values, all, [alpha, beta, (iterations % 2) as f64]);
            let [squared_residual, rz, curvature, wq] = flow.run(child.blocks(blocks)).await;
            if !(squared_residual > goal && curvature > 0.0 && iterations < limit) {
                return Outcome { iterations, squared_residual, curvature };
            }
            let inverse = 1.0 / curvature;
            alpha = rz * inverse;
            iterations += 1;
            beta = alpha * wq * inverse - 1.0;
        }
    }
}
