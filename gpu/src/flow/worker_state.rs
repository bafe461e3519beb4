//! What a worker keeps on chip, in the place where a supervisor has its scheduler's state.

use core::cell::{Cell, UnsafeCell};

use dwell_shared::control_block::ChildResult;
use dwell_shared::task_queue::{ENTRIES, QueuePosition, TASK_WORDS};

use super::agreement::Consent;
use crate::context::{FLOW_RECORD_BYTES, Layout, SCHEDULE_BYTES, WorkerRole, on_chip};

/// In `entry`, the lease is over. In `index` or as a next block, the worker's first logical block of a child.
pub const NONE: u32 = u32::MAX;

const _: () = assert!(size_of::<WorkerState>() <= SCHEDULE_BYTES + FLOW_RECORD_BYTES);

/// The first warp writes it as it chooses a logical block, and the first lane once that has run.
///
/// A hand-off saves it, and wire version 1 has the fields at these offsets. That is the reason for the gaps.
#[repr(C, align(16))]
pub struct WorkerState {
    /// The next place to read in the task queue.
    pub next_task: Cell<QueuePosition>,
    /// A bit for each entry whose child this worker has logical blocks left of.
    pub unfinished: Cell<u32>,
    /// The number of the next step of a team, as far as this worker has taken part.
    pub step: Cell<u32>,
    /// The counts of arrivals at teams' barriers, for even steps and for odd ones, as far as it has.
    pub arrivals: [Cell<u32>; 2],
    /// The signals that it has given in its team. Only the first lane uses it.
    pub signals: Cell<u32>,
    _gap: [Cell<u32>; 5],
    /// For each such entry, the next of those logical blocks. A child that has none yet awaits another, which follows.
    next_blocks: [[Cell<u32>; 2]; ENTRIES],
    _long_gap: [Cell<u32>; 280],
    /// The chosen task, as its payloads.
    pub task: [Cell<u32>; TASK_WORDS],
    /// The chosen task's entry, or [`NONE`].
    pub entry: Cell<u32>,
    /// The chosen logical block, or [`NONE`].
    pub index: Cell<u32>,
    /// The last entry that it went back to.
    pub resumed: Cell<u32>,
    /// The tag of the chosen task's words.
    pub tag: Cell<u32>,
    /// For each entry, the combined results of the logical blocks that it has run.
    partials: [UnsafeCell<ChildResult>; ENTRIES],
    /// Only the first lane uses it, and each lease makes it afresh.
    pub consent: Consent,
}

impl WorkerState {
    #[inline(always)]
    pub fn next_block(&self, entry: u32) -> &Cell<u32> {
        &self.next_blocks[entry as usize % ENTRIES][0]
    }

    /// What an entry's child awaits, if the worker has not begun it.
    #[inline(always)]
    pub fn awaited(&self, entry: u32) -> &Cell<u32> {
        &self.next_blocks[entry as usize % ENTRIES][1]
    }

    #[inline(always)]
    pub fn partial(&self, entry: u32) -> *mut ChildResult {
        self.partials[entry as usize % ENTRIES].get()
    }
}

impl WorkerRole {
    #[inline(always)]
    pub(crate) fn state(self) -> &'static WorkerState {
        // SAFETY: a service with workers has room for this after its header. It is all cells, zeroed in the first lease.
        unsafe { &*on_chip::at(Layout::ROLE_STATE) }
    }
}

#[cfg(test)]
mod tests {
    use dwell_shared::task_queue::Task;

    use super::on_chip::layout;
    use super::*;

    #[test]
    fn a_workers_state_keeps_the_layout_of_wire_version_1() {
        let offsets = layout!(WorkerState: next_task unfinished next_blocks task entry index resumed partials);
        assert_eq!(offsets[..8], [0, 8, 48, 1424, 1552, 1556, 1560, 1568]);
        assert_eq!(layout!(Task: skipped name blocks first arguments), [0, 4, 8, 12, 16, 128]);
    }
}
