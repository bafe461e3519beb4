//! What the supervisor keeps on chip for each flow. A worker keeps its progress in the same places.

use dwell_shared::hub::{CHILDREN, Header, MAX_MESSAGE};

use crate::hardware::Chunk;
use crate::supervisor::pacer::Pacer;
use crate::supervisor::workspace::{self, Desk, Request};

/// The room for a flow's future: its arguments, and what it holds across an `await`.
pub const FUTURE_BYTES: usize = 1536;

/// How far a flow, a child or a callback has come. Zero is free.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u8)]
pub enum Stage {
    Free,
    /// The scheduler has yet to launch or send it.
    Waiting,
    Running,
    Done,
}

#[repr(C, align(16))]
pub struct Record {
    /// The request that started it.
    pub request: Request,
    pub stage: Stage,
    /// Whether its future may get further.
    pub woken: bool,
    /// Whether the host can see its writes, so that talking to the host needs fences.
    pub has_buffers: bool,
    pub reply_bytes: u8,
    /// Its children that have not finished.
    pub children: u32,
    pub callback: Question,
    /// Its reply, or a callback's question and then the answer.
    pub message: [Chunk; MAX_MESSAGE / size_of::<Chunk>()],
    pub cells: [Cell; CHILDREN],
    pub future: [Chunk; FUTURE_BYTES / size_of::<Chunk>()],
}

/// A callback in progress.
#[repr(C)]
pub struct Question {
    pub pacer: Pacer,
    pub address: u64,
    pub number: u32,
    pub outcome: u32,
    pub stage: Stage,
    /// Whether a future waits for it.
    pub held: bool,
    /// Words in the question, and in the answer.
    pub words: [u8; 2],
}

/// One child.
#[repr(C)]
pub struct Cell {
    pub result: Chunk,
    /// On a worker, the header that it last saw.
    pub header: Header,
    /// How many children the slot has had.
    pub generation: u32,
    /// What the slot's count will be when all shares are home. On a worker, the next logical block.
    pub mark: u32,
    /// The slot and generation of the child that it waits for.
    pub after: (u32, u32),
    pub shares: u16,
    pub child: u16,
    pub stage: Stage,
    /// Whether it has a handle.
    pub held: bool,
    pub is_grid: bool,
    /// Whether it is the latest keyed request for its worker.
    pub is_last_keyed: bool,
}

#[inline(always)]
pub fn record(flow: u32) -> *mut Record {
    workspace::at(size_of::<Desk>() + flow as usize * size_of::<Record>())
}

/// The service must have that many slots.
#[inline(always)]
pub unsafe fn cell(slot: u32) -> *mut Cell {
    // SAFETY: the caller's promise.
    unsafe { (&raw mut (*record(slot / CHILDREN as u32)).cells).cast::<Cell>().add(slot as usize % CHILDREN) }
}
