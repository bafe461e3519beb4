//! Services whose work lasts until the host opens a gate, so that a test of a stall needs no clock.
//!
//! A gate is two mapped cells. The device sets the first when it has arrived, and the host sets the second.

use dwell_gpu::{Block, Cells, Flow, Parent, Part, State};

pub const ARRIVED: usize = 0;
pub const OPEN: usize = 1;

fn wait_at(block: &mut Block, gate: Cells<u32>) {
    block.once((), |()| {
        gate.set(ARRIVED, 1);
        while gate.get(OPEN) == 0 {}
    });
}

#[derive(State)]
pub struct Gated;

#[dwell_gpu::service(lanes = 32)]
impl Gated {
    fn init(_: &mut Block) -> Self {
        Self
    }

    pub fn wait(&mut self, block: &mut Block, gate: Cells<u32>) {
        wait_at(block, gate);
    }
}

#[derive(State)]
pub struct GatedTeam;

#[dwell_gpu::service(lanes = 64, workers = 2)]
impl GatedTeam {
    fn init(_: &mut Block) -> Self {
        Self
    }

    pub fn double(&mut self, x: u64) -> u64 {
        2 * x
    }

    #[keyed]
    pub fn double_on_worker(&mut self, _key: u64, x: u64) -> u64 {
        2 * x
    }

    #[keyed]
    pub fn wait_on_worker(&mut self, block: &mut Block, _key: u64, gate: Cells<'_, u32>) {
        wait_at(block, gate);
    }

    /// Each of two logical blocks sets its own cell, and spins until the other has.
    #[child]
    fn meet(block: &mut Block, part: Part, cells: Cells<u32>) {
        block.once((), |()| {
            cells.fetch_add(part.index(), 1);
            while cells.get(1 - part.index()) == 0 {}
        });
    }

    pub async fn rendezvous(flow: Flow<'_, Self>, cells: Cells<'_, u32>) {
        flow.run(Self::child().meet(cells).blocks(2)).await;
    }
}

/// Two builds of one service, whose futures hold different things.
macro_rules! lingerer {
    ($name:ident, carries = $count:literal) => {
        #[derive(State)]
        pub struct $name;

        #[dwell_gpu::service(lanes = 64, workers = 1)]
        impl $name {
            fn init(_: &mut Block) -> Self {
                Self
            }

            #[child]
            fn rest(_: &mut Block, _: Part) {}

            /// Runs children until the gate opens. Gives the sum of the copies of `value` that it carried meanwhile.
            pub async fn linger(flow: Flow<'_, Self>, gate: Cells<'_, u32>, value: u64) -> u64 {
                let carried = core::hint::black_box([value; $count]);
                gate.set(ARRIVED, 1);
                while gate.get(OPEN) == 0 {
                    flow.run(Self::child().rest()).await;
                }
                carried.iter().sum()
            }
        }
    };
}

lingerer!(Lingerer, carries = 2);
lingerer!(NextLingerer, carries = 30);
