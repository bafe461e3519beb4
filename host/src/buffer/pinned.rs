//! The pool of mapped memory. Pinning holds the driver's lock and unpinning waits for every kernel, so
//! both stall services and are done seldom.

use std::collections::HashMap;

use parking_lot::Mutex;

use crate::Result;
use crate::janitor::Janitor;

/// Smaller blocks are cut from pieces of this size, and larger ones are multiples of it.
const PIECE: usize = 2 << 20;
const SMALLEST: usize = 256;
/// The most bytes in large blocks that the pool keeps unused.
const MOST_SPARE: usize = 512 << 20;

#[derive(Default)]
pub struct Pool(Mutex<Stock>);

#[derive(Default)]
struct Stock {
    /// The unused blocks of each size.
    spare: HashMap<usize, Vec<u64>>,
    /// The size of everything pinned, by address.
    pinned: HashMap<u64, usize>,
}

fn block_size(bytes: usize) -> usize {
    if bytes < PIECE { bytes.next_power_of_two().max(SMALLEST) } else { bytes.next_multiple_of(PIECE) }
}

impl Pool {
    /// The address of `bytes` zeros, the same for host and device.
    pub fn take(&self, janitor: &Janitor, bytes: usize) -> Result<u64> {
        let size = block_size(bytes);
        let spare = self.0.lock().spare.get_mut(&size).and_then(Vec::pop);
        let address = match spare {
            Some(address) => address,
            None => {
                let piece = size.max(PIECE);
                let start = janitor.run("pinning memory", false, move |backend| backend.pin(piece))?;
                let mut stock = self.0.lock();
                stock.pinned.insert(start, piece);
                stock.spare.entry(size).or_default().extend((start..start + piece as u64).step_by(size).skip(1));
                start
            }
        };
        // SAFETY: the block is at least that long, and nobody else has it.
        unsafe { (address as *mut u8).write_bytes(0, bytes) };
        Ok(address)
    }

    /// Takes back what `take` gave for `bytes`.
    pub fn give_back(&self, janitor: &Janitor, address: u64, bytes: usize) {
        let (size, mut stock) = (block_size(bytes), self.0.lock());
        let large = stock.spare.iter().filter(|(size, _)| **size > PIECE).map(|(size, blocks)| size * blocks.len());
        if size > PIECE && large.sum::<usize>() + size > MOST_SPARE {
            stock.pinned.remove(&address);
            // SAFETY: a large block is a whole piece, and its user has finished.
            janitor.defer(move |backend| unsafe { backend.unpin(address, size) });
        } else {
            stock.spare.entry(size).or_default().push(address);
        }
    }

    /// Unpins everything. Every block must have been given back.
    pub unsafe fn release(&self, janitor: &Janitor) {
        let pinned = std::mem::take(&mut *self.0.lock()).pinned;
        // SAFETY: the caller's promise.
        janitor
            .defer(|backend| pinned.into_iter().for_each(|(address, bytes)| unsafe { backend.unpin(address, bytes) }));
    }
}
