#![allow(unused)]
use dwell_gpu::{Block, Flow, OnChip, Parent, Portable, Sender, Slice, Stages, State, Team, service};

fn team_collective_in_a_lanes_closure(block: &mut Block, team: &mut Team) {
    block.for_each(64, (), |_, ()| team.sync(block));
}

fn stage_is_read_before_it_has_landed(block: &mut Block, stages: &mut Stages<f32, 8, 2>, values: Slice<f32>) {
    stages.stream(block, values.pieces(8), |_, pipeline| pipeline[0]);
}

fn stage_is_read_while_it_is_filled_again(block: &mut Block, stages: &mut Stages<f32, 8, 2>, values: Slice<f32>) {
    stages.stream(block, values.pieces(8), |block, pipeline| {
        let first = pipeline.next(block).unwrap();
        pipeline.next(block);
        first[0]
    });
}

fn stage_outlives_its_stream(block: &mut Block, stages: &mut Stages<f32, 8, 2>, values: Slice<f32>) {
    let piece = stages.stream(block, values.pieces(8), |block, pipeline| pipeline.next(block));
}

#[derive(Clone, Copy, Portable)]
struct OnChipReference<'a>(&'a [f32]);

#[derive(Clone, Copy, Portable)]
struct Weights<'a>(Slice<'a, f32>);

#[derive(State)]
struct Keeps;

#[service(workers = 2)]
impl Keeps {
    fn init(_: &mut Block) -> Self {
        Self
    }

    #[child(team)]
    fn keeps_a_buffer(_: &mut Block, _: &mut Team, _weights: Weights<'static>) {}
}

#[derive(State)]
struct NoWorkers;

#[service(grid_lanes = 32)]
impl NoWorkers {
    fn init(_: &mut Block) -> Self {
        Self
    }

    #[team]
    pub fn alone(&mut self, _: &mut Block, _: &mut Team) {}
}

#[derive(State)]
struct NoFlow;

#[service]
impl NoFlow {
    fn init(_: &mut Block) -> Self {
        Self
    }

    pub fn handler_sends(&mut self, _values: Sender<'_, u32>) {}
}

#[derive(State)]
struct Unmarked;

#[service(workers = 2)]
impl Unmarked {
    fn init(_: &mut Block) -> Self {
        Self
    }

    pub fn forgets_the_attribute(&mut self, _: &mut Block, _: &mut Team) {}
}

#[derive(State)]
struct Borrows;

#[service(workers = 2)]
impl Borrows {
    fn init(_: &mut Block) -> Self {
        Self
    }

    #[team]
    pub fn takes_a_struct_of_buffers(&mut self, _: &mut Block, _: &mut Team, _weights: Weights<'_>) {}
}

fn main() {}
