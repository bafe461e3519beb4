//! Lane handlers and events.

use dwell_gpu::{Block, Events, OnChip, State};

/// What `scramble` answers while the offset is 0.
pub fn scrambled(x: u64) -> u64 {
    x.rotate_left(17) ^ salt(x as usize % 256)
}

fn salt(i: usize) -> u64 {
    (i as u64 + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

/// An event with an odd size, so that events straddle the ring's end.
pub fn tick(number: u64) -> [u16; 5] {
    [0, 13, 26, 39, 48].map(|shift| (scrambled(number) >> shift) as u16)
}

#[derive(State)]
pub struct Stream {
    salts: OnChip<u64, 256>,
    offset: u64,
    emitted: u64,
}

#[dwell_gpu::service(lanes = 256)]
impl Stream {
    fn init(block: &mut Block) -> Self {
        Self { salts: block.on_chip(salt), offset: 0, emitted: 0 }
    }

    pub fn scramble(&self, x: u64) -> u64 {
        (x.rotate_left(17) ^ self.salts.get(x as usize % 256)).wrapping_add(self.offset)
    }

    pub fn uneven(&self, a: u8, b: &[u32; 3], c: u16) -> [u8; 3] {
        [a, b[2] as u8, c as u8]
    }

    pub fn check(&self, index: u32) {
        self.salts.get(index as usize);
    }

    /// Returns the old offset.
    pub fn set_offset(&mut self, offset: u64) -> u64 {
        core::mem::replace(&mut self.offset, offset)
    }

    /// Emits one event alone and then `more` together.
    pub fn emit(&mut self, block: &mut Block, events: Events<[u16; 5]>, more: u64) {
        events.emit(block, tick(self.emitted));
        events.emit_each(block, more as usize, |i| tick(self.emitted + 1 + i as u64));
        self.emitted += 1 + more;
    }
}
