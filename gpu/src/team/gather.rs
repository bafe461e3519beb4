//! Filling an array in every member with the elements that each has worked out.

use bytemuck::Pod;
use dwell_shared::tagged::PAYLOAD_BYTES;
use dwell_shared::team::EXCHANGE_WORDS;

use super::exchange::{Exchange, words};
use super::handle::Team;
use crate::collectives::array::{OnChip, sealed::Open};
use crate::collectives::block::Block;
use crate::hardware;

/// Writes word `at` of some elements, each of which has whole words. They must be valid, and start at a multiple of 4 bytes.
#[inline(always)]
unsafe fn write_word<T>(elements: *mut T, at: usize, payload: u32) {
    let offset = at % words::<T>() * PAYLOAD_BYTES;
    // SAFETY: only bytes of the word's element are written.
    unsafe {
        if size_of::<T>().is_multiple_of(PAYLOAD_BYTES) {
            return elements.cast::<u32>().add(at).write(payload);
        }
        let element = elements.add(at / words::<T>()).cast::<u8>();
        for (place, byte) in (offset..size_of::<T>()).zip(payload.to_le_bytes()) {
            element.add(place).write(byte);
        }
    }
}

impl Team {
    /// Replaces each element of every member's `array`. Element `i` is worked out once, as `new(i, array)` by the member in whose
    /// [`share`](Self::share) it lies, while the array still has its old values. An element is 32 bytes at most.
    ///
    /// ```
    /// # use dwell_gpu::*;
    /// # fn example(block: &mut Block, team: &mut Team, matrix: Rows<f32>, x: &mut OnChip<f32, 768>) {
    /// // Multiplies `x` by a matrix, with some rows to each member.
    /// team.all_gather(block, x, |row, x| matrix[row].iter().zip(x).map(|(a, x)| a * x).sum());
    /// # }
    /// ```
    ///
    /// # Panics
    ///
    /// If the array has more than 65,536 elements, or more than 256 KiB with each rounded up to 4 bytes.
    #[inline(always)]
    #[track_caller]
    pub fn all_gather<T: Pod, const N: usize>(
        &mut self,
        block: &mut Block,
        array: &mut OnChip<T, N>,
        new: impl Fn(usize, &[T]) -> T + Sync,
    ) {
        self.all_gather_rows(block, array, array.len(), 1, new);
    }

    /// As [`all_gather`](Self::all_gather), for only the first `rows` rows of `width` elements. Each member works out all the
    /// elements of the rows in its `share(rows)`.
    ///
    /// ```
    /// # use dwell_gpu::*;
    /// # fn example(block: &mut Block, team: &mut Team, own: &OnChip<f32>, heads: &mut OnChip<f32>) {
    /// // Each member has worked out some of 12 heads, of 64 values each.
    /// let first = team.share(12).start * 64;
    /// team.all_gather_rows(block, heads, 12, 64, |i, _| own[i - first]);
    /// # }
    /// ```
    ///
    /// # Panics
    ///
    /// If `width` is 0, if the array has fewer rows, or if those are more than `all_gather` takes. Each member that has no row
    /// counts as 4 bytes.
    #[inline(always)]
    #[track_caller]
    pub fn all_gather_rows<T: Pod, const N: usize>(
        &mut self,
        block: &mut Block,
        array: &mut OnChip<T, N>,
        rows: usize,
        width: usize,
        new: impl Fn(usize, &[T]) -> T + Sync,
    ) {
        let _inside = hardware::collective();
        let is_small = (rows <= u32::MAX as usize) & (1..=u32::MAX as usize).contains(&width);
        let (rows, width) = (rows as u32, width as u32);
        assert!(is_small & (rows as usize * width as usize <= array.len()), "the array has no such rows to gather");
        // After the elements, each member with no rows writes a blank, since every member must be heard in every step.
        let filled = rows * width * words::<T>() as u32;
        let count = filled + self.size.saturating_sub(rows);
        assert!(count as usize <= EXCHANGE_WORDS, "the array is too long for a team to gather");

        let (lane, lanes) = (block.lane(), block.lanes() as u32);
        let exchange = Exchange::begin::<T>(self, block, count);
        let own = self.share(rows as usize);
        let (mut place, end) = (own.start as u32 * width + lane, own.end as u32 * width);
        if (place < end) | (lane == 0) {
            exchange.fence();
            if self.index >= rows {
                exchange.post(filled + self.index - rows, 1, 0u32);
            }
        }
        while place < end {
            hardware::keep_rolled();
            exchange.post(place * words::<T>() as u32, 1, new(place as usize, array));
            place += lanes;
        }
        array.touch(&mut block.changed);
        // If a lane has panicked, the others leave at the end, or while they wait for its words.
        block.barrier();

        // SAFETY: there is a barrier on each side, and each word has one lane.
        let (elements, _) = unsafe { array.cells() }.parts;
        let keep = |at: u32, payload| {
            if at < filled {
                // SAFETY: the word is one of the array's, which starts at a multiple of 16 bytes.
                unsafe { write_word(elements, at as usize, payload) };
            }
        };
        // Each turn is a trip to memory, and each pair in it takes time and registers even where a lane has none.
        if count <= 4 * lanes {
            exchange.receive::<2>(self, block, count, keep);
        } else if lanes <= 256 {
            exchange.receive::<8>(self, block, count, keep);
        } else {
            exchange.receive::<4>(self, block, count, keep);
        }
        if 2 * lane < count {
            exchange.fence();
        }
        block.sync();
        hardware::passed_step(exchange.step.number, self.size);
    }
}
