//! The benchmark cases, shared by `cargo bench` and the report.
#![cfg_attr(target_os = "cuda", no_std)]

#[cfg(not(target_os = "cuda"))]
pub mod calls;
#[cfg(not(target_os = "cuda"))]
pub mod leases;
#[cfg(not(target_os = "cuda"))]
pub mod timing;

use dwell_gpu::{Block, State};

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
