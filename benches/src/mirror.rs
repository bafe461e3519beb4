//! The service of the case with the longest request and reply.

use dwell_gpu::{Block, State};

/// It has as many lanes as the service of the payload cases.
#[derive(State)]
pub struct Mirror;

#[dwell_gpu::service(lanes = 1024)]
impl Mirror {
    fn init(_: &mut Block) -> Self {
        Self
    }

    /// Replies with its request.
    pub fn echo(&mut self, words: &[u32; 512]) -> [u32; 512] {
        *words
    }
}
