#![allow(unused)]
use dwell_gpu::{Block, Cells, Flow, OnChip, Parent, Part, Running, State, service};

#[derive(State)]
struct S {
    table: OnChip<u32, 4>,
}

#[service(workers = 1, grid_lanes = 32)]
impl S {
    fn init(block: &mut Block) -> Self {
        Self { table: block.on_chip(|_| 0) }
    }

    #[child]
    fn stateful(&mut self, _: &mut Block, _: Part) {}
}

async fn state_is_lent_across_an_await(flow: Flow<'_, S>) {
    flow.with(|state| &state.table).await;
}

async fn a_flow_writes_the_state(flow: Flow<'_, S>, other: OnChip<u32, 4>) {
    flow.with(|state| core::mem::swap(&mut state.table, &mut state.table)).await;
}

async fn a_grid_uses_a_workers_state(flow: Flow<'_, S>) {
    flow.run(S::child().stateful().as_grid()).await;
}

fn a_lanes_closure_launches(block: &mut Block, flow: Flow<'_, S>) {
    block.once((), |()| flow.workers());
}

fn main() {}
