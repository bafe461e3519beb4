//! A flow that increments floats with a child, then calls the host, round after round.
#![no_std]

use dwell_gpu::{Block, Callback, Cells, Flow, Parent, Part, State};

fn increment(block: &mut Block, part: Part, values: Cells<f32>) {
    let own = part.of(values.len());
    block.for_each(own.len(), (), |i, ()| values.set(own.start + i, values.get(own.start + i) + 1.0));
}

/// Plays with children on resident workers.
#[derive(State)]
pub struct Resident;

#[dwell_gpu::service(lanes = 256, workers = 3)]
impl Resident {
    fn init(_: &mut Block) -> Self {
        Self
    }

    #[child]
    fn step(block: &mut Block, part: Part, values: Cells<f32>) {
        increment(block, part, values);
    }

    /// Returns how many rounds the host accepted.
    pub async fn play(flow: Flow<'_, Self>, rounds: u32, values: Cells<'_, f32>, check: Callback<'_, u32, ()>) -> u32 {
        for round in 1..=rounds {
            flow.run(Self::child().step(values)).await;
            if check.call(round).await.is_err() {
                return round - 1;
            }
        }
        rounds
    }
}

/// Plays with children as grids. It is a service apart, since only this one needs the CUDA toolkit.
#[derive(State)]
pub struct Launching;

#[dwell_gpu::service(lanes = 64, grid_lanes = 256)]
impl Launching {
    fn init(_: &mut Block) -> Self {
        Self
    }

    #[child]
    fn step(block: &mut Block, part: Part, values: Cells<f32>) {
        increment(block, part, values);
    }

    /// Returns how many rounds the host accepted.
    pub async fn play(flow: Flow<'_, Self>, rounds: u32, values: Cells<'_, f32>, check: Callback<'_, u32, ()>) -> u32 {
        for round in 1..=rounds {
            flow.run(Self::child().step(values).blocks(values.len().div_ceil(256)).as_grid()).await;
            if check.call(round).await.is_err() {
                return round - 1;
            }
        }
        rounds
    }
}
