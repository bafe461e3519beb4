//! The service. An iteration is one child, which ends in the sums that the flow needs for the next.
//!
//! The textbook form takes two, since the new direction needs the new `r·z`. This is Meurant's form (1987):
//! that product is foretold from the last iteration's sums, and then computed afresh for all other uses.

use core::array::from_fn;

use bytemuck::{Pod, Zeroable};
use dwell_gpu::{Block, Cells, Flow, Parent, Part, Slice, State};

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
    [a[0] + b[0], a[1] + b[1], a[2] + b[2], a[3] + b[3]]
}

#[dwell_gpu::service(lanes = 512, workers = all, flows = 8)]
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
        let n = starts.len() - 1;
        let [alpha, beta, turn] = step;
        let rows = part.of(n);
        let [old, new] = if turn == 0.0 { [0, n] } else { [n, 0] };
        let load = |row: usize| [Z, P, W].map(|vector| all.get(vector * n + old + row));
        let moved = |[z, p, w]: [f64; 3]| [z - alpha * w, z - alpha * w + beta * p];
        let each = |i| {
            let row = rows.start + i;
            let own = load(row);
            let x = all.get(X * n + row);
            let diagonal = all.get(DIAGONAL * n + row);
            let mut first = starts.get(row);
            let end = starts.get(row + 1);
            let mut q = 0.0;
            while first < end {
                let at: [usize; DEPTH] = from_fn(|k| (first + k as u32).min(end - 1) as usize);
                let columns = at.map(|at| columns.get(at));
                let values = at.map(|at| values.get(at));
                // One check of them all keeps the compiler from loading each only when it is needed.
                assert!((columns.into_iter().fold(0, u32::max) as usize) < n, "a column is outside the matrix");
                for (k, &other) in from_fn::<_, DEPTH, _>(|k| load(columns[k] as usize)).iter().enumerate() {
                    q += if first + (k as u32) < end { values[k] * moved(other)[1] } else { 0.0 };
                }
                first += DEPTH as u32;
            }
            let [z, p] = moved(own);
            let w = q / diagonal;
            all.set(X * n + row, x + alpha * own[1]);
            all.set(Z * n + new + row, z);
            all.set(P * n + new + row, p);
            all.set(W * n + new + row, w);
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
