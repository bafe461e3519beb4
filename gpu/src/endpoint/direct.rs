//! Taking requests from the rings. The first warp does it, with one word to a lane.
//!
//! A poll is one trip over the bus. It reads as much of the *hot* client's next packet as its last one had, up to 1 KiB, and
//! beside it all the host's signals. A request from the hot client therefore takes one trip, however many others are
//! connected. Another client's doorbell makes that client the hot one.
//!
//! Between requests everything is kept in the block context, which leaves the registers to the handler.

use dwell_shared::mailbox::{LEAVE, MAX_CLIENTS, RUN, Taken};
use dwell_shared::packet::{self, EXPIRED, EXPIRES, Header, LINE_WORDS, PacketWord, SIDE_BITS};
use dwell_shared::ring::Position;
use dwell_shared::steps::{self, Atom};
use dwell_shared::tagged::PAYLOAD_BYTES;

use crate::collectives::warp;
use crate::context::on_chip::{self, field};
use crate::context::{CurrentRequest, EndpointRole, LEAVING, Layout, MailboxRef, UNPACED};
use crate::hardware;
use crate::primitives::{Fold, WARP};

/// Doorbells that one lane watches.
const DOORBELLS: u32 = 4;
/// The lanes that watch doorbells. The others read the command.
const DOORBELL_LANES: u32 = MAX_CLIENTS as u32 / DOORBELLS;
/// Counts are 32-bit here, since a GPU takes two instructions for a `usize`.
const LANES: u32 = WARP as u32;
const NOBODY: u32 = u32::MAX;
/// Loads that each lane keeps in flight for a long packet, beside its first. The warp's loads together are a *run*.
const DEPTH: usize = 7;

const _: () = assert!(DOORBELL_LANES < LANES);

/// What this lane saw at a poll, beside the ring.
#[derive(Clone, Copy)]
pub struct Signal {
    /// Four doorbells, or the command.
    pub word: u32,
    /// Whether the deadline had passed.
    pub expired: bool,
}

/// What the signals said.
#[derive(Clone, Copy, PartialEq)]
pub enum Heard {
    Nothing,
    /// Another client has rung, and is now the hot one.
    Doorbell,
    /// The deadline has passed, or the command is no longer to run.
    Stop,
}

/// Words in a packet of `bytes`.
#[inline(always)]
fn words(bytes: u32) -> u32 {
    (packet::lines(bytes as u16 as usize) * LINE_WORDS) as u32
}

/// One lane's part in polling. All 32 lanes call each method together.
pub struct Poller {
    endpoint: EndpointRole,
    mailbox: MailboxRef,
    layout: Layout,
    lane: u32,
    /// The hot client, and where its next request and reply start.
    client: u32,
    position: Position,
    reply_at: Position,
    /// Words that a poll reads.
    window: u32,
}

impl Poller {
    /// Turns to the client of the last request.
    ///
    /// # Safety
    ///
    /// The lane must be of the first warp, `layout` must be the service's, and no handler may run while the poller lives.
    #[inline(always)]
    pub unsafe fn new(endpoint: EndpointRole, mailbox: MailboxRef, layout: Layout) -> Self {
        let CurrentRequest { client, bytes, .. } = endpoint.request().get();
        let lane = hardware::lane() as u32;
        let mut poller = Self {
            endpoint,
            mailbox,
            layout,
            lane,
            client: 0,
            position: Position(0),
            reply_at: Position(0),
            window: 0,
        };
        poller.turn_to(client.into(), words(bytes));
        poller
    }

    #[inline(always)]
    pub fn is_first_lane(&self) -> bool {
        self.lane == 0
    }

    /// Polls once, and gives the signals and whether a whole request came. Such a request is then in on-chip memory, and is
    /// the endpoint's current one. `misses` is how many polls have found nothing since the last reply.
    #[inline(always)]
    pub fn poll(&mut self, deadline: u64, misses: u32) -> (Signal, bool) {
        let read_signal = || Signal {
            word: self.mailbox.read_signals(self.lane.min(DOORBELL_LANES)),
            expired: hardware::now() >= deadline,
        };
        let is_long = self.window > LANES;
        let rest = if is_long { self.load_run(LANES, self.window) } else { [PacketWord(0); DEPTH] };
        let (word, signal) = if self.layout.has_flows() {
            // An acquiring load spares a flow the fence for its buffers. It holds up later loads, so it comes last.
            let signal = read_signal();
            (self.load(self.lane, self.window, true), signal)
        } else {
            (self.load(self.lane, self.window, false), read_signal())
        };
        let first_stale = if is_long { self.keep_run(rest, LANES, self.window) } else { u32::MAX };
        let Some(header) = self.accept(word, first_stale) else { return (signal, false) };
        self.post(header, word, misses);
        (signal, true)
    }

    #[inline(always)]
    fn turn_to(&mut self, client: u32, expected_words: u32) {
        self.position = self.endpoint.request_cursor(client).get();
        self.reply_at = self.endpoint.reply_cursor(client).get();
        self.client = client;
        self.expect(expected_words);
    }

    #[inline(always)]
    fn expect(&mut self, words: u32) {
        self.window = words.clamp(LINE_WORDS as u32, self.capacity().min(LANES * (1 + DEPTH as u32)));
    }

    /// Words in the service's longest request.
    #[inline(always)]
    fn capacity(&self) -> u32 {
        ((self.layout.reply - self.layout.request) / PAYLOAD_BYTES) as u32
    }

    /// Gives the header of the hot client's next packet if all of it has arrived. `word` is this lane's first from the poll,
    /// and `first_stale` is the index of the first of its others that was stale.
    #[inline(always)]
    fn accept(&mut self, word: PacketWord, first_stale: u32) -> Option<Header> {
        let polled = self.window;
        let stale = hardware::ballot(!self.keep(word, self.lane, polled));
        let header = Header::from_sides(hardware::shuffle(word.side(), 0), hardware::shuffle(word.side(), 1));
        // The first line holds the header.
        if stale as u8 != 0 {
            return None;
        }
        let words = words(header.bytes.into()).min(self.capacity());
        self.expect(words);
        let is_whole_so_far = (stale == 0 || stale.trailing_zeros() >= words)
            && (words <= LANES || hardware::ballot(first_stale < words) == 0);
        (is_whole_so_far && (words <= polled || self.read_rest(polled, words))).then_some(header)
    }

    /// Reads the packet's words from `first` on, and returns whether all had arrived. It tries once, so a client that stalls
    /// halfway holds nobody up.
    #[inline(always)]
    fn read_rest(&self, mut first: u32, words: u32) -> bool {
        let mut fresh = true;
        while first < words {
            fresh &= self.keep_run(self.load_run(first, words), first, words) >= words;
            first += DEPTH as u32 * LANES;
        }
        hardware::ballot(!fresh) == 0
    }

    /// This lane's words of the run from `first`, as far as they are below `end`.
    #[inline(always)]
    fn load_run(&self, first: u32, end: u32) -> [PacketWord; DEPTH] {
        // Read afresh, or every word's address and lap would be kept in registers from poll to poll.
        let lane = hardware::lane() as u32;
        core::array::from_fn(|round| match first + round as u32 * LANES {
            start if start < self.capacity() => self.load(start + lane, end, false),
            _ => PacketWord(0),
        })
    }

    /// Keeps a run's words, and gives the index of this lane's first stale one, or `u32::MAX`.
    #[inline(always)]
    fn keep_run(&self, loaded: [PacketWord; DEPTH], first: u32, end: u32) -> u32 {
        let lane = hardware::lane() as u32;
        let mut stale = u32::MAX;
        for (round, &word) in loaded.iter().enumerate() {
            let start = first + round as u32 * LANES;
            if start < self.capacity() && !self.keep(word, start + lane, end) {
                stale = stale.min(start + lane);
            }
        }
        stale
    }

    /// Word `index` of the hot client's next packet, if that is below `end`.
    #[inline(always)]
    fn load(&self, index: u32, end: u32, acquires: bool) -> PacketWord {
        PacketWord(self.mailbox.request_word(self.client, self.position, index as usize).load_if(index < end, acquires))
    }

    /// Puts a loaded word's payload in the request's place, and returns false if the word is below `end` and stale.
    #[inline(always)]
    fn keep(&self, word: PacketWord, index: u32, end: u32) -> bool {
        if index < end {
            // SAFETY: no `end` is above `capacity`, which is the size of the request's place, and no handler is reading that.
            unsafe { on_chip::at::<u32>(self.layout.request).add(index as usize).write(word.payload()) };
        }
        (index >= end) | (word.lap() == self.position.lap(index as usize))
    }

    /// Whether the hot client has rung for another request.
    #[inline(always)]
    pub fn has_more(&self, signal: Signal) -> bool {
        let doorbells = hardware::shuffle(signal.word, (self.client / DOORBELLS) as usize);
        self.position.is_behind((doorbells >> (self.client % DOORBELLS * 8)) as u8)
    }

    /// Judges a poll's signals, and turns to the next client whose doorbell has rung, if there is one.
    #[inline(always)]
    pub fn heed(&mut self, signal: Signal) -> Heard {
        // Of this lane's clients that have rung, the distance to the first that comes after the hot one.
        let mut nearest = NOBODY;
        for (i, doorbell) in signal.word.to_le_bytes().iter().enumerate() {
            let client = self.lane % DOORBELL_LANES * DOORBELLS + i as u32;
            let has_rung = self.endpoint.request_cursor(client).get().is_behind(*doorbell);
            if has_rung & (client != self.client) & (self.lane < DOORBELL_LANES) {
                nearest = nearest.min(client.wrapping_sub(self.client) % MAX_CLIENTS as u32);
            }
        }
        let must_stop = signal.expired | self.reads_command() & (u64::from(signal.word) != RUN);
        if hardware::ballot(must_stop | (nearest != NOBODY)) == 0 {
            return Heard::Nothing;
        }
        let nearest = warp::fold(Fold::Min, nearest);
        if nearest != NOBODY {
            self.turn_to((self.client + nearest) % MAX_CLIENTS as u32, LANES);
            self.mailbox.served_client().store(self.client.into());
        }
        if hardware::ballot(must_stop) == 0 { Heard::Doorbell } else { Heard::Stop }
    }

    /// Whether the command was to leave at once.
    #[inline(always)]
    pub fn is_told_to_leave(&self, signal: Signal) -> bool {
        hardware::ballot(self.reads_command() & (u64::from(signal.word) == LEAVE)) != 0
    }

    #[inline(always)]
    fn reads_command(&self) -> bool {
        self.lane >= DOORBELL_LANES
    }

    /// Tells the host that the request has been taken, and makes it the current one. `word` is this lane's from the poll.
    ///
    /// Every lane writes the same values, which is faster than a branch. The warp has voted since it last read them.
    #[inline(always)]
    fn post(&self, header: Header, word: PacketWord, misses: u32) {
        let Header { mut method, bytes, id } = header;
        let taken = self.mailbox.taken(self.client);
        let note = |method| bytemuck::cast(Taken { method, reached: self.position.after(0), id });
        if id & EXPIRES != 0 {
            let now = steps::claim(taken, note(method), self.mailbox.clock());
            let [low, high] = [2, 3].map(|lane| u64::from(hardware::shuffle(word.side(), lane)));
            if hardware::ballot(now >= high << SIDE_BITS | low) != 0 {
                method = EXPIRED;
            }
        }
        taken.store(note(method));
        hardware::taken(self.client << 16 | u32::from(self.position.0));
        self.endpoint.request().set(CurrentRequest {
            method: method.into(),
            bytes: bytes.into(),
            id,
            client: self.client as u16,
            reply_at: self.reply_at,
        });
        field!(self.endpoint.pacer(), misses).set(misses);
    }

    /// Makes [`LEAVING`] the current request. The next lease starts with the same hot client.
    #[inline(always)]
    pub fn post_leaving(&self) {
        if self.is_first_lane() {
            field!(self.endpoint.request(), method).set(LEAVING);
            field!(self.endpoint.request(), client).set(self.client as u16);
            field!(self.endpoint.pacer(), misses).set(UNPACED);
            self.endpoint.left_at().set(hardware::now());
        }
    }
}
