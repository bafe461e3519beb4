//! The first version of a service that hands out numbers.
#![no_std]

use dwell_gpu::{Block, State};

/// The service's state.
#[derive(State)]
pub struct Tickets {
    issued: u64,
}

#[dwell_gpu::service(lanes = 32)]
impl Tickets {
    fn init(_: &mut Block) -> Self {
        Self { issued: 0 }
    }

    /// The next number, and the version of the code that issued it.
    pub fn take(&mut self) -> [u64; 2] {
        self.issued += 1;
        [self.issued, 1]
    }
}
