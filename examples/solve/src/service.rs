//! The service. The whole loop is a team, and an iteration takes one reduction, which is also its barrier.
//!
//! The textbook form takes two and a barrier. Here the new `r·z` is foretold from the last iteration's sums (Meurant, 1987), and
//! the matrix times the direction follows a recurrence (Chronopoulos and Gear, 1989).

use bytemuck::{Pod, Zeroable};
use dwell_gpu::{Block, Cell, Cells, Flow, Parent, PerLane, Portable, Slice, State, Team, WARP, unrolled};

const LANES: usize = 512;
const WARPS: usize = LANES / WARP;
/// The entries of a row that a lane keeps in registers, and whose loads are in flight together.
pub const DEPTH: usize = 5;
/// A team asks whether it should yield after about this many strips for each lane.
const STRIPS_PER_QUESTION: usize = 64;

/// The vectors, which lie one after another in one buffer, two to each [`Pair`].
pub mod vector {
    /// The direction `p`, and the solution `x`.
    pub const P_X: usize = 0;
    /// The residual `z` and the matrix times the direction `w`, both over the diagonal. They have two places, used in turn.
    pub const Z_W: usize = 1;
    pub const COUNT: usize = 3;
}
use vector::{P_X, Z_W};

/// Two numbers that move in one instruction.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(16))]
pub struct Pair(pub f64, pub f64);

/// An entry of the matrix.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(16))]
pub struct Entry {
    /// Its value over its row's diagonal, which spares the device a division.
    pub value: f64,
    /// Its column.
    pub column: u64,
}

/// One lane's part of a row. A row has `width` neighbouring lanes, and all the rows of a warp have the same width.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(16))]
pub struct Strip {
    /// The values of its first entries. Where it has fewer, the rest are zeros.
    pub values: [f64; DEPTH],
    /// The row's entry on the diagonal in its first lane, and 0 in the others.
    pub diagonal: f64,
    /// The columns of those first entries.
    pub columns: [u32; DEPTH],
    /// The row.
    pub row: u32,
    /// The lanes that the row has, which is a power of two.
    pub width: u32,
    /// Its further entries in the matrix's compressed rows, which only a very long row has.
    pub rest: [u32; 2],
    /// Unused.
    pub _padding: [u32; 3],
}

/// How far a solve has come.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Progress {
    /// The iterations done.
    pub iterations: u32,
    /// 1 once the residual is small enough, and otherwise 0.
    pub has_converged: u32,
    /// The last `p·Ap`, which is positive for a positive definite matrix.
    pub curvature: f64,
    /// How far the next iteration moves along the direction.
    alpha: f64,
    /// How much of that direction it keeps.
    beta: f64,
}

#[derive(Clone, Copy, Portable)]
struct System<'a> {
    strips: Slice<'a, Strip>,
    entries: Slice<'a, Entry>,
    vectors: Cells<'a, Pair>,
    goal: f64,
    limit: u32,
}

impl System<'_> {
    fn is_over(self, progress: Progress) -> bool {
        !(progress.has_converged == 0 && progress.curvature > 0.0 && progress.iterations < self.limit)
    }

    /// A strip's part of the matrix times the new `z`, over the diagonal, which is worked out afresh from the old vectors.
    fn product(self, strip: &Strip, old: &[Cell<Pair>], alpha: f64) -> f64 {
        let term = |value: f64, Pair(z, w): Pair| value * (z - alpha * w);
        // With no check between them, the loads are in flight together.
        assert!(!old.is_empty());
        let last = old.len() - 1;
        let near: [Pair; DEPTH] = unrolled(|k| old[last.min(strip.columns[k] as usize)].get());
        let near: f64 = unrolled::<DEPTH, _>(|k| term(strip.values[k], near[k])).into_iter().sum();
        let rest = dwell_gpu::rolled(strip.rest[0]..strip.rest[1]);
        rest.map(|at| self.entries[at])
            .fold(near, |sum, entry| sum + term(entry.value, old[entry.column as usize].get()))
    }
}

/// It has no state: each solve brings its own buffers, so several take turns.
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

    /// Iterates until the solve is over, or the team should yield.
    #[child(team)]
    fn iterate(block: &mut Block, team: &mut Team, system: System<'_>, mut progress: Progress) -> Progress {
        let own = team.share(system.strips.len() / WARP);
        let strips = &system.strips[own.start * WARP..own.end * WARP];
        let mut held = block.each_lane((), |lane, ()| strips.get(lane.index()).copied().unwrap_or(Strip::zeroed()));
        let turns = (STRIPS_PER_QUESTION * LANES * team.size() / system.strips.len()) as u32;
        let between_questions = turns.next_power_of_two();
        loop {
            let sums = Self::step(block, system, strips, &mut held, progress);
            let [squared_residual, rz, curvature, wq] = team.reduce_lanes(block, &sums, [0.0; 4], add);
            let has_converged = u32::from(squared_residual <= system.goal);
            let inverse = 1.0 / curvature;
            let alpha = rz * inverse;
            let iterations = progress.iterations + 1 - has_converged;
            progress = Progress { iterations, has_converged, curvature, alpha, beta: alpha * wq * inverse - 1.0 };
            if system.is_over(progress) || iterations & (between_questions - 1) == 0 && team.should_yield(block) {
                return progress;
            }
        }
    }

    /// Moves `x` and `z` along the direction in these strips' rows, and turns that. Returns each lane's parts of `r·r`, `r·z`, `p·Ap`
    /// and `w·Ap`. Before and after, each lane has its first strip `held` in registers.
    fn step(
        block: &mut Block,
        system: System<'_>,
        strips: &[Strip],
        held: &mut PerLane<Strip>,
        progress: Progress,
    ) -> PerLane<[f64; 4]> {
        let Progress { alpha, beta, iterations, .. } = progress;
        let vectors = system.vectors.rows(system.vectors.len() / vector::COUNT);
        let turn = iterations as usize % 2;
        let (old, new, own) = (&vectors[Z_W + turn], &vectors[Z_W + 1 - turn], &vectors[P_X]);
        let mut sums = PerLane::splat([0.0; 4]);
        let groups = (strips.len() / WARP) as u32 as usize;
        block.warps((&mut sums, held), |warp| {
            for group in dwell_gpu::rolled(warp.stride(groups)) {
                let strip = warp.each_lane(|_, (_, held)| *held);
                let before = warp.each_lane(|lane, _| match strip.get(lane) {
                    Strip { row, diagonal, .. } if diagonal > 0.0 => {
                        [old, own].map(|vector| vector[row as usize].get())
                    }
                    _ => Zeroable::zeroed(),
                });
                let mut product = warp.each_lane(|lane, _| system.product(&strip.get(lane), old, alpha));
                let mut far = 1;
                while warp.any(|lane| far < strip.get(lane).width as usize) {
                    let other = warp.shuffle(&product, |lane| lane.in_warp() ^ far);
                    product = warp.each_lane(|lane, _| product.get(lane) + other.get(lane));
                    far *= 2;
                }
                warp.each_lane(|lane, (sums, held)| {
                    let Strip { row, diagonal, .. } = strip.get(lane);
                    if diagonal > 0.0 {
                        let [Pair(z, w), Pair(p, x)] = before.get(lane);
                        let (z, x) = (z - alpha * w, x + alpha * p);
                        let (p, w) = (z + beta * p, product.get(lane) + beta * w);
                        new[row as usize].set(Pair(z, w));
                        own[row as usize].set(Pair(p, x));
                        let (r, q) = (z * diagonal, w * diagonal);
                        *sums = add(*sums, [r * r, r * z, p * q, w * q]);
                    }
                    if groups > WARPS {
                        let next = if group + WARPS < groups { group + WARPS } else { group % WARPS };
                        *held = strips[next * WARP + lane.in_warp()];
                    }
                });
            }
        });
        sums
    }

    /// Iterates until the squared residual is at most `goal`, the curvature is not positive, or `limit` is reached. All vectors
    /// start as zeros, but the first `z`.
    pub async fn solve(
        flow: Flow<'_, Self>,
        strips: Slice<'_, Strip>,
        entries: Slice<'_, Entry>,
        vectors: Cells<'_, Pair>,
        goal: f64,
        limit: u32,
    ) -> Progress {
        let system = System { strips, entries, vectors, goal, limit };
        // A member with less than a strip for each lane would only make the reduction slower.
        let members = strips.len().div_ceil(LANES);
        let mut progress = Progress { curvature: 1.0, ..Progress::zeroed() };
        while !system.is_over(progress) {
            progress = flow.run(Self::child().iterate(system, progress).blocks(members)).await;
        }
        progress
    }
}
