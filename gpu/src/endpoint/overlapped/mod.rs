//! Taking requests with several polls under way at once. The first warp does it, with two words to a lane.
//!
//! A poll is an asynchronous copy into the [landing area](dwell_shared::landing), of the next packet of every client that has a
//! [seat](super::seating). The polls are evenly spaced over one trip on the bus, so a request waits at most a quarter of a trip
//! for the next. Four make a *round*, in which the host's signals are read once.
//!
//! PTX does not promise that such a copy sees the host's writes. The host therefore allows this only on GPUs where that has
//! been tested, and now and then a poll is repeated with system-scope loads.
//!
//! A lone warp takes about 20 cycles for each branch or vote. So the way from one poll to the next, and from a poll to the
//! handler, has as few of those as can be.

mod sending;
mod signals;
mod taking;

use core::cell::Cell;
use core::hint::cold_path;

use dwell_shared::landing::{self, POLLS};
use dwell_shared::mailbox::MAX_CLIENTS;
use dwell_shared::packet::{self, LINE_WORDS};
use dwell_shared::ring::Position;
use dwell_shared::steps::Atom;

use super::intake::Caller;
use super::seating::{EMPTY, Seating};
use crate::context::on_chip::{self, field};
use crate::context::{EndpointRole, Layout, MailboxRef};
use crate::hardware;
use crate::primitives::{Chunk, WARP};

/// Cycles between two polls, which is a little under a quarter of a trip.
const GAP: u32 = 540;
/// After a handler of this many cycles, the polls that were under way say nothing of the present.
const OUTDATED: u32 = 1 << 16;

const LANES: u32 = WARP as u32;
const ROUND: u32 = POLLS as u32;
/// The pairs of words in a line. A lane copies and checks one pair at a time.
const LINE_PAIRS: u32 = LINE_WORDS as u32 / 2;

const _: () = assert!(size_of::<PollerState>() <= landing::SIGNALS);

/// What one lane reads in a poll. From the top it has a client, the lines to read of its packet, and where that starts.
#[derive(Clone, Copy, PartialEq)]
#[repr(transparent)]
struct PollTarget(u32);

impl PollTarget {
    /// That of a lane which reads nothing.
    const NONE: Self = Self(u32::MAX);

    #[inline(always)]
    fn caller(self) -> Caller {
        Caller { client: self.0 >> 24, position: Position(self.0 as u16) }
    }

    #[inline(always)]
    fn lines(self) -> u32 {
        self.0 >> 16 & 0xff
    }
}

/// What every lane has in registers while it polls.
#[derive(Clone, Copy)]
#[repr(C, align(16))]
struct Rhythm {
    /// How many polls this lease has sent, wrapping.
    sent: u32,
    /// The cycle at which it sent the last.
    sent_at: u32,
    /// The lanes in a seat.
    width: u16,
    /// The lane from which it looks for requests, which is past the seat of the last one.
    turn: u16,
    /// A bit for the first lane of each seat.
    firsts: u32,
}

/// The start of the landing area. Lanes that write one field write the same value, and vote between reading and writing it.
#[repr(C)]
struct PollerState {
    rhythm: Cell<Rhythm>,
    /// What each lane has read in each poll that is under way.
    targets: [[Cell<PollTarget>; WARP]; POLLS],
    seating: Seating,
    /// The count of polls when the seats last changed.
    seated_at: Cell<u32>,
    /// The lines in each client's last packet, which is how much of its next a poll reads.
    windows: [Cell<u8>; MAX_CLIENTS],
}

/// One lane's part in polling. All 32 lanes call each method together.
pub struct OverlappedPoller {
    endpoint: EndpointRole,
    mailbox: MailboxRef,
    layout: Layout,
    /// The offset of the landing area.
    landing: usize,
    lane: u32,
    rhythm: Rhythm,
    /// What this lane reads now, and which pair of that packet is its own.
    target: PollTarget,
    pair: u32,
}

impl OverlappedPoller {
    /// Clears the landing area at the start of a lease. The client of the last request has the only seat.
    ///
    /// # Safety
    ///
    /// As for [`resume`](Self::resume).
    #[inline(always)]
    pub unsafe fn prepare(endpoint: EndpointRole, mailbox: MailboxRef, landing: usize) {
        // SAFETY: the landing area starts with the state, which is all cells that this sets, and then has the signals.
        let (state, signals) = unsafe {
            (&*on_chip::at::<PollerState>(landing), &*on_chip::at::<[Cell<u32>; WARP]>(landing + landing::SIGNALS))
        };
        let request = endpoint.request().get();
        let client = u32::from(request.client) % MAX_CLIENTS as u32;
        let lane = hardware::lane() % WARP;
        let lines = packet::lines(request.bytes as u16 as usize) as u8;
        state.rhythm.set(Rhythm {
            sent: 0,
            sent_at: hardware::cycles().wrapping_sub(GAP),
            width: WARP as u16,
            turn: 0,
            firsts: 1,
        });
        (0..POLLS).for_each(|poll| state.targets[poll][lane].set(PollTarget::NONE));
        state.seating.start_with(client);
        state.seated_at.set(0u32.wrapping_sub(ROUND));
        state.windows[lane].set(lines);
        state.windows[lane + WARP].set(lines);
        signals[lane].set(0);
        mailbox.served_client().store(client.into());
    }

    /// Goes on where the poller stopped for the last request.
    ///
    /// # Safety
    ///
    /// The lane must be of the first warp, `layout` must be the service's, and no handler may run while the poller lives.
    /// `landing` must be the offset of the lease's landing area.
    #[inline(always)]
    pub unsafe fn resume(endpoint: EndpointRole, mailbox: MailboxRef, layout: Layout, landing: usize) -> Self {
        // SAFETY: the landing area starts with the state, which `prepare` has filled.
        let rhythm = unsafe { &*on_chip::at::<PollerState>(landing) }.rhythm.get();
        let lane = hardware::lane() as u32 % LANES;
        let mut poller = Self { endpoint, mailbox, layout, landing, lane, rhythm, target: PollTarget::NONE, pair: 0 };
        poller.aim();
        if hardware::ballot(hardware::cycles().wrapping_sub(rhythm.sent_at) > OUTDATED) != 0 {
            cold_path();
            // The next poll starts a round, so that a stop is seen before further long handlers.
            hardware::await_fetches();
            poller.forget_polls();
            poller.rhythm.sent = rhythm.sent.wrapping_add(ROUND - 1) / ROUND * ROUND;
        }
        poller
    }

    /// Runs a step that few polls need. It reads the lane's number afresh, so that the compilers hold nothing for it in
    /// registers from one poll to the next.
    #[inline(always)]
    pub fn seldom<T>(&mut self, step: impl FnOnce(&mut Self) -> T) -> T {
        let lane = core::mem::replace(&mut self.lane, hardware::lane() as u32 % LANES);
        let result = step(self);
        self.lane = lane;
        result
    }

    /// Works out what this lane is to read.
    #[inline(always)]
    fn aim(&mut self) {
        let client = self.state().seating.client_of(self.lane);
        let position = self.endpoint.request_cursor(client.into()).get();
        let lines = u32::from(self.state().windows[usize::from(client) % MAX_CLIENTS].get()).clamp(1, self.capacity());
        self.pair = self.lane & (u32::from(self.rhythm.width) - 1);
        let target = PollTarget(u32::from(client) << 24 | lines << 16 | u32::from(position.0));
        self.target = if (client != EMPTY) & (self.pair < lines * LINE_PAIRS) { target } else { PollTarget::NONE };
    }

    #[inline(always)]
    fn state(&self) -> &'static PollerState {
        // SAFETY: `resume` requires a landing area, which starts with the state.
        unsafe { &*on_chip::at(self.landing) }
    }

    #[inline(always)]
    fn served_client(&self) -> u32 {
        u32::from(field!(self.endpoint.request(), client).get()) % MAX_CLIENTS as u32
    }

    /// Lines in the service's longest request.
    #[inline(always)]
    fn capacity(&self) -> u32 {
        ((self.layout.reply - self.layout.request) / packet::LINE_PAYLOAD) as u32
    }

    /// Where chunk `index` of the oldest poll lands, and then that of the next.
    #[inline(always)]
    fn landed(&self, index: u32) -> *mut Chunk {
        let start = self.rhythm.sent % ROUND * landing::poll_bytes(self.capacity() as usize) as u32;
        on_chip::at(self.landing + landing::PACKETS + (start + index * size_of::<Chunk>() as u32) as usize)
    }

    /// What this lane has read in the oldest poll, and then in the next.
    #[inline(always)]
    fn landed_target(&self) -> &'static Cell<PollTarget> {
        &self.state().targets[(self.rhythm.sent % ROUND) as usize][self.lane as usize % WARP]
    }

    #[inline(always)]
    pub fn has_lone_client(&self) -> bool {
        u32::from(self.rhythm.width) == LANES
    }

    /// Has the polls that are under way count as empty.
    #[inline(always)]
    fn forget_polls(&self) {
        (0..POLLS).for_each(|poll| self.state().targets[poll][self.lane as usize % WARP].set(PollTarget::NONE));
    }
}

/// Makes what the host wrote before a request that has landed visible to this block, for far less than a fence. The first warp
/// would wait for its polls, so another should call it.
#[inline(always)]
pub fn acquire_buffers(layout: Layout) {
    // SAFETY: the request's place has a word at least.
    unsafe { hardware::acquire_landed(on_chip::at(layout.request)) }
}
