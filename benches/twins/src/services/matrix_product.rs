//! A product of half-precision matrices on chip, on the tensor cores.

use dwell_gpu::{Accumulator, Block, F16x8, F32x4, OnChip, Slice, SliceMut, State, unrolled};

/// The rows and columns of each matrix.
pub const SIZE: usize = 128;
/// The chunks in a row of an operand and of the result, and the same with the padding that keeps two rows in different banks.
const CHUNKS: [usize; 2] = [SIZE / 8, SIZE / 4];
const PADDED: [usize; 2] = [CHUNKS[0] + 4, CHUNKS[1] + 4];
/// The tiles in a row of an operand.
const STEPS: usize = CHUNKS[0] / 4;

/// Each of eight warps has 32 × 64 of the sums.
#[derive(State)]
pub struct MatrixProduct {
    a: OnChip<F16x8, { SIZE * PADDED[0] }>,
    b: OnChip<F16x8, { SIZE * PADDED[0] }>,
    c: OnChip<F32x4, { SIZE * PADDED[1] }>,
}

#[dwell_gpu::service(lanes = 256)]
impl MatrixProduct {
    fn init(block: &mut Block) -> Self {
        Self {
            a: block.on_chip(|_| F16x8::default()),
            b: block.on_chip(|_| F16x8::default()),
            c: block.on_chip(|_| F32x4::default()),
        }
    }

    fn multiply(&mut self, block: &mut Block) {
        let (a, b) = (self.a.rows(PADDED[0]), self.b.rows(PADDED[0]));
        block.warps(&mut self.c, |warp| {
            let (top, left) = (warp.index() % 4 * 32, warp.index() / 4 % 2 * 64);
            let mut sums = [[Accumulator::default(); 4]; 2];
            unrolled::<STEPS, _>(|k| {
                let a: [_; 2] = unrolled(|i| warp.load_tile(a, top + 16 * i, 4 * k));
                let b: [_; 4] = unrolled(|j| warp.load_tile(b, left + 16 * j, 4 * k));
                unrolled::<8, _>(|n| {
                    let (i, j) = (n / 4, n % 4);
                    warp.multiply(&a[i], &b[j], &mut sums[i][j]);
                    // A tile that is stored at once overlaps with the products of the others.
                    if k == STEPS - 1 {
                        warp.store_tile(&sums[i][j], |row, chunk, four, c| {
                            c.rows(PADDED[1])[top + 16 * i + row][left / 4 + 4 * j + chunk].set(four);
                        });
                    }
                });
            });
        });
    }

    /// Sets `c` to `a` times the transpose of `b`, once for each round, and gives the nanoseconds that the rounds took.
    pub fn run(
        &mut self,
        block: &mut Block,
        a: Slice<F16x8>,
        b: Slice<F16x8>,
        mut c: SliceMut<F32x4>,
        rounds: u32,
    ) -> u64 {
        block.for_each(a.len(), (&mut self.a, &mut self.b), |i, (own_a, own_b)| {
            let place = i / CHUNKS[0] * PADDED[0] + i % CHUNKS[0];
            own_a[place].set(a[i]);
            own_b[place].set(b[i]);
        });
        let start = block.now();
        for _ in 0..rounds {
            self.multiply(block);
        }
        let took = block.now() - start;
        block.update(&mut c, |i, _| self.c.rows(PADDED[1])[i / CHUNKS[1]][i % CHUNKS[1]]);
        took
    }
}
