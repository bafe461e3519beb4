#![allow(unused)]
use dwell_gpu::raw::{Flag, Lease};
use dwell_gpu::{Block, Cells, Flow, Parent, Part, Slice, State, service};

#[derive(State)]
struct Keeps;

#[service(workers = 1)]
impl Keeps {
    fn init(_: &mut Block) -> Self {
        Self
    }

    #[child]
    fn keeps_a_buffer(_: &mut Block, _: Part, buffer: Slice<'static, u32>) {}
}

type Forever = Cells<'static, u32>;

#[derive(State)]
struct KeepsByAlias;

#[service(workers = 1)]
impl KeepsByAlias {
    fn init(_: &mut Block) -> Self {
        Self
    }

    #[child]
    fn keeps_cells(_: &mut Block, _: Part, cells: Forever) {}

    pub async fn lends(flow: Flow<'_, Self>, cells: Cells<'_, u32>) {
        flow.run(Self::child().keeps_cells(cells)).await;
    }
}

#[derive(State)]
struct KeepsElsewhere;

#[service]
impl KeepsElsewhere {
    fn init(_: &mut Block) -> Self {
        Self
    }

    pub fn in_handler(&mut self, buffer: Slice<'static, u32>) {}

    pub async fn in_flow(_: Flow<'_, Self>, cells: Cells<'static, u32>) {}
}

#[derive(State)]
struct KeepsOnWorker;

#[service(workers = 1)]
impl KeepsOnWorker {
    fn init(_: &mut Block) -> Self {
        Self
    }

    #[keyed]
    pub fn keyed(&mut self, key: u64, buffer: Slice<'static, u32>) {}
}

#[derive(State)]
struct Reduces;

#[service(workers = 1)]
impl Reduces {
    fn init(_: &mut Block) -> Self {
        Self
    }

    #[child(reduce = |a: u64, b: u64| *(a as *const u64) + b)]
    fn reads_an_address(_: &mut Block, _: Part) -> u64 {
        0
    }
}

struct S;

#[service(workers = 1)]
impl S {
    #[child]
    unsafe fn unsafe_child(_: &mut Block, _: Part) {}
}

#[service(raw = Flag)]
impl S {
    unsafe fn run(&mut self, _: &mut Block, _: &Flag, _: &Lease) {}
}

fn main() {}
