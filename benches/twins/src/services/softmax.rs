//! The softmax of each row of a matrix in device memory.

use dwell_gpu::{Block, Slice, SliceMut, State, math};

/// A warp for each row.
#[derive(State)]
pub struct Softmax;

#[dwell_gpu::service(lanes = 1024)]
impl Softmax {
    fn init(_: &mut Block) -> Self {
        Self
    }

    /// Writes each row's probabilities, and gives the nanoseconds that took.
    pub fn run(&mut self, block: &mut Block, scores: Slice<f32>, mut result: SliceMut<f32>, width: u32) -> u64 {
        let scores = scores.rows(width);
        let height = scores.len();
        let start = block.now();
        block.warps(&mut result, |warp| {
            for r in warp.stride(height) {
                let row = &scores[r];
                let highs = warp.each_lane(|lane, _| lane.stride(row.len()).map(|c| row[c]).fold(f32::MIN, f32::max));
                let high = warp.max(&highs);
                let sums = warp.each_lane(|lane, _| lane.stride(row.len()).map(|c| math::exp(row[c] - high)).sum());
                let scale = 1.0 / warp.sum::<f32>(&sums);
                warp.for_each(row.len(), |c, result| result.rows(width)[r][c].set(math::exp(row[c] - high) * scale));
            }
        });
        block.now() - start
    }
}
