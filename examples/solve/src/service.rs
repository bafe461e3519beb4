//! The service. An iteration is two children, each ending in a sum that the flow needs for the next.

use core::array::from_fn;

use bytemuck::{Pod, Zeroable};
use dwell_gpu::{Block, Cells, Flow, Parent, Part, Slice, State};

const LANES: usize = 512;
/// Entries of a row whose loads are in flight together.
const DEPTH: usize = 6;

/// The vectors, which lie one after another in one buffer.
pub mod vector {
    pub const X: usize = 0;
    pub const R: usize = 1;
    /// The preconditioned residual.
    pub const Z: usize = 2;
    /// The matrix times the direction.
    pub const Q: usize = 3;
    pub const INVERSE_DIAGONAL: usize = 4;
    /// The direction has two places, used in turn: this and the next.
    pub const P: usize = 5;
    pub const COUNT: usize = 7;
}
use vector::{INVERSE_DIAGONAL, P, Q, R, X, Z};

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

fn add(a: [f64; 2], b: [f64; 2]) -> [f64; 2] {
    [a[0] + b[0], a[1] + b[1]]
}

#[dwell_gpu::service(lanes = 512, workers = all, flows = 8)]
impl Solver {
    fn init(_: &mut Block) -> Self {
        Self
    }

    /// Sets `p = z + beta p` and `q = Ap`, and returns `p·q`. Other rows' new `p` is worked out afresh
    /// from the old, which saves a child.
    #[child(sum)]
    fn multiply(
        block: &mut Block,
        part: Part,
        starts: Slice<u32>,
        columns: Slice<u32>,
        values: Slice<f64>,
        all: Cells<f64>,
        step: [f64; 2],
    ) -> f64 {
        let (n, [beta, turn]) = (starts.len() - 1, step);
        let (old, new) = if turn == 0.0 { (P, P + 1) } else { (P + 1, P) };
        let (rows, parts) = (part.of(n), |row: usize| [all.get(Z * n + row), all.get(old * n + row)]);
        block.sum(rows.len(), |i| {
            let row = rows.start + i;
            let ([z, p], mut first, end, mut q) = (parts(row), starts.get(row), starts.get(row + 1), 0.0);
            while first < end {
                let at: [usize; DEPTH] = from_fn(|k| (first + k as u32).min(end - 1) as usize);
                let (columns, values) = (at.map(|at| columns.get(at)), at.map(|at| values.get(at)));
                for (k, [z, p]) in from_fn::<_, DEPTH, _>(|k| parts(columns[k] as usize)).iter().enumerate() {
                    q += if first + (k as u32) < end { values[k] * (z + beta * p) } else { 0.0 };
                }
                first += DEPTH as u32;
            }
            all.set(new * n + row, z + beta * p);
            all.set(Q * n + row, q);
            (z + beta * p) * q
        })
    }

    /// Moves `x` and `r` by `alpha` along direction `p`, sets `z`, and returns `r·z` and `r·r`.
    #[child(reduce = add)]
    fn advance(block: &mut Block, part: Part, all: Cells<f64>, p: u64, alpha: f64) -> [f64; 2] {
        let n = all.len() / vector::COUNT;
        let rows = part.of(n);
        let step = |i| {
            let at = |vector| vector * n + rows.start + i;
            let [x, r, p, q, inverse] = [X, R, p as usize, Q, INVERSE_DIAGONAL].map(|vector| all.get(at(vector)));
            let r = r - alpha * q;
            all.set(at(X), x + alpha * p);
            all.set(at(R), r);
            all.set(at(Z), r * inverse);
            [r * r * inverse, r * r]
        };
        block.reduce(rows.len(), [0.0; 2], step, add)
    }

    /// Iterates until the squared residual is at most `goal`, the curvature is not positive, or `limit`
    /// is reached. The matrix is in compressed rows. All vectors start as zeros, but `R` and the diagonal.
    pub async fn solve(
        flow: Flow<'_, Self>,
        starts: Slice<'_, u32>,
        columns: Slice<'_, u32>,
        values: Slice<'_, f64>,
        all: Cells<'_, f64>,
        goal: f64,
        limit: u64,
    ) -> Outcome {
        let n = starts.len() - 1;
        // Large problems get many short blocks, so that other solves and hand-offs get their turns.
        let blocks = n.div_ceil(LANES).min(flow.workers().max(n.div_ceil(16 * LANES)));
        let [mut rz, squared_residual] = flow.run(Self::child().advance(all, P as u64, 0.0).blocks(blocks)).await;
        let (mut outcome, mut beta) = (Outcome { iterations: 0, squared_residual, curvature: 1.0 }, 0.0);
        while outcome.squared_residual > goal && outcome.iterations < limit {
            let turn = outcome.iterations % 2;
            let multiply = Self::child().multiply(starts, columns, values, all, [beta, turn as f64]);
            outcome.curvature = flow.run(multiply.blocks(blocks)).await;
            if outcome.curvature <= 0.0 {
                break;
            }
            let advance = Self::child().advance(all, P as u64 + 1 - turn, rz / outcome.curvature);
            let [new_rz, squared_residual] = flow.run(advance.blocks(blocks)).await;
            (beta, rz, outcome.squared_residual) = (new_rz / rz, new_rz, squared_residual);
            outcome.iterations += 1;
        }
        outcome
    }
}
