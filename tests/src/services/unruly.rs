//! Services that panic, dawdle, or want all of the chip.

use dwell_gpu::{Block, OnChip, Replied, Reply, SliceMut, State};

#[derive(State)]
pub struct Unruly {
    table: OnChip<u32, 128>,
    spare: OnChip<u8>,
}

#[dwell_gpu::service(lanes = 128)]
impl Unruly {
    fn init(block: &mut Block) -> Self {
        Self { table: block.on_chip(|i| i as u32), spare: OnChip::default() }
    }

    pub fn get(&mut self, index: u32) -> u32 {
        self.table.get(index as usize)
    }

    /// Panics in the lanes from `first` to `last`, inside a loop that would never end without them.
    pub fn fail_in(&mut self, block: &mut Block, first: u32, last: u32) -> u32 {
        loop {
            let alive = block.sum(128, |lane| {
                assert!(!(first..=last).contains(&(lane as u32)), "this lane was told to fail");
                1u32
            });
            if alive == 128 {
                return alive;
            }
        }
    }

    pub fn fail_after_reply(&mut self, block: &mut Block, reply: Reply<u32>) -> Replied {
        let replied = reply.send(block, 7);
        block.for_each(1, &mut self.table, |_, table| table.set(128, 0));
        replied
    }

    /// Takes `milliseconds`, then sets every element of `out` to that.
    pub fn dawdle(&mut self, block: &mut Block, milliseconds: u32, mut out: SliceMut<u32>) -> u32 {
        let start = block.now();
        while block.now() - start < u64::from(milliseconds) * 1_000_000 {}
        block.update(&mut out, |_, _| milliseconds);
        milliseconds
    }

    /// Takes spare on-chip memory, and fills it with ones.
    pub fn take(&mut self, block: &mut Block, bytes: u64) {
        self.spare = block.alloc(bytes as usize, |_| 1);
    }

    pub fn taken(&mut self, block: &mut Block) -> u32 {
        block.sum(self.spare.len(), |i| u32::from(self.spare.get(i)))
    }
}

#[derive(State)]
pub struct Stillborn;

#[dwell_gpu::service(lanes = 32)]
impl Stillborn {
    fn init(_: &mut Block) -> Self {
        panic!("no state today")
    }
}
