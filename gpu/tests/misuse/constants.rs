#![allow(unused)]
use dwell_gpu::{Block, Flow, State, service};

const LANES: usize = 100;

#[derive(State)]
struct Plain;

#[service(lanes = LANES)]
impl Plain {
    fn init(_: &mut Block) -> Self {
        Self
    }
}

#[derive(State)]
struct Team<const N: usize>;

#[service(
    lanes = 32 * N,
    workers = N - 1,
    flows = N,
    grid_lanes = 32 * N,
    instances(Tiny = Team<1>, Fits = Team<2>, Huge = Team<33>)
)]
impl<const N: usize> Team<N> {
    fn init(_: &mut Block) -> Self {
        Self
    }

    pub async fn flow(_: Flow<'_, Self>) {}

    pub fn load(&mut self, _rows: &[[u32; 16]; N]) {}
}

fn main() {}
