//! A hash table that is built on chip by all lanes, and read by one lane for each key.
#![no_std]

use dwell_gpu::{Block, OnChip, Slice, State};

/// The table's size, which makes 48 KiB and so fits any GPU's chip. It is fastest while under half full.
pub const SLOTS: usize = 1 << 12;
/// What `find` gives for a key that is not there.
pub const MISSING: u32 = u32::MAX;
/// Marks an unused slot, so it cannot be a key.
const EMPTY: u64 = u64::MAX;

/// Open addressing with linear probing.
#[derive(State)]
pub struct Table {
    keys: OnChip<u64, SLOTS>,
    values: OnChip<u32, SLOTS>,
}

/// The slots where a key may be, in order.
fn probes(key: u64) -> impl Iterator<Item = usize> {
    let first = (key.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (u64::BITS - const { SLOTS.ilog2() })) as usize;
    (0..SLOTS).map(move |step| (first + step) % SLOTS)
}

#[dwell_gpu::service(lanes = 1024)]
impl Table {
    fn init(block: &mut Block) -> Self {
        Self { keys: block.on_chip(|_| EMPTY), values: block.on_chip(|_| MISSING) }
    }

    /// Adds or replaces entries, as far as there is room, and returns how many the table then has.
    pub fn insert(&mut self, block: &mut Block, new_keys: Slice<u64>, new_values: Slice<u32>) -> u32 {
        block.for_each(new_keys.len(), (&mut self.keys, &mut self.values), |i, (keys, values)| {
            let key = new_keys.get(i);
            let claims = |&slot: &usize| keys.compare_exchange(slot, EMPTY, key).err().is_none_or(|found| found == key);
            if key != EMPTY
                && let Some(slot) = probes(key).find(claims)
            {
                values.set(slot, new_values.get(i));
            }
        });
        block.sum(SLOTS, |slot| u32::from(self.keys.get(slot) != EMPTY))
    }

    /// A key's value, or [`MISSING`]. `&self` makes this a lane handler.
    pub fn find(&self, key: u64) -> u32 {
        let slot = probes(key).find(|&slot| self.keys.get(slot) == key || self.keys.get(slot) == EMPTY);
        slot.map_or(MISSING, |slot| self.values.get(slot))
    }
}
