//! Sorting keys on chip.

use dwell_gpu::{Block, Slice, SliceMut, State};

/// A bitonic sorting network.
#[derive(State)]
pub struct Sort;

#[dwell_gpu::service(lanes = 1024)]
impl Sort {
    fn init(_: &mut Block) -> Self {
        Self
    }

    /// Sorts keys whose number is a power of two, and gives the nanoseconds that took.
    pub fn run(&mut self, block: &mut Block, unsorted: Slice<u32>, mut sorted: SliceMut<u32>) -> u64 {
        let mut keys = block.alloc(unsorted.len(), |i| unsorted[i]);
        let start = block.now();
        for level in 1..=keys.len().ilog2() {
            for step in (0..level).rev() {
                let gap = 1 << step;
                block.for_each(keys.len() / 2, &mut keys, |pair, keys| {
                    let low = 2 * pair as u32 - pair as u32 % gap;
                    let (first, second) = (&keys[low], &keys[low + gap]);
                    let (a, b) = (first.get(), second.get());
                    if (a > b) == (low >> level & 1 == 0) {
                        first.set(b);
                        second.set(a);
                    }
                });
            }
        }
        let took = block.now() - start;
        block.update(&mut sorted, |i, _| keys[i]);
        block.free(&mut keys);
        took
    }
}
