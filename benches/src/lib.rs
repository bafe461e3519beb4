//! The benchmark cases, shared by `cargo bench` and the report.
#![cfg_attr(target_os = "cuda", no_std)]

#[cfg(not(target_os = "cuda"))]
pub mod buffers;
#[cfg(not(target_os = "cuda"))]
pub mod calls;
#[cfg(not(target_os = "cuda"))]
pub mod cpu;
pub mod fleet;
#[cfg(not(target_os = "cuda"))]
pub mod flows;
#[cfg(not(target_os = "cuda"))]
pub mod jobs;
#[cfg(not(target_os = "cuda"))]
pub mod leases;
#[cfg(not(target_os = "cuda"))]
pub mod throughput;
#[cfg(not(target_os = "cuda"))]
pub mod timing;

use dwell_gpu::{Block, Slice, State, U8x16};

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
