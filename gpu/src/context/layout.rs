//! Where each part of a block's on-chip memory lies.
//!
//! ```text
//! ┌────────┬─────────────────┬─────────────────┬─────────────┬─────────┬───────┬────────────────────┐
//! │ header │ scheduler's, or │ each method's   │ two halves  │ request │ reply │ the pool, with the │
//! │        │ worker's, state │ totals of time  │ of scratch  │         │       │ service's arrays   │
//! └────────┴─────────────────┴─────────────────┴─────────────┴─────────┴───────┴────────────────────┘
//!  saved at every hand-off ───────────────────┤                                 saved where changed
//! ```

use dwell_shared::landing;
use dwell_shared::manifest::Method;
use dwell_shared::packet::{self, LINE_PAYLOAD};

use super::header::SavedHeader;
use crate::primitives::WARP;

/// The scheduler's state has one part of this size, and then a record for each flow. A service with no flows has neither.
pub const SCHEDULE_BYTES: usize = 816;
pub const FLOW_RECORD_BYTES: usize = 2144;
/// Bytes of scratch space for each warp.
pub const WARP_SLOT: usize = 32;
/// The least size of one half of the scratch space.
pub const MIN_SCRATCH: usize = 64;

/// The size of one half of the scratch space.
#[inline(always)]
pub const fn scratch_bytes(lanes: usize) -> usize {
    larger(lanes / WARP * WARP_SLOT, MIN_SCRATCH)
}

/// The offsets that depend on the service. It is always a constant, so a test of it costs nothing.
#[derive(Clone, Copy)]
pub struct Layout {
    /// How many flows have records.
    pub flows: usize,
    /// Whether any child is a team.
    pub has_teams: bool,
    pub times: usize,
    pub scratch: usize,
    pub request: usize,
    pub reply: usize,
    pub pool: usize,
}

impl Layout {
    /// Where the scheduler's state starts, or a worker's.
    pub const ROLE_STATE: usize = size_of::<SavedHeader>();

    pub const fn new(lanes: usize, mut methods: &[Method], flows: usize) -> Self {
        let times = Self::ROLE_STATE + if flows > 0 { SCHEDULE_BYTES + flows * FLOW_RECORD_BYTES } else { 0 };
        let scratch = times + methods.len() * size_of::<[u64; 2]>();
        let request_lines = landing::request_lines(methods);
        let mut longest_reply = 0;
        while let [method, rest @ ..] = methods {
            longest_reply = larger(longest_reply, method.reply_bytes());
            methods = rest;
        }
        let request = scratch + 2 * scratch_bytes(lanes);
        let reply = request + request_lines * LINE_PAYLOAD;
        Self {
            flows,
            has_teams: false,
            times,
            scratch,
            request,
            reply,
            pool: reply + packet::lines(longest_reply) * LINE_PAYLOAD,
        }
    }

    #[inline(always)]
    pub const fn has_flows(self) -> bool {
        self.flows > 0
    }
}

const fn larger(a: usize, b: usize) -> usize {
    if a > b { a } else { b }
}
