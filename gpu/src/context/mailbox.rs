//! The device's view of the mailbox.
//!
//! Every index is reduced to its array's length. That costs nothing where the compiler knows its range, and one instruction
//! elsewhere.

use dwell_shared::control_block::MAX_FLOWS;
use dwell_shared::events::EVENT_WORDS;
use dwell_shared::journal::Journal;
use dwell_shared::mailbox::{Fault, MAX_CLIENTS, RingPair, ServiceMailbox, Signals};
use dwell_shared::packet::MAX_METHODS;
use dwell_shared::ring::Position;

use crate::hardware::{self, OnHost};

/// The address of the service's mailbox, which outlives every lease.
#[derive(Clone, Copy, PartialEq)]
#[repr(transparent)]
pub struct MailboxRef(*mut ServiceMailbox);

/// Defines a method for each of some words of the mailbox.
macro_rules! words {
    ($(fn $name:ident($($argument:ident: $type:ty),*) => [$($place:tt)*];)*) => {$(
        #[inline(always)]
        pub fn $name(self, $($argument: $type),*) -> OnHost {
            // SAFETY: a `MailboxRef` points to a live mailbox in mapped memory, and the place is one of its words.
            unsafe { OnHost::new((&raw mut (*self.0).$($place)*).cast()) }
        }
    )*};
}

impl MailboxRef {
    /// `address` must be that of a mailbox which outlives the lease.
    #[inline(always)]
    pub unsafe fn new(address: u64) -> Self {
        Self(address as *mut ServiceMailbox)
    }

    #[inline(always)]
    pub fn address(self) -> u64 {
        self.0 as u64
    }

    words! {
        fn command() => [signals.command];
        fn clock() => [signals.clock];
        fn events_taken() => [signals.events_taken];
        fn events_patience() => [signals.events_patience];
        fn lines_taken(journal: Journal) => [signals.lines_taken[journal.index]];

        fn entered() => [status.entered];
        fn left() => [status.left];
        fn pause() => [status.pause];
        fn events_lost() => [status.events_lost];
        fn events_wait() => [status.events_wait];
        fn lines_lost(journal: Journal) => [status.lines_lost[journal.index]];

        fn served_client() => [activity.client];
        fn taken(client: u32) => [activity.taken[client as usize % MAX_CLIENTS]];
        fn awaited_by(flow: u32) => [activity.flows[flow as usize % MAX_FLOWS]];
        fn fault_raised() => [fault.raised];

        fn request_word(client: u32, packet: Position, index: usize) =>
            [rings[client as usize % MAX_CLIENTS].requests.0[packet.slot(index)]];
        fn reply_word(client: u32, packet: Position, index: usize) =>
            [rings[client as usize % MAX_CLIENTS].replies.0[packet.slot(index)]];
        fn event_word(slot: usize) => [events.0[slot % EVENT_WORDS]];
        fn method_requests(method: usize) => [times[method % MAX_METHODS][0]];
        fn method_time(method: usize) => [times[method % MAX_METHODS][1]];
    }

    /// A word of the journals. `index` must be below `JOURNAL_WORDS`, which is no power of two.
    #[inline(always)]
    pub(super) unsafe fn journal_word(self, index: usize) -> OnHost {
        // SAFETY: the mailbox is live, and the index is within its journals.
        unsafe { OnHost::new((&raw mut (*self.0).journals).cast::<u64>().add(index)) }
    }

    /// A word of the host's signals.
    #[inline(always)]
    pub fn signals_word(self, index: usize) -> OnHost {
        // SAFETY: the mailbox is live, and the index is within its signals, which are whole words.
        unsafe { OnHost::new((&raw mut (*self.0).signals).cast::<u64>().add(index % (size_of::<Signals>() / 8))) }
    }

    /// Reads 32 bits of the host's signals.
    #[inline(always)]
    pub fn read_signals(self, half_word: u32) -> u32 {
        let half_word = half_word as usize % (size_of::<Signals>() / size_of::<u32>());
        // SAFETY: the mailbox is live, and the index is within its signals, which are whole words.
        unsafe { hardware::bus_load_half((&raw const (*self.0).signals).cast::<u32>().add(half_word)) }
    }

    #[inline(always)]
    pub(super) fn fault_record(self) -> *mut Fault {
        // SAFETY: the mailbox is live, and only an address is taken.
        unsafe { &raw mut (*self.0).fault }
    }

    /// The space of the rings, which a raw kernel shares with the host as it likes.
    #[inline(always)]
    pub fn ring_space(self) -> *const [RingPair; MAX_CLIENTS] {
        // SAFETY: the mailbox is live, and only an address is taken.
        unsafe { &raw const (*self.0).rings }
    }
}
