//! What the scheduler keeps on chip. A hand-off saves it, so its layout is part of wire version 1.
//!
//! # The life of a flow
//!
//! ```text
//!            (1)             (2)              (5)
//!   free ─────────▶ Running ─────▶ Returned ──────▶ free
//!                      │              │
//!                  (3) │              │ (3)
//!                      ▼     (4)      ▼       (5)
//!                 Cancelling ─────▶ Cancelled ────▶ free
//! ```
//!
//! 1. A request takes the first free record, and its future is polled at once (`request.rs`). The flow gets another turn
//!    whenever one of its children finishes, its callback is answered, or it has yielded.
//! 2. The future is ready, and the reply takes its place (`turn.rs`).
//! 3. The client cancels. Children that wait are dropped, and workers leave out the rest of those that run (`request.rs`).
//! 4. At its next turn the future is dropped (`turn.rs`).
//! 5. Once no child or callback is outstanding, the reply is sent (`scheduler.rs`).

use core::cell::{Cell, UnsafeCell};

use dwell_shared::callback::MESSAGE_WORDS;
use dwell_shared::control_block::{CHILDREN, ChildResult, MAX_FLOWS};
use dwell_shared::packet::WRITES_HOST;
use dwell_shared::task_queue::{ENTRIES, QueuePosition};

use super::ids::{ChildSlot, ChildSummary, FlowId, FlowSet};
use crate::context::on_chip::{self, field};
use crate::context::{CurrentRequest, FLOW_RECORD_BYTES, Layout, Pacer, SCHEDULE_BYTES, SchedulerRole};
use crate::hardware;
use crate::primitives::{BufferUse, Chunk, WARP};

/// The room for a flow's future: its arguments, and what it holds across an `await`.
pub const FUTURE_BYTES: usize = 1536;

/// A flow yields after this many reads of the service's state, or a loop that waits for a handler would never let it run.
pub const READS_PER_TURN: u8 = 32;

const _: () = assert!(size_of::<Schedule>() == SCHEDULE_BYTES && size_of::<FlowRecord>() == FLOW_RECORD_BYTES);

/// What concerns all the flows.
#[repr(C, align(16))]
pub struct Schedule {
    /// Where the next task goes in the queue.
    pub next_task: Cell<QueuePosition>,
    /// A bit for each entry of the task queue whose child is running.
    pub busy: Cell<u32>,
    /// How many children are in `waiting`.
    pub waiting_count: Cell<u32>,
    /// The flows that have not replied.
    pub live: Cell<FlowSet>,
    /// The flows that may get further in another turn.
    pub due: Cell<FlowSet>,
    /// The flows whose question is with the host.
    pub asking: Cell<FlowSet>,
    /// Whether this turn, or the next, has no news for its flow, which may then wait for its child in it.
    pub may_wait_in_turn: Cell<bool>,
    /// How often this turn has read the service's state. It is zero between turns.
    pub reads_in_turn: Cell<u8>,
    /// How many members the last team of this lease had, or 0.
    pub team_size: Cell<u16>,
    /// The [gate](dwell_shared::team::Gate) for teams. The poller shares it, and every access is atomic or volatile.
    pub gate: Cell<u32>,
    /// A bit for each entry that a running child may be waiting for. It can have more, and then a launch works it out afresh.
    pub awaited: Cell<u32>,
    /// The low half of the roll once every worker has begun this lease, or 0 once that has been seen.
    pub full_roll: Cell<u32>,
    /// The rounds for which the poller may still hold the lease open for a waiting team. Only the poller writes it.
    pub grace: Cell<u16>,
    /// The entry of the team that is running, or [`UNLAUNCHED`].
    pub team_entry: Cell<u8>,
    /// The scheduler's polls since it last asked whether that team is stuck.
    pub polls_since_probe: Cell<u8>,
    pub running: [RunningChild; ENTRIES],
    /// When each entry's child was launched, for the timeline.
    pub launched_at: [Cell<u64>; ENTRIES],
    /// The children that have not been launched, oldest first.
    waiting: [Cell<u8>; MAX_FLOWS * CHILDREN],
}

impl Schedule {
    #[inline(always)]
    pub fn child_in(&self, entry: u32) -> &RunningChild {
        &self.running[entry as usize % ENTRIES]
    }

    /// Puts a child last among those that wait.
    #[inline(always)]
    pub fn push_waiting(&self, slot: ChildSlot) {
        self.waiting_place(self.waiting_count.get()).set(slot.number() as u8);
        self.waiting_count.update(|count| count + 1);
    }

    /// Goes through the children that wait, oldest first, and takes out those for which `leaves` is true.
    #[inline(always)]
    pub fn remove_waiting(&self, mut leaves: impl FnMut(ChildSlot) -> bool) {
        let mut kept = 0;
        for place in 0..self.waiting_count.get() {
            let slot = self.waiting_place(place).get();
            self.waiting_place(kept).set(slot);
            // SAFETY: `push_waiting` took the number from a slot.
            kept += u32::from(!leaves(unsafe { ChildSlot::from_number(slot.into()) }));
        }
        self.waiting_count.set(kept);
    }

    #[inline(always)]
    fn waiting_place(&self, place: u32) -> &Cell<u8> {
        &self.waiting[place as usize % self.waiting.len()]
    }
}

/// The child in one entry of the task queue.
#[repr(C, align(8))]
pub struct RunningChild {
    /// What the entry's count of completions will be when this child has finished.
    pub finished_at_count: Cell<u32>,
    pub summary: Cell<ChildSummary>,
}

/// How far a flow has come.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u32)]
pub enum FlowStage {
    Running,
    /// Its future is to be dropped at its next turn.
    Cancelling,
    Returned,
    Cancelled,
}

/// One flow.
#[repr(C, align(16))]
pub struct FlowRecord {
    /// The request that started it.
    pub request: Cell<CurrentRequest>,
    pub stage: Cell<FlowStage>,
    /// A bit for each of its slots that a `Running` handle holds. A slot that is neither held nor unfinished is free.
    pub held: Cell<u32>,
    /// A bit for each of its slots whose child has not finished.
    pub unfinished: Cell<u32>,
    /// Whether it has no buffers, so that it has no writes to publish.
    pub is_private: Cell<bool>,
    pub reply_bytes: Cell<u8>,
    /// Whether it may have written a buffer since its last fence, in an earlier turn or before its last launch.
    pub has_written: Cell<bool>,
    /// When it started, if the service is being profiled.
    pub started_at: Cell<u64>,
    pub question: Question,
    /// A callback's question, and then its answer.
    pub message: [Cell<u32>; MESSAGE_WORDS],
    children: [ChildRecord; CHILDREN],
    /// Its future, and then its reply.
    pub future: UnsafeCell<[Chunk; FUTURE_BYTES / size_of::<Chunk>()]>,
}

impl FlowRecord {
    /// Notes what the flow has done to buffers since `hardware::count_buffer_use`.
    #[inline(always)]
    pub fn note_buffer_use(&self, used: BufferUse) {
        if used == BufferUse::WRITTEN {
            self.has_written.set(!self.is_private.get());
        }
    }

    /// Publishes the flow's writes and its finished children's, before it speaks to the host.
    #[inline(always)]
    pub fn publish(&self) {
        let id = field!(&self.request, id).get();
        let has_written = self.has_written.get();
        if id & WRITES_HOST != 0 {
            // The host fences after it has read a reply or a question, and so sees what came before this fence.
            hardware::bus_fence();
        } else if has_written {
            // The host reads device memory only through the GPU, where the children have published their writes already.
            hardware::device_fence();
        }
    }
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

/// A flow's callback in progress. It has one at a time.
#[repr(C)]
pub struct Question {
    pub pacer: Cell<Pacer>,
    /// The address of the callback's memory.
    pub address: Cell<u64>,
    pub number: Cell<u32>,
    pub outcome: Cell<u32>,
    pub stage: Cell<Asking>,
    /// Whether a future waits for the answer.
    pub is_awaited: Cell<bool>,
    pub question_words: Cell<u8>,
    pub answer_words: Cell<u8>,
}

/// The latest child of one slot.
#[repr(C)]
pub struct ChildRecord {
    pub result: UnsafeCell<ChildResult>,
    /// How many children the slot has had.
    pub generation: Cell<u32>,
    /// Once it has been launched, the tag of its results. Until then, the generation of the child that it waits for.
    pub tag: Cell<u32>,
    /// The slot of the child that it waits for, while it waits.
    after_slot: Cell<u8>,
    /// Its entry in the task queue, or [`UNLAUNCHED`].
    pub entry: Cell<u8>,
    _gap: [Cell<u8>; 2],
    /// Its number among the service's children.
    pub number: Cell<u16>,
    pub is_grid: Cell<bool>,
}

/// Stands for the entry of a child that waits for its launch.
pub const UNLAUNCHED: u8 = u8::MAX;

impl ChildRecord {
    /// Notes that it waits for its launch, which must follow another child.
    #[inline(always)]
    pub fn set_after(&self, earlier: ChildId) {
        self.entry.set(UNLAUNCHED);
        self.after_slot.set(earlier.slot.number() as u8);
        self.tag.set(earlier.generation);
    }

    /// What [`set_after`](Self::set_after) was given.
    #[inline(always)]
    pub fn after(&self) -> ChildId {
        // SAFETY: the number is that of a slot, or the 0 that the record started with.
        ChildId { slot: unsafe { ChildSlot::from_number(self.after_slot.get().into()) }, generation: self.tag.get() }
    }
}

/// One child among all that a slot has had.
#[derive(Clone, Copy)]
pub struct ChildId {
    pub slot: ChildSlot,
    pub generation: u32,
}

impl SchedulerRole {
    #[inline(always)]
    pub(crate) fn schedule(self) -> &'static Schedule {
        // SAFETY: a service with this role has a schedule after its header, all cells, and zeroed in the first lease.
        unsafe { &*on_chip::at(Layout::ROLE_STATE) }
    }

    #[inline(always)]
    pub(crate) fn record(self, flow: FlowId) -> &'static FlowRecord {
        // SAFETY: the records follow the schedule and are like it, and a `FlowId` is below their count.
        unsafe { &*on_chip::at(Layout::ROLE_STATE + SCHEDULE_BYTES + flow.number() as usize * FLOW_RECORD_BYTES) }
    }

    #[inline(always)]
    pub(crate) fn child(self, slot: ChildSlot) -> &'static ChildRecord {
        &self.record(slot.flow()).children[slot.number() as usize % CHILDREN]
    }
}

/// The scheduler's role as a whole warp holds it. Every lane reads, the first lane writes, and warp barriers lie between.
///
/// A function that takes this votes or shuffles, so all 32 lanes must call it. One that takes a plain [`SchedulerRole`] is for
/// a single lane.
#[derive(Clone, Copy)]
pub struct SchedulerWarp {
    pub role: SchedulerRole,
    pub is_first_lane: bool,
}

impl SchedulerWarp {
    /// All the lanes of one warp must call it, and [`SchedulerRole::assume`] must be sound for each.
    #[inline(always)]
    pub unsafe fn assume() -> Self {
        // SAFETY: this function requires what `SchedulerRole::assume` does, of every lane in the warp.
        Self { role: unsafe { SchedulerRole::assume() }, is_first_lane: hardware::lane().is_multiple_of(WARP) }
    }

    /// This lane's number in the warp. It is read afresh, so that nothing computed from it stays in a register.
    #[inline(always)]
    pub fn lane(self) -> u32 {
        hardware::lane() as u32 % WARP as u32
    }
}

#[cfg(test)]
mod tests {
    use super::on_chip::layout;
    use super::*;

    #[test]
    fn the_schedulers_state_keeps_the_layout_of_wire_version_1() {
        assert_eq!(
            layout!(Schedule: next_task busy waiting_count live due asking may_wait_in_turn awaited running launched_at waiting),
            [0, 8, 12, 16, 20, 24, 28, 36, 48, 304, 560, 816]
        );
        assert_eq!(layout!(RunningChild: finished_at_count summary), [0, 4, 8]);
        assert_eq!(
            layout!(FlowRecord: request stage held unfinished is_private reply_bytes started_at question message children future),
            [0, 16, 20, 24, 28, 29, 32, 48, 96, 224, 608, 2144]
        );
        assert_eq!(
            layout!(Question: pacer address number outcome stage is_awaited question_words answer_words),
            [0, 16, 24, 28, 32, 33, 34, 35, 48]
        );
        assert_eq!(layout!(ChildRecord: result generation number is_grid), [0, 32, 44, 46, 48]);
        let stages = [FlowStage::Running, FlowStage::Cancelling, FlowStage::Returned, FlowStage::Cancelled];
        assert_eq!(stages.map(|stage| stage as u32), [0, 1, 2, 3]);
        assert_eq!([Asking::No, Asking::Unsent, Asking::Sent, Asking::Answered].map(|stage| stage as u8), [0, 1, 2, 3]);
    }
}
