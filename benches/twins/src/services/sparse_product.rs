//! A sparse matrix times a vector, all in device memory.

use core::iter::zip;

use dwell_gpu::{Block, Slice, SliceMut, State};

/// A lane for each row of a matrix in compressed rows.
#[derive(State)]
pub struct SparseProduct;

#[dwell_gpu::service(lanes = 1024)]
impl SparseProduct {
    fn init(_: &mut Block) -> Self {
        Self
    }

    /// Sets `y` to the matrix times `x`, and gives the nanoseconds that took.
    pub fn run(
        &mut self,
        block: &mut Block,
        starts: Slice<u32>,
        columns: Slice<u32>,
        values: Slice<f32>,
        x: Slice<f32>,
        mut y: SliceMut<f32>,
    ) -> u64 {
        let start = block.now();
        block.update(&mut y, |row, _| {
            let entries = starts[row]..starts[row + 1];
            zip(&columns[entries.clone()], &values[entries]).map(|(&column, value)| value * x[column]).sum()
        });
        block.now() - start
    }
}
