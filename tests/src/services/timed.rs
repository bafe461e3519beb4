//! Services that the benchmarks call from Python too.

use bytemuck::{Pod, Zeroable};
use dwell_gpu::{Block, Describe, Slice, State, U8x16};

/// A service with no state, which does the same work as the C++ baseline.
#[derive(State)]
pub struct Ping;

#[dwell_gpu::service]
impl Ping {
    fn init(_: &mut Block) -> Self {
        Self
    }

    /// Adds one to each word.
    pub fn ping(&mut self, words: [u32; 8]) -> [u32; 8] {
        words.map(|word| word.wrapping_add(1))
    }
}

/// As many bytes as [`Ping`] takes, in fields.
#[derive(Clone, Copy, Pod, Zeroable, Describe)]
#[repr(C)]
pub struct Reading {
    pub round: u64,
    pub channel: u32,
    pub gain: f32,
    pub levels: [f32; 4],
}

/// [`Ping`] with a struct in, and a `Result` of a struct out.
#[derive(State)]
pub struct StructPing;

#[dwell_gpu::service]
impl StructPing {
    fn init(_: &mut Block) -> Self {
        Self
    }

    /// Adds one to the round. A gain below 0 is an error, which names the channel.
    pub fn ping(&mut self, reading: Reading) -> Result<Reading, u32> {
        if reading.gain < 0.0 { Err(reading.channel) } else { Ok(Reading { round: reading.round + 1, ..reading }) }
    }
}

/// A service with a whole block's lanes, for streams and payloads.
#[derive(State)]
pub struct Wide;

#[dwell_gpu::service(lanes = 1024)]
impl Wide {
    fn init(_: &mut Block) -> Self {
        Self
    }

    /// Adds one to each half, as the C++ ring does.
    pub fn increment(&self, halves: [u32; 2]) -> [u32; 2] {
        halves.map(|half| half.wrapping_add(1))
    }

    /// Sums bytes that travel inline.
    pub fn sum_inline(&mut self, block: &mut Block, chunks: &[U8x16]) -> u32 {
        block.sum(chunks.len(), |i| chunks[i].dot([1; 16].into()))
    }

    /// Sums bytes in a buffer.
    pub fn sum_buffer(&mut self, block: &mut Block, chunks: Slice<U8x16>) -> u32 {
        block.sum(chunks.len(), |i| chunks.get(i).dot([1; 16].into()))
    }
}

fn spin(block: &mut Block, microseconds: u32) -> u32 {
    let start = block.now();
    while block.now() - start < u64::from(microseconds) * 1000 {}
    microseconds
}

/// A service whose calls keep its block at work.
#[derive(State)]
pub struct Busy;

#[dwell_gpu::service]
impl Busy {
    fn init(_: &mut Block) -> Self {
        Self
    }

    /// Takes `microseconds`, and gives them back.
    pub fn work(&mut self, block: &mut Block, microseconds: u32) -> u32 {
        spin(block, microseconds)
    }
}

/// A service whose workers each take calls of their own.
#[derive(State)]
pub struct BusyWorkers;

#[dwell_gpu::service(workers = all)]
impl BusyWorkers {
    fn init(_: &mut Block) -> Self {
        Self
    }

    /// Takes `microseconds` on the key's worker, and gives them back.
    #[keyed]
    pub fn work(&mut self, block: &mut Block, _key: u64, microseconds: u32) -> u32 {
        spin(block, microseconds)
    }
}
