//! The supervisor's part of on-chip memory.
//!
//! In order: the desk, the flows' schedule and records, each method's totals, two halves of scratch space,
//! the request, the reply, and the service's pool.

use dwell_shared::hub::Hub;
use dwell_shared::journal::Pen;
use dwell_shared::mailbox::{MAX_CLIENTS, Mailbox, RingPair};
use dwell_shared::manifest::Method;
use dwell_shared::packet::{self, LINE_PAYLOAD};
use dwell_shared::ring::Position;

use super::pacer::Pacer;
use crate::flow::{Record, Schedule};
use crate::{WARP, hardware};

/// What the supervisor knows. A hand-off saves it whole, so `saved_layout.rs` pins its layout.
#[repr(C, align(16))]
pub struct Desk {
    /// Seldom read, so it takes offset 0, which `hardware::begin` does not speed up.
    pub mailbox: *mut Mailbox,
    /// The saved copy of this desk. A type that points to itself overflows the stack of Rust-CUDA's compiler.
    pub saved: *mut (),
    pub request: Request,
    pub pacer: Pacer,
    /// Non-zero once a lane has panicked.
    pub faulted: u32,
    /// Where the pool's unused part starts, and where it ends.
    pub used: u32,
    pub limit: u32,
    /// With `odd_arrivals`, the counts by which lanes check that they have converged. Both are zero between requests.
    pub even_arrivals: u32,
    /// When this lease runs out, and when the previous one stopped serving.
    pub deadline: u64,
    pub left_at: u64,
    pub hub: *mut Hub,
    pub workers: u32,
    /// Set while a request waits for the flows' warp to come to the barrier.
    pub posted: u32,
    /// The method of the flow that is being polled, plus one.
    pub polled: u32,
    pub odd_arrivals: u32,
    /// The address of this desk in the first lease. Suspended flows point into on-chip memory.
    pub home: *mut (),
    /// The lease's `watch`.
    pub watch: u32,
    /// When the request started, if the service is being profiled.
    pub started_at: u64,
    /// The ends of the journals. A service that has a hub keeps the log's there.
    pub pens: [Pen; 2],
    pub events: crate::events::Counts,
    /// Where each client's next request and next reply start.
    pub cursors: Cursors,
}

/// The request being served, or else the last one.
#[derive(Clone, Copy)]
#[repr(C, align(16))]
pub struct Request {
    /// Its method, `INIT` or `LEAVING`.
    pub method: u32,
    pub bytes: u32,
    pub id: u32,
    pub client: u16,
    /// Where its reply starts.
    pub reply_at: Position,
}

#[repr(C, align(16))]
pub struct Cursors {
    pub requests: [Position; MAX_CLIENTS],
    pub replies: [Position; MAX_CLIENTS],
}

/// Stands for "the lease is over" where a method's number is expected.
pub const LEAVING: u32 = u32::MAX - 1;
/// Bytes of scratch space for each warp.
pub const WARP_SLOT: usize = 32;
/// The least size of one half of the scratch space.
pub const MIN_SCRATCH: usize = 64;

/// The size of one half of the scratch space.
#[inline(always)]
pub const fn scratch_bytes(lanes: usize) -> usize {
    larger(lanes / WARP * WARP_SLOT, MIN_SCRATCH)
}

/// The offsets that depend on the service.
#[derive(Clone, Copy)]
pub struct Layout {
    pub flows: usize,
    pub times: usize,
    /// Everything before this is saved at every hand-off.
    pub scratch: usize,
    pub request: usize,
    pub reply: usize,
    pub pool: usize,
}

impl Layout {
    pub const fn new(lanes: usize, mut methods: &[Method], flows: usize) -> Self {
        let times = size_of::<Desk>() + if flows > 0 { size_of::<Schedule>() + flows * size_of::<Record>() } else { 0 };
        let (scratch, mut longest_request, mut longest_reply) = (times + methods.len() * size_of::<[u64; 2]>(), 0, 0);
        while let [method, rest @ ..] = methods {
            longest_request = larger(longest_request, method.max_bytes());
            longest_reply = larger(longest_reply, method.reply_bytes());
            methods = rest;
        }
        let request = scratch + 2 * scratch_bytes(lanes);
        let reply = request + packet::lines(longest_request) * LINE_PAYLOAD;
        Self { flows, times, scratch, request, reply, pool: reply + packet::lines(longest_reply) * LINE_PAYLOAD }
    }

    pub const fn of<S: crate::Service>() -> Self {
        Self::new(S::MANIFEST.lanes, S::MANIFEST.methods, S::MANIFEST.team.flows)
    }
}

const fn larger(a: usize, b: usize) -> usize {
    if a > b { a } else { b }
}

#[inline(always)]
pub fn at<T>(offset: usize) -> *mut T {
    hardware::on_chip().wrapping_add(offset).cast()
}

#[inline(always)]
pub fn desk() -> *mut Desk {
    at(0)
}

/// A client's request and reply positions on the desk. `client` must be below [`MAX_CLIENTS`].
#[inline(always)]
pub unsafe fn cursors(client: u32) -> (*mut Position, *mut Position) {
    // SAFETY: the caller vouches for the index.
    unsafe {
        let cursors = &raw mut (*desk()).cursors;
        let slot = |array: *mut [Position; MAX_CLIENTS]| array.cast::<Position>().add(client as usize);
        (slot(&raw mut (*cursors).requests), slot(&raw mut (*cursors).replies))
    }
}

/// A client's rings. `mailbox` must be valid, and `client` below [`MAX_CLIENTS`].
#[inline(always)]
pub unsafe fn rings(mailbox: *mut Mailbox, client: u32) -> *mut RingPair {
    // SAFETY: the caller's promises.
    unsafe { (&raw mut (*mailbox).rings).cast::<RingPair>().add(client as usize) }
}
