//! The device's view of the control block. Every index is reduced to its array's length.

use core::ptr::NonNull;

use dwell_shared::control_block::{CHILDREN, ChildResult, ControlBlock, MAX_FLOWS, MAX_SHARED_BUFFERS, MAX_SHARES};
use dwell_shared::journal::JournalCursor;
use dwell_shared::task_queue::{ENTRIES, TASK_WORDS, Task};
use dwell_shared::team::EXCHANGE_WORDS;

use crate::hardware::OnDevice;
use crate::hardware::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};
use crate::primitives::Chunk;

/// The address of the service's control block, which outlives every lease.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct ControlBlockRef(NonNull<ControlBlock>);

/// The address of a place in the control block.
macro_rules! place {
    ($self:ident.$($place:tt)*) => {
        // SAFETY: a `ControlBlockRef` points to a live control block, and only an address is taken.
        unsafe { &raw mut (*$self.0.as_ptr()).$($place)* }
    };
}

impl ControlBlockRef {
    /// `address` must be 0, or that of a control block which outlives the lease.
    #[inline(always)]
    pub unsafe fn new(address: u64) -> Option<Self> {
        NonNull::new(address as *mut ControlBlock).map(Self)
    }

    /// As `new`, for an address that is not 0.
    #[inline(always)]
    pub unsafe fn new_unchecked(address: u64) -> Self {
        // SAFETY: a control block's address is not null.
        Self(unsafe { NonNull::new_unchecked(address as *mut ControlBlock) })
    }

    #[inline(always)]
    pub fn address(self) -> u64 {
        self.0.as_ptr() as u64
    }

    #[inline(always)]
    fn word(self, place: *mut u64) -> OnDevice {
        // SAFETY: each method below passes one of the control block's words, which lie in whole aligned pairs.
        unsafe { OnDevice::new(place) }
    }

    /// A word of an entry of the task queue.
    #[inline(always)]
    pub fn task_word(self, entry: u32, word: usize) -> OnDevice {
        self.word(place!(self.flags.tasks[entry as usize % ENTRIES][word % TASK_WORDS]))
    }

    /// An entry's count of completed shares.
    #[inline(always)]
    pub fn completions(self, entry: u32) -> OnDevice {
        self.word(place!(self.flags.completions[entry as usize % ENTRIES]))
    }

    /// Workers leave every lease whose number is below this word.
    #[inline(always)]
    pub fn leave(self) -> OnDevice {
        self.word(place!(self.flags.leave))
    }

    /// Has the workers leave every lease whose number is below `lease`.
    #[inline(always)]
    pub fn dismiss_workers(self, lease: u64) {
        let leave = place!(self.flags.leave);
        // SAFETY: the word is live, and every access to it is relaxed or atomic.
        unsafe { AtomicU64::from_ptr(leave) }.fetch_max(lease, Relaxed);
    }

    #[inline(always)]
    pub fn proposal(self) -> OnDevice {
        self.word(place!(self.flags.proposal))
    }

    #[inline(always)]
    pub fn tally(self) -> OnDevice {
        self.word(place!(self.flags.tally))
    }

    #[inline(always)]
    pub fn add_to_tally(self, change: u64) {
        let tally = place!(self.flags.tally);
        // SAFETY: the word is live, and every access to it is relaxed or atomic.
        unsafe { AtomicU64::from_ptr(tally) }.fetch_add(change, Relaxed);
    }

    /// Notes that a block has faulted, and returns whether it is the first.
    #[inline(always)]
    pub(super) fn claim_fault(self) -> bool {
        let faulted = place!(self.flags.faulted);
        // SAFETY: the word is live, and this swap is the only write to it.
        unsafe { AtomicU32::from_ptr(faulted) }.swap(1, Relaxed) == 0
    }

    /// Whether any block has claimed a fault.
    #[inline(always)]
    pub fn has_faulted(self) -> bool {
        let faulted = place!(self.flags.faulted);
        // SAFETY: the word is live, and PTX treats volatile as relaxed.
        unsafe { faulted.read_volatile() != 0 }
    }

    #[inline(always)]
    pub(super) fn log_cursor(self) -> *mut JournalCursor {
        place!(self.flags.log)
    }

    /// The room for the task of a child that waits for its launch.
    #[inline(always)]
    pub fn waiting_task(self, slot: u32) -> *mut Task {
        place!(self.waiting[slot as usize % (MAX_FLOWS * CHILDREN)])
    }

    /// The room for the arguments of a slot's child, if its task has none.
    #[inline(always)]
    pub fn long_arguments(self, slot: u32) -> *mut u8 {
        place!(self.long_arguments[slot as usize % (MAX_FLOWS * CHILDREN)]).cast()
    }

    /// The first of the two words of a buffer that every block can read.
    #[inline(always)]
    pub fn shared_buffer(self, number: u32) -> OnDevice {
        self.word(place!(self.shared_buffers[number as usize % MAX_SHARED_BUFFERS].address))
    }

    /// The room for a flow's inline slice.
    #[inline(always)]
    pub fn inline_slice(self, flow: u32) -> *mut Chunk {
        place!(self.slices[flow as usize % MAX_FLOWS]).cast()
    }

    /// The room for the result of one share of an entry's child.
    #[inline(always)]
    pub fn result(self, entry: u32, share: u32) -> *mut ChildResult {
        place!(self.results[entry as usize % ENTRIES][share as usize % MAX_SHARES])
    }

    /// The same for a small result: the first of two tagged words.
    #[inline(always)]
    pub fn tagged_result(self, entry: u32, share: u32) -> OnDevice {
        self.word(place!(self.tagged_results[entry as usize % ENTRIES][share as usize % MAX_SHARES][0]))
    }
}

/// The words of the [`TeamArea`](dwell_shared::team::TeamArea), which has the documentation of each.
impl ControlBlockRef {
    #[inline(always)]
    pub fn arrivals(self, step: u32) -> OnDevice {
        self.word(place!(self.team.arrivals[step as usize % 2][0]))
    }

    #[inline(always)]
    pub fn exchange(self, step: u32, word: u32) -> OnDevice {
        self.word(place!(self.team.exchanges[step as usize % 2][word as usize % EXCHANGE_WORDS]))
    }

    #[inline(always)]
    pub fn signals(self, member: u32) -> OnDevice {
        self.word(place!(self.team.signals[member as usize % MAX_SHARES][0]))
    }

    #[inline(always)]
    pub fn wait_of(self, member: u32) -> OnDevice {
        self.word(place!(self.team.waits[member as usize % MAX_SHARES]))
    }

    #[inline(always)]
    pub fn progress(self, word: usize) -> OnDevice {
        self.word(place!(self.team.progress[word.min(2)]))
    }

    #[inline(always)]
    pub fn roll(self) -> OnDevice {
        self.word(place!(self.team.roll))
    }

    /// Raises the roll to `empty` if it is an earlier lease's, and counts one more worker.
    #[inline(always)]
    pub fn enlist(self, empty: u64) {
        let roll = place!(self.team.roll);
        // SAFETY: the word is live, and every access to it is relaxed or atomic.
        let roll = unsafe { AtomicU64::from_ptr(roll) };
        roll.fetch_max(empty, Relaxed);
        roll.fetch_add(1, Relaxed);
    }

    #[inline(always)]
    pub fn closing(self) -> OnDevice {
        self.word(place!(self.team.closing))
    }

    #[inline(always)]
    pub fn crowded(self) -> OnDevice {
        self.word(place!(self.team.crowded))
    }

    #[inline(always)]
    pub fn probe(self) -> OnDevice {
        self.word(place!(self.team.probe))
    }

    #[inline(always)]
    pub fn verdicts(self) -> OnDevice {
        self.word(place!(self.team.verdicts))
    }
}
