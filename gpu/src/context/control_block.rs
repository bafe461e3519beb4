//! The device's view of the control block. Every index is reduced to its array's length.

use core::ptr::NonNull;

use dwell_shared::control_block::{CHILDREN, ChildResult, ControlBlock, MAX_FLOWS, MAX_SHARES};
use dwell_shared::journal::JournalCursor;
use dwell_shared::task_queue::{ENTRIES, TASK_WORDS, Task};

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
        // SAFETY: the word is live, and this swap is the only access to it.
        unsafe { AtomicU32::from_ptr(faulted) }.swap(1, Relaxed) == 0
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
