//! Services for the cases with flows.

use dwell_gpu::{Block, Callback, Cells, Flow, OnChip, Parent, Part, Slice, State, Team};

/// What the baselines' children do: each lane adds one to a float in device memory.
fn bump(block: &mut Block, part: Part, values: Cells<f32>) {
    let first = part.index() * block.lanes();
    block.each_lane((), |lane, ()| values.set(first + lane.index(), values.get(first + lane.index()) + 1.0));
}

/// A worker on every multiprocessor that is free.
#[derive(State)]
pub struct Fleet {
    shard: OnChip<f32, 256>,
}

#[dwell_gpu::service(lanes = 256, workers = all)]
impl Fleet {
    fn init(block: &mut Block) -> Self {
        Self { shard: block.on_chip(|_| 0.0) }
    }

    #[child]
    fn step(block: &mut Block, part: Part, values: Cells<f32>) {
        bump(block, part, values);
    }

    #[child]
    fn step_shard(&mut self, block: &mut Block, _: Part) {
        block.update(&mut self.shard, |_, value| value + 1.0);
    }

    #[child]
    fn nothing(_: &mut Block, _: Part) {}

    #[child(sum)]
    fn sum_part(block: &mut Block, part: Part, pairs: Slice<dwell_gpu::U8x16>) -> u64 {
        let own = part.of(pairs.len());
        block.sum(own.len(), |i| pairs.get(own.start + i).dot([1; 16].into()).into())
    }

    /// One child on every worker, over floats in device memory, as in the baseline.
    pub async fn fork(flow: Flow<'_, Self>, values: Cells<'_, f32>) {
        flow.run(Self::child().step(values)).await;
    }

    /// One child on every worker, over its own on-chip floats.
    pub async fn fork_on_chip(flow: Flow<'_, Self>) {
        flow.run(Self::child().step_shard()).await;
    }

    /// Runs a child on every worker until the first value reaches `goal`.
    pub async fn raise(flow: Flow<'_, Self>, values: Cells<'_, f32>, goal: f32) {
        loop {
            flow.run(Self::child().step(values)).await;
            if values.get(0) >= goal {
                break;
            }
        }
    }

    /// Queues empty children on every worker, each after the one before, and awaits the last.
    pub async fn chain(flow: Flow<'_, Self>, steps: u32) {
        let mut last = flow.spawn(Self::child().nothing()).await;
        for _ in 1..steps {
            last = flow.spawn(Self::child().nothing().after(&last)).await;
        }
        last.await;
    }

    /// Sums a buffer's bytes, 64 KiB to a logical block.
    pub async fn sum(flow: Flow<'_, Self>, chunks: Slice<'_, dwell_gpu::U8x16>) -> u64 {
        flow.run(Self::child().sum_part(chunks).blocks(chunks.len().div_ceil(4096))).await
    }

    /// Calls the host `rounds` times, passing each answer back.
    pub async fn ask(_flow: Flow<'_, Self>, rounds: u32, host: Callback<'_, [u32; 8], [u32; 8]>) -> [u32; 8] {
        let mut words = [0; 8];
        for _ in 0..rounds {
            let Ok(answer) = host.call(words).await else { break };
            words = answer;
        }
        words
    }
}

/// Launches its children as grids.
#[derive(State)]
pub struct Launcher;

#[dwell_gpu::service(lanes = 64, grid_lanes = 256)]
impl Launcher {
    fn init(_: &mut Block) -> Self {
        Self
    }

    #[child]
    fn step(block: &mut Block, part: Part, values: Cells<f32>) {
        bump(block, part, values);
    }

    /// One grid, with a lane for each value.
    pub async fn launch(flow: Flow<'_, Self>, values: Cells<'_, f32>) {
        flow.run(Self::child().step(values).blocks(values.len() / 256).as_grid()).await;
    }
}

/// The floats that a team gathers.
pub const GATHERED: usize = 768;

/// A team on every multiprocessor that is free.
#[derive(State)]
pub struct Squad {
    values: OnChip<f32, GATHERED>,
}

#[dwell_gpu::service(lanes = 256, workers = all)]
impl Squad {
    fn init(block: &mut Block) -> Self {
        Self { values: block.on_chip(|_| 0.0) }
    }

    /// Passes so many barriers.
    #[team]
    pub fn syncs(&mut self, block: &mut Block, team: &mut Team, steps: u32) -> u32 {
        (0..steps).for_each(|_| team.sync(block));
        steps
    }

    /// Takes so many sums, each of the one before, and returns how many were right.
    #[team]
    pub fn sums(&mut self, block: &mut Block, team: &mut Team, steps: u32) -> u32 {
        let size = team.size() as f32;
        (0..steps).fold(0, |right, _| right + u32::from(team.sum(block, right as f32) == size * right as f32))
    }

    /// Gathers the floats so many times, each from one of the step before, and returns by how much the last has grown.
    #[team]
    pub fn gathers(&mut self, block: &mut Block, team: &mut Team, steps: u32) -> u32 {
        block.update(&mut self.values, |_, _| 0.0);
        (0..steps).for_each(|_| team.all_gather(block, &mut self.values, |i, old| old[GATHERED - 1 - i] + 1.0));
        self.values[GATHERED - 1] as u32
    }

    /// Every member learns the sum of a value from each.
    #[team]
    pub fn total(&mut self, block: &mut Block, team: &mut Team, value: u32) -> u32 {
        team.sum(block, value)
    }

    /// Only the caller learns it.
    #[team(sum)]
    pub fn total_for_caller(&mut self, _: &mut Block, _: &mut Team, value: u32) -> u32 {
        value
    }
}
