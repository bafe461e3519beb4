//! Messages of many sizes.

use dwell_gpu::{Block, Replied, Reply, Slice, SliceMut, State};

/// What a byte at a place adds to a digest. It differs for any other byte or place.
pub fn weight(place: usize, byte: u8) -> u64 {
    // Rust-CUDA does not reduce a 64-bit rotation's count itself.
    (place as u64 * 256 + u64::from(byte) + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(place as u32 % 64)
}

#[derive(State)]
pub struct Echo {
    calls: u64,
}

#[dwell_gpu::service(lanes = 64)]
impl Echo {
    fn init(_: &mut Block) -> Self {
        Self { calls: 0 }
    }

    /// How many calls of the methods below have been served.
    pub fn calls(&mut self) -> u64 {
        self.calls
    }

    pub fn nothing(&mut self) {
        self.calls += 1;
    }

    pub fn odd(&mut self, bytes: [u8; 5]) -> [u8; 5] {
        self.calls += 1;
        bytes
    }

    pub fn line(&mut self, words: [u32; 8]) -> [u32; 8] {
        self.calls += 1;
        words
    }

    pub fn padded(&mut self, a: u8, b: u64, c: u16, d: &[f32; 3]) -> [u64; 4] {
        self.calls += 1;
        [a.into(), b, c.into(), d[2].to_bits().into()]
    }

    pub fn five_lines(&mut self, words: &[u32; 40]) -> [u32; 40] {
        self.calls += 1;
        *words
    }

    pub fn longest(&mut self, words: &[u32; 512]) -> [u32; 512] {
        self.calls += 1;
        *words
    }

    pub fn digest(&mut self, block: &mut Block, bytes: &[u8]) -> u64 {
        self.calls += 1;
        block.sum(bytes.len(), |i| weight(i, bytes[i]))
    }

    /// Replies with the count before this call.
    pub fn early(&mut self, block: &mut Block, reply: Reply<u64>) -> Replied {
        let replied = reply.send(block, self.calls);
        self.calls += block.sum(1, |_| 1u64);
        replied
    }

    /// Writes `from` backwards into `to`, and returns its sum.
    pub fn reverse(&mut self, block: &mut Block, from: Slice<u32>, mut to: SliceMut<u32>) -> u32 {
        block.for_each(from.len(), &mut to, |i, to| to.set(from.len() - 1 - i, from.get(i)));
        block.sum(to.len(), |i| to.get(i))
    }
}
