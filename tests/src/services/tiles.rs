//! Matrix products on the tensor cores.

use dwell_gpu::{Accumulator, Bf16x8, Block, F16x8, F32x4, HalfChunk, Slice, SliceMut, State};

#[derive(State)]
pub struct Tiles;

/// Sets `c` to `a` times the transpose of `b`, whose rows have `chunks` chunks. The lane `failing` panics first.
fn product<C: HalfChunk>(block: &mut Block, [a, b]: [&[C]; 2], c: &mut SliceMut<F32x4>, chunks: usize, failing: usize) {
    let [a, b] = [a, b].map(|matrix| dwell_gpu::Rows::new(matrix, chunks));
    let across = b.len().div_ceil(16);
    block.warps(c, |warp| {
        for tile in warp.stride(a.len().div_ceil(16) * across) {
            let (top, left) = (tile / across * 16, tile % across * 16);
            let mut sums = Accumulator::default();
            for chunk in (0..chunks).step_by(4) {
                warp.each_lane(|lane, _| assert!(lane.index() != failing, "this lane was told to fail"));
                warp.multiply(&warp.load_tile(a, top, chunk), &warp.load_tile(b, left, chunk), &mut sums);
            }
            warp.store_tile(&sums, |row, chunk, four, c| c.rows(4 * across)[top + row][left / 4 + chunk].set(four));
        }
    });
}

#[dwell_gpu::service(lanes = 96)]
impl Tiles {
    fn init(_: &mut Block) -> Self {
        Self
    }

    /// With both operands in buffers.
    pub fn halves(
        &mut self,
        block: &mut Block,
        a: Slice<F16x8>,
        b: Slice<F16x8>,
        mut c: SliceMut<F32x4>,
        chunks: u32,
        failing: u32,
    ) {
        product(block, [&a, &b], &mut c, chunks as usize, failing as usize);
    }

    /// With the first on chip.
    pub fn bfloats(
        &mut self,
        block: &mut Block,
        a: Slice<Bf16x8>,
        b: Slice<Bf16x8>,
        mut c: SliceMut<F32x4>,
        chunks: u32,
    ) {
        let mut own = block.alloc(a.len(), |i| a[i]);
        product(block, [&own, &b], &mut c, chunks as usize, usize::MAX);
        block.free(&mut own);
    }
}
