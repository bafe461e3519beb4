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

use core::cell::Cell;
use core::hint::cold_path;
use core::mem::offset_of;

use dwell_shared::landing::{self, POLLS};
use dwell_shared::mailbox::{MAX_CLIENTS, Signals};
use dwell_shared::packet::{self, EXPIRES, Header, LINE_WORDS, PacketWord};
use dwell_shared::ring::Position;
use dwell_shared::steps::Atom;

use super::intake::{self, Caller};
use super::seating::{self, EMPTY, Seating};
use crate::collectives::warp;
use crate::context::on_chip::{self, Volatile, field};
use crate::context::{EndpointRole, Layout, MailboxRef};
use crate::hardware;
use crate::primitives::{Chunk, WARP};

/// Cycles between two polls, which is a little under a quarter of a trip.
const GAP: u32 = 540;
/// After a handler of this many cycles, the polls that were under way say nothing of the present.
const OUTDATED: u32 = 1 << 16;
/// A client loses its seat when it has not been served for between this many polls and twice as many.
const EPOCH: u32 = 256;
/// One poll in this many is repeated with system-scope loads.
const BACKSTOP: u32 = 4096;
/// Polls of more lines than this come half as often, or they would queue on the bus.
const LONG: u32 = 16;

const LANES: u32 = WARP as u32;
const ROUND: u32 = POLLS as u32;
/// How many polls of a round have been sent when the signals of the round before are sure to have landed.
const HEEDS_AT: u32 = 2;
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

    /// One field of the copy of the signals. A newer copy may be landing, so lanes can see different values.
    #[inline(always)]
    fn signal<T: bytemuck::Pod>(&self, offset: usize) -> T {
        // SAFETY: each caller gives an aligned offset within the signals, and any bytes are a `T`.
        unsafe { &*on_chip::at::<Cell<T>>(self.landing + landing::SIGNALS + offset) }.get_volatile()
    }

    /// The low halves of the host's command and of its count of queued leases, as this lane sees them.
    #[inline(always)]
    pub fn orders(&self) -> [u32; 2] {
        [offset_of!(Signals, command), offset_of!(Signals, queued)].map(|offset| self.signal(offset))
    }

    #[inline(always)]
    pub fn has_lone_client(&self) -> bool {
        u32::from(self.rhythm.width) == LANES
    }

    #[inline(always)]
    fn has_rung(&self, client: u32) -> bool {
        self.endpoint.request_cursor(client).get().is_behind(self.signal(client as usize))
    }

    /// The clients whose doorbells announce a packet.
    #[inline(always)]
    fn rung(&self) -> u64 {
        seating::clients(|client| self.has_rung(client))
    }

    /// Sends the next poll once it is due, in the place of the oldest.
    #[inline(always)]
    pub fn send_poll(&mut self) {
        let Rhythm { sent, sent_at, .. } = self.rhythm;
        let may_be_long = self.capacity() * LINE_PAIRS > LANES;
        let is_left_out = may_be_long & self.has_lone_client() & (self.target.lines() > LONG) & (sent % 2 == 1);
        let target = if is_left_out { PollTarget::NONE } else { self.target };
        self.rhythm.sent_at = hardware::wait_cycles(sent_at, GAP);
        // SAFETY: each copy is of an aligned pair of the mailbox's words into a chunk of the landing area. Both last until the
        // end of the lease has awaited it.
        let fetch = |wanted, to, from| unsafe { hardware::fetch_from_host_if(wanted, to, from) };
        fetch(target != PollTarget::NONE, self.landed(self.lane), self.source(target.caller(), self.pair));
        if may_be_long && self.has_lone_client() & (target != PollTarget::NONE) {
            self.copy_pairs(target.caller(), LANES..target.lines() * LINE_PAIRS, fetch);
        }
        hardware::commit_fetches();
        // The signals can be slow, since every client writes them. As part of the next poll they hold nothing up.
        self.copy_signals(sent.is_multiple_of(ROUND), fetch);
        self.landed_target().set(target);
        self.rhythm.sent = sent.wrapping_add(1);
    }

    /// Whether a poll of this lease has come back, and with it the signals.
    #[inline(always)]
    pub fn has_polled(&self) -> bool {
        self.rhythm.sent >= ROUND + HEEDS_AT
    }

    /// Whether this is the moment in its round at which new signals have landed.
    #[inline(always)]
    pub fn has_new_signals(&self) -> bool {
        self.rhythm.sent % ROUND == HEEDS_AT
    }

    /// Whether this lane sees a reason to [heed the doorbells](Self::heed_doorbells).
    #[inline(always)]
    pub fn sees_doorbell(&self) -> bool {
        let unseated = !self.state().seating.seated() >> self.lane;
        let wants_seat = |offset: u32| self.has_rung(self.lane + offset) & (unseated >> offset & 1 != 0);
        wants_seat(0) | wants_seat(LANES) | (self.rhythm.sent % EPOCH == HEEDS_AT)
    }

    /// The address of a pair of the words of a client's next packet.
    #[inline(always)]
    fn source(&self, caller: Caller, pair: u32) -> *const u64 {
        self.mailbox.request_word(caller.client, caller.position, 2 * pair as usize).address()
    }

    /// Has `copy` copy this lane's share of some pairs of a packet into the oldest poll's place.
    #[inline(always)]
    fn copy_pairs(&self, caller: Caller, pairs: core::ops::Range<u32>, copy: impl Fn(bool, *mut Chunk, *const u64)) {
        let mut pair = pairs.start + self.lane;
        while pair < pairs.end {
            hardware::keep_rolled();
            copy(true, self.landed(pair), self.source(caller, pair));
            pair += LANES;
        }
    }

    /// Has `copy` copy this lane's share of the signals, if they are `wanted`.
    #[inline(always)]
    fn copy_signals(&self, wanted: bool, copy: impl Fn(bool, *mut Chunk, *const u64)) {
        let offset = self.lane as usize * size_of::<Chunk>();
        let to = on_chip::at(self.landing + landing::SIGNALS + offset);
        copy(wanted & (offset < size_of::<Signals>()), to, self.mailbox.signals_word(offset / 8).address());
    }

    /// Gives seats to the clients whose doorbells have rung, and now and then takes them from idle ones. Returns whether the
    /// [backstop](Self::take_by_loads) is due.
    #[inline(always)]
    pub fn heed_doorbells(&mut self) -> bool {
        let state = self.state();
        let sent = self.rhythm.sent;
        let seated = state.seating.seated();
        // Polls for other seats are wasted, so some must land between two changes.
        let may_change = sent.wrapping_sub(state.seated_at.get()) > ROUND;
        let rung = self.rung();
        let ends_epoch = sent % EPOCH == HEEDS_AT;
        if may_change && (rung & !seated != 0 || ends_epoch && !self.has_lone_client()) {
            let expected = if ends_epoch { state.seating.take_served() } else { seated };
            let served = self.served_client();
            if let Some(width) = state.seating.reseat(rung | 1 << served, expected, served + 1) {
                let firsts = hardware::ballot(self.lane & (width - 1) == 0);
                self.rhythm = Rhythm { width: width as u16, turn: 0, firsts, ..self.rhythm };
                state.seated_at.set(sent);
                self.forget_polls();
                self.aim();
            }
        }
        sent % BACKSTOP == HEEDS_AT
    }

    /// Has the polls that are under way count as empty.
    #[inline(always)]
    fn forget_polls(&self) {
        (0..POLLS).for_each(|poll| self.state().targets[poll][self.lane as usize % WARP].set(PollTarget::NONE));
    }

    /// Waits for the oldest poll, and returns whether it has brought a whole request. Such a request is then in on-chip
    /// memory, and is the endpoint's current one. The next call looks for another in the same poll.
    #[inline(always)]
    pub fn take_landed(&mut self) -> bool {
        let is_current = (self.landed_target().get() == self.target) & (self.target != PollTarget::NONE);
        let earlier_client = self.served_client();
        hardware::await_older_fetches::<{ POLLS - 1 }>();
        let words = self.words(self.lane);
        let fresh = hardware::ballot(is_current & is_of(words, self.target.caller(), self.pair));
        // A packet's first line holds its header.
        let mut found = fresh & fresh >> 1;
        found &= found >> 2 & self.rhythm.firsts;
        if found == 0 {
            return false;
        }
        let later = found & u32::MAX.unbounded_shl(self.rhythm.turn.into());
        let candidates = if later != 0 { later } else { found };
        let chosen = candidates & candidates.wrapping_neg();
        let is_first = chosen == 1 << self.lane;
        let header = Header::from_sides(words[0].side(), words[1].side());
        let lines = self.lines(header);
        let pairs = lines * LINE_PAIRS;
        if (chosen == 1 << (self.lane - self.pair)) & (self.pair < self.capacity() * LINE_PAIRS) {
            self.keep(words, self.pair);
        }
        // Usually the whole packet has come within its seat. That seat's first lane then needs nothing from the others.
        let is_whole = self.capacity() == 1
            || (pairs <= self.rhythm.width.into()) & (!(fresh >> self.lane) & !u32::MAX.unbounded_shl(pairs) == 0);
        let is_plain = is_first & is_whole & (header.id & EXPIRES == 0);
        if hardware::ballot(is_plain) != 0 {
            if is_plain {
                self.rhythm.turn = self.lane as u16 + 1;
                self.post(self.target.caller(), header, lines, earlier_client);
            }
            return true;
        }

        // If this packet is not whole yet, the next poll starts with another seat. A loop over the seats here would have the
        // assembler work all of this part out ahead of the plain case, in registers that a block of 1,024 lanes lacks.
        let first = chosen.trailing_zeros() as usize;
        let target = PollTarget(hardware::shuffle(self.target.0, first));
        let header = warp::shuffle(header, first);
        let lines = self.lines(header);
        self.rhythm.turn = first as u16 + 1;
        let has_landed = self.has_lone_client() && lines <= target.lines();
        let is_taken = self.seldom(|poller| poller.take_long(target.caller(), lines, has_landed));
        if is_taken {
            self.post_landed(target.caller(), header, earlier_client);
        }
        is_taken
    }

    #[inline(always)]
    fn lines(&self, header: Header) -> u32 {
        (packet::lines(header.bytes.into()) as u32).min(self.capacity())
    }

    /// Reads a packet that did not come whole within its seat, or that can expire. It tries once, so a client that stalls halfway holds
    /// nobody up. `has_landed` says that the oldest poll has brought all of it.
    #[inline(always)]
    fn take_long(&mut self, caller: Caller, lines: u32, has_landed: bool) -> bool {
        let pairs = lines * LINE_PAIRS;
        if !has_landed {
            hardware::warp_barrier();
            self.landed_target().set(PollTarget::NONE);
            // SAFETY: as in `send_poll`.
            self.copy_pairs(caller, 0..pairs, |_, to, from| unsafe { hardware::fetch_from_host_if(true, to, from) });
            hardware::await_fetches();
        }
        self.keep_landed(caller, pairs)
    }

    /// Keeps a packet that starts at the oldest poll's place, and returns whether all of it had arrived.
    #[inline(always)]
    fn keep_landed(&self, caller: Caller, pairs: u32) -> bool {
        let mut is_fresh = true;
        let mut pair = self.lane;
        while pair < pairs {
            let words = self.words(pair);
            self.keep(words, pair);
            is_fresh &= is_of(words, caller, pair);
            pair += LANES;
        }
        hardware::ballot(!is_fresh) == 0
    }

    /// The backstop: reads the signals with system-scope loads, and then the next packet of a client that has rung. It returns
    /// as [`take_landed`](Self::take_landed) does.
    #[inline(always)]
    pub fn take_by_loads(&mut self) -> bool {
        // SAFETY: each copy is of an aligned pair of the mailbox's words into a chunk of the landing area, which no copy is
        // about to write.
        let load = |wanted, to: *mut Chunk, from| unsafe {
            if wanted {
                to.cast::<[u64; 2]>().write(hardware::bus_load_pair(from));
            }
        };
        let earlier_client = self.served_client();
        hardware::await_fetches();
        self.copy_signals(true, load);
        hardware::warp_barrier();
        let rung = self.rung();
        if rung == 0 {
            return false;
        }
        let caller = Caller::new(self.endpoint, seating::first_from(earlier_client + 1, rung));
        self.landed_target().set(PollTarget::NONE);
        self.copy_pairs(caller, 0..LINE_PAIRS, load);
        hardware::warp_barrier();
        let [first, second] = self.words(0);
        let header = Header::from_sides(first.side(), second.side());
        let lines = self.lines(header);
        self.copy_pairs(caller, LINE_PAIRS..lines * LINE_PAIRS, load);
        hardware::warp_barrier();
        let is_whole = self.keep_landed(caller, lines * LINE_PAIRS);
        if is_whole {
            self.post_landed(caller, header, earlier_client);
        }
        is_whole
    }

    /// Two words of the oldest poll's place.
    #[inline(always)]
    fn words(&self, index: u32) -> [PacketWord; 2] {
        // SAFETY: the place has a chunk for each lane, and room for the longest request. Its copies have landed.
        bytemuck::cast(unsafe { self.landed(index).read() }.0)
    }

    /// Puts the payloads of a packet's pair in the request's place. The pair must be within the longest request.
    #[inline(always)]
    fn keep(&self, words: [PacketWord; 2], pair: u32) {
        let payloads = u64::from(words[0].payload()) | u64::from(words[1].payload()) << 32;
        // SAFETY: the place has room for the longest request, and no handler is reading it.
        unsafe { on_chip::at::<u64>(self.layout.request).add(pair as usize).write(payloads) };
    }

    /// Posts a packet that starts at the oldest poll's place, and that may have expired.
    #[inline(always)]
    fn post_landed(&self, caller: Caller, header: Header, earlier_client: u32) {
        let side = |word: usize| self.words(word as u32 / 2)[word % 2].side();
        self.post(caller, caller.check_expiry(self.mailbox, header, side), self.lines(header), earlier_client);
    }

    /// As [`Caller::post`]. `earlier_client` is that of the request before.
    #[inline(always)]
    fn post(&self, caller: Caller, header: Header, lines: u32, earlier_client: u32) {
        let state = self.state();
        caller.post(self.endpoint, self.mailbox, header, lines);
        state.rhythm.set(self.rhythm);
        state.seating.note_served(caller.client);
        if self.capacity() > 1 {
            state.windows[caller.client as usize % MAX_CLIENTS].set(lines as u8);
        }
        if caller.client != earlier_client {
            self.mailbox.served_client().store(caller.client.into());
        }
    }

    /// Ends the lease. The next one starts with the first client whose doorbell has rung, after the last one served.
    #[inline(always)]
    pub fn post_leaving(&self) {
        let served = self.served_client();
        intake::post_leaving(self.endpoint, seating::first_from(served + 1, self.rung() | 1 << served));
    }
}

/// Whether two words are a pair of a client's next packet, and not those of the lap before.
#[inline(always)]
fn is_of(words: [PacketWord; 2], caller: Caller, pair: u32) -> bool {
    let lap = caller.position.lap(2 * pair as usize);
    (words[0].lap() == lap) & (words[1].lap() == lap)
}

/// Makes what the host wrote before a request that has landed visible to this block, for far less than a fence. The first warp
/// would wait for its polls, so another should call it.
#[inline(always)]
pub fn acquire_buffers(layout: Layout) {
    // SAFETY: the request's place has a word at least.
    unsafe { hardware::acquire_landed(on_chip::at(layout.request)) }
}
