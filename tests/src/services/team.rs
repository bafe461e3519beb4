//! Flows, children, keyed methods and callbacks.

use dwell_gpu::{Block, Callback, CallbackError, Cells, Flow, Inline, OnChip, Parent, Part, Slice, State};

/// The level of a node that a search has not reached.
pub const UNSEEN: u32 = u32::MAX;

/// Sets this part's cells to `value`, after a delay that differs among parts.
fn fill(block: &mut Block, part: Part, cells: Cells<u32>, value: u32, nanoseconds: u32) {
    let own = part.of(cells.len());
    let start = block.now();
    while block.now() - start < u64::from(nanoseconds) * (part.index() as u64 % 3) {}
    block.for_each(own.len(), (), |i, ()| cells.set(own.start + i, value));
}

#[derive(State)]
pub struct Team {
    /// Each worker's shard: a history for each of its keys.
    histories: OnChip<u64, 64>,
    mood: u32,
}

#[dwell_gpu::service(lanes = 64, workers = all, flows = 12)]
impl Team {
    fn init(block: &mut Block) -> Self {
        Self { histories: block.on_chip(|_| 0), mood: 0 }
    }

    pub fn set_mood(&mut self, mood: u32) -> u32 {
        core::mem::replace(&mut self.mood, mood)
    }

    #[child]
    fn write(block: &mut Block, part: Part, cells: Cells<u32>, value: u32, nanoseconds: u32) {
        fill(block, part, cells, value, nanoseconds);
    }

    /// Counts the cells that are not `value`.
    #[child(sum)]
    fn count_others(block: &mut Block, part: Part, cells: Cells<u32>, value: u32) -> u32 {
        let own = part.of(cells.len());
        block.sum(own.len(), |i| u32::from(cells.get(own.start + i) != value))
    }

    #[child(sum)]
    fn harmonic(_: &mut Block, part: Part) -> f32 {
        1.0 / (1 + part.index()) as f32
    }

    #[child(min)]
    fn least(_: &mut Block, part: Part, values: Slice<i64>) -> i64 {
        values.get(part.index())
    }

    #[child(reduce = |a: [u64; 2], b: [u64; 2]| [a[0] + b[0], a[1].max(b[1])])]
    fn census(&mut self, block: &mut Block, part: Part) -> [u64; 2] {
        [part.index() as u64, block.worker().map_or(0, |worker| 1 + worker as u64)]
    }

    /// Three children side by side: the sum of indices, the workers used, the minimum, and a float's bits.
    pub async fn reductions(flow: Flow<'_, Self>, values: Slice<'_, i64>, blocks: u32) -> [u64; 4] {
        let census = flow.spawn(Self::child().census().blocks(blocks as usize)).await;
        let least = flow.spawn(Self::child().least(values).blocks(blocks as usize)).await;
        let harmonic = flow.run(Self::child().harmonic().blocks(blocks as usize)).await;
        let least = least.await;
        let [indices, workers] = census.await;
        [indices, workers, least as u64, harmonic.to_bits().into()]
    }

    /// `floor`, or the least of the values if that is greater.
    pub async fn least_inline(flow: Flow<'_, Self>, floor: i8, values: Inline<'_, i64>) -> i64 {
        if values.is_empty() {
            return floor.into();
        }
        flow.run(Self::child().least(values).blocks(values.len())).await.max(floor.into())
    }

    /// Counts the stale cells that the second child of each pair sees.
    pub async fn pairs(flow: Flow<'_, Self>, cells: Cells<'_, u32>, count: u32, mut seed: u32) -> u32 {
        let mut stale = 0;
        for value in 1..=count {
            seed = seed.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
            let blocks = |shift: u32| 1 + (seed >> shift) as usize % (2 * flow.workers());
            let first = flow.spawn(Self::child().write(cells, value, seed >> 23).blocks(blocks(8))).await;
            stale += flow.run(Self::child().count_others(cells, value).blocks(blocks(16)).after(&first)).await;
        }
        stale
    }

    /// Writes 1 to `steps` in a chain, and returns without awaiting any of it.
    pub async fn chain(flow: Flow<'_, Self>, cells: Cells<'_, u32>, steps: u32) {
        let mut last = flow.spawn(Self::child().write(cells, 1, 200_000)).await;
        for value in 2..=steps {
            last = flow.spawn(Self::child().write(cells, value, 20_000 * (value % 2)).after(&last)).await;
        }
    }

    /// Reads the mood until it is not 0, beside a child of this many slow logical blocks if any, and writes it to `seen`.
    pub async fn await_mood(flow: Flow<'_, Self>, cells: Cells<'_, u32>, blocks: u32, seen: Cells<'_, u32>) {
        if blocks > 0 {
            flow.spawn(Self::child().write(cells, 1, 100_000).blocks(blocks as usize)).await;
        }
        while flow.with(|state| state.mood).await == 0 {}
        seen.set(0, flow.with(|state| state.mood).await);
    }

    /// Runs children of `blocks` slow logical blocks until the mood is not 0, or `most` of them.
    pub async fn toil(flow: Flow<'_, Self>, cells: Cells<'_, u32>, blocks: u32, most: u32) -> u32 {
        for done in 0..most {
            if flow.with(|state| state.mood).await != 0 {
                return done;
            }
            flow.run(Self::child().write(cells, done + 1, 100_000).blocks(blocks as usize)).await;
        }
        most
    }

    #[child]
    fn count_slowly(block: &mut Block, _: Part, counts: Cells<u32>) {
        let start = block.now();
        while block.now() - start < 20_000 {}
        block.once((), |()| counts.fetch_add(0, 1));
    }

    /// Keeps all its cells busy with `children`, each of which counts four times.
    pub async fn crowd(flow: Flow<'_, Self>, counts: Cells<'_, u32>, children: u32) {
        for _ in 0..children {
            drop(flow.spawn(Self::child().count_slowly(counts).blocks(4)).await);
        }
    }

    pub async fn hoard(flow: Flow<'_, Self>) {
        for _ in 0..9 {
            core::mem::forget(flow.spawn(Self::child().harmonic()).await);
        }
    }

    /// Calls the host `rounds` times, passing each answer on. Returns the last, or a code for the error.
    pub async fn relay(_flow: Flow<'_, Self>, rounds: u32, host: Callback<'_, [u32; 9], [u32; 9]>) -> [u32; 9] {
        let mut value = [0; 9];
        for _ in 0..rounds {
            value = match host.call(value).await {
                Ok(value) => value,
                Err(CallbackError::Failed(code)) => return [code; 9],
                Err(CallbackError::Panicked) => return [u32::MAX; 9],
                Err(_) => break,
            };
        }
        value
    }

    /// Folds `value` into the key's history, which depends on the order. Returns that, and the worker.
    #[keyed]
    pub fn note(&mut self, block: &mut Block, key: u64, value: u64) -> [u64; 2] {
        let slot = key as usize / block.workers();
        let history = self.histories.get(slot).wrapping_mul(31).wrapping_add(value);
        block.once(&mut self.histories, |histories| histories.set(slot, history));
        [history, block.worker().unwrap_or(usize::MAX) as u64]
    }

    /// Gives the unseen neighbours of this level's nodes the next level, and counts them.
    #[child(sum)]
    fn expand(block: &mut Block, part: Part, edges: Slice<[u32; 2]>, levels: Cells<u32>, level: u32) -> u32 {
        let own = part.of(edges.len());
        block.sum(own.len(), |i| {
            let [from, to] = edges.get(own.start + i).map(|node| node as usize);
            u32::from(levels.get(from) == level && levels.compare_exchange(to, UNSEEN, level + 1).is_ok())
        })
    }

    /// Breadth-first search from node 0. Returns how many nodes it reached.
    pub async fn search(flow: Flow<'_, Self>, edges: Slice<'_, [u32; 2]>, levels: Cells<'_, u32>) -> u32 {
        flow.run(Self::child().write(levels, UNSEEN, 0)).await;
        levels.set(0, 0);
        let mut level = 0;
        let mut reached = 1;
        while let found @ 1.. = flow.run(Self::child().expand(edges, levels, level)).await {
            level += 1;
            reached += found;
        }
        reached
    }
}

#[derive(State)]
pub struct Grids;

#[dwell_gpu::service(lanes = 64, workers = 2, grid_lanes = 96)]
impl Grids {
    fn init(_: &mut Block) -> Self {
        Self
    }

    #[child(sum)]
    fn bump(block: &mut Block, part: Part, cells: Cells<u32>) -> u64 {
        block.once((), |()| cells.fetch_add(part.index(), 1));
        block.sum(block.lanes(), |_| 1)
    }

    /// Launches `count` grids as fast as it can. Then a worker's child follows a last grid, and it
    /// returns the lanes that each of those two had.
    pub async fn burst(flow: Flow<'_, Self>, cells: Cells<'_, u32>, count: u32, blocks: u32) -> [u64; 2] {
        for _ in 0..count {
            drop(flow.spawn(Self::child().bump(cells).blocks(1).as_grid()).await);
        }
        let grid = flow.spawn(Self::child().bump(cells).blocks(blocks as usize).as_grid()).await;
        let resident = flow.run(Self::child().bump(cells).blocks(blocks as usize).after(&grid)).await;
        [grid.await, resident]
    }
}
