//! Heat that spreads over a plate, which stays on chip.

use dwell_gpu::{Block, OnChip, SliceMut, State};

/// A five-point stencil.
#[derive(State)]
pub struct Stencil;

/// Sets each inner point of `to` to the mean of its four neighbours in `from`.
fn sweep(block: &mut Block, from: &OnChip<f32>, to: &mut OnChip<f32>, width: usize) {
    let from = from.rows(width);
    let height = from.len();
    block.warps(to, |warp| {
        for y in warp.stride(height - 2) {
            let (above, row, below) = (&from[y], &from[y + 1], &from[y + 2]);
            warp.for_each(width - 2, |x, to| {
                to.rows(width)[y + 1][x + 1].set(0.25 * (above[x + 1] + below[x + 1] + row[x] + row[x + 2]));
            });
        }
    });
}

#[dwell_gpu::service(lanes = 1024)]
impl Stencil {
    fn init(_: &mut Block) -> Self {
        Self
    }

    /// Sweeps the plate twice for each round, and gives the nanoseconds that took.
    pub fn run(&mut self, block: &mut Block, mut plate: SliceMut<f32>, width: u32, rounds: u32) -> u64 {
        let mut even = block.alloc(plate.len(), |i| plate[i]);
        let mut odd = block.alloc(plate.len(), |i| plate[i]);
        let start = block.now();
        for _ in 0..rounds {
            sweep(block, &even, &mut odd, width as usize);
            sweep(block, &odd, &mut even, width as usize);
        }
        let took = block.now() - start;
        block.update(&mut plate, |i, _| even[i]);
        block.free(&mut even);
        block.free(&mut odd);
        took
    }
}
