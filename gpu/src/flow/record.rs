//! What the supervisor keeps on chip for its flows. A worker keeps its progress in the same places.

use dwell_shared::board::{ENTRIES, Launch};
use dwell_shared::hub::{CHILDREN, MAX_FLOWS, MAX_MESSAGE, Outcome};
use dwell_shared::packet::WRITES_HOST;

use crate::hardware::{self, Chunk};
use crate::supervisor::pacer::{Forecast, Pacer};
use crate::supervisor::workspace::{self, Desk, Request};

/// The room for a flow's future: its arguments, and what it holds across an `await`.
pub const FUTURE_BYTES: usize = 1536;
/// A child's slot is its flow's record times this, plus its cell.
pub const CELLS: u32 = CHILDREN as u32;

/// What concerns all the flows. The masks have a bit for each entry of the board, or for each record.
#[repr(C, align(16))]
pub struct Schedule {
    /// The next launch, to announce or to read.
    pub launch: Launch,
    /// The entries whose children are running. On a worker, those that it has logical blocks left of.
    pub busy: u32,
    /// The length of the queue.
    pub waiting: u32,
    pub live: u32,
    /// The flows that may get further.
    pub due: u32,
    /// The flows whose question is with the host.
    pub asking: u32,
    /// Whether this turn, or the next, has no news for its flow, which may then wait for its child in it.
    pub may_linger: bool,
    pub forecast: Forecast,
    pub entries: [Entry; ENTRIES],
    /// When each entry's child was launched, for the timeline.
    pub launched_at: [u64; ENTRIES],
    /// The slots of the children that have not been launched, oldest first.
    pub queue: [u8; MAX_FLOWS * CHILDREN],
}

/// A running child.
#[derive(Clone, Copy)]
#[repr(C, align(8))]
pub struct Entry {
    /// What the entry's count will be when all shares are home. On a worker, the next logical block.
    pub mark: u32,
    /// Its slot in the low byte, then its shares in 10 bits, then its number.
    pub child: u32,
}

/// How far a flow has come.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u32)]
pub enum Stage {
    Running,
    /// Its future is to be dropped at its next turn.
    Cancelling,
    Returned,
    Cancelled,
}

#[repr(C, align(16))]
pub struct Record {
    /// The request that started it.
    pub request: Request,
    pub stage: Stage,
    /// The cells that have a handle, and those whose child has not finished. Any other is free.
    pub held: u32,
    pub unfinished: u32,
    /// Whether it has no buffers, so that it has no writes to publish.
    pub is_private: bool,
    pub reply_bytes: u8,
    /// When it started, if the service is being profiled.
    pub started_at: u64,
    pub callback: Question,
    /// A callback's question, and then the answer.
    pub message: [Chunk; MAX_MESSAGE / size_of::<Chunk>()],
    pub cells: [Cell; CHILDREN],
    /// Its future, and then its reply.
    pub future: [Chunk; FUTURE_BYTES / size_of::<Chunk>()],
}

/// How far a callback has come.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u8)]
pub enum Asking {
    No,
    Unsent,
    Sent,
    Answered,
}

/// A callback in progress.
#[repr(C)]
pub struct Question {
    pub pacer: Pacer,
    pub address: u64,
    pub number: u32,
    pub outcome: u32,
    pub stage: Asking,
    /// Whether a future waits for it.
    pub held: bool,
    /// Words in the question, and in the answer.
    pub words: [u8; 2],
}

/// One child.
#[repr(C)]
pub struct Cell {
    pub result: Outcome,
    /// How many children the slot has had.
    pub generation: u32,
    /// The slot and generation of the child that it waits for.
    pub after: [u32; 2],
    pub number: u16,
    pub is_grid: bool,
}

#[inline(always)]
pub fn schedule() -> *mut Schedule {
    workspace::at(size_of::<Desk>())
}

#[inline(always)]
pub fn record(flow: u32) -> *mut Record {
    workspace::at(size_of::<Desk>() + size_of::<Schedule>() + flow as usize * size_of::<Record>())
}

/// The record of a slot's flow, and the slot's bit in its masks.
#[inline(always)]
pub fn owner(slot: u32) -> (*mut Record, u32) {
    (record(slot / CELLS), 1 << (slot % CELLS))
}

/// The service must have that many slots.
#[inline(always)]
pub unsafe fn cell(slot: u32) -> *mut Cell {
    // SAFETY: the caller's promise.
    unsafe { (&raw mut (*owner(slot).0).cells).cast::<Cell>().add(slot as usize % CHILDREN) }
}

/// The service must have flows.
#[inline(always)]
pub unsafe fn entry(entry: u32) -> *mut Entry {
    // SAFETY: the caller's promise.
    unsafe { (&raw mut (*schedule()).entries).cast::<Entry>().add(entry as usize % ENTRIES) }
}

/// Where a flow's inline slice lies in device memory. The service must have flows.
#[inline(always)]
pub unsafe fn slice_place(flow: u32) -> *mut Chunk {
    // SAFETY: the caller's promise.
    unsafe { (&raw mut (*(*workspace::desk()).hub).slices[flow as usize % MAX_FLOWS]).cast() }
}

impl Record {
    /// Publishes the flow's writes and its finished children's, before it speaks to the host.
    #[inline(always)]
    pub unsafe fn publish(record: *const Self) {
        // SAFETY: the caller vouches for the record.
        let (id, is_private) = unsafe { ((*record).request.id, (*record).is_private) };
        if id & WRITES_HOST != 0 {
            // Pairs with the host's acquiring fence after a reply or a question.
            hardware::bus_fence();
        } else if !is_private {
            // The host reads device memory only through the GPU, and the wider fence takes half a microsecond.
            hardware::device_fence();
        }
    }
}

/// Reads a field where the source does. The compilers would otherwise move each read next to its use, and
/// a lone warp would wait for them one by one. The field must be valid.
#[inline(always)]
pub unsafe fn early<T: Copy>(field: *const T) -> T {
    // SAFETY: the caller's promise.
    unsafe { field.read_volatile() }
}

/// The places of the set bits, lowest first.
#[inline(always)]
pub fn bits(mut mask: u32) -> impl Iterator<Item = u32> {
    core::iter::from_fn(move || {
        let lowest = (mask != 0).then(|| mask.trailing_zeros());
        mask &= mask.wrapping_sub(1);
        lowest
    })
}
