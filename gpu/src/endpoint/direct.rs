//! Taking requests with one poll at a time, which any GPU can. The first warp does it, with one word to a lane.
//!
//! A poll is one trip over the bus. It reads as much of the *hot* client's next packet as its last one had, up to 1 KiB, and
//! beside it all the host's signals. A request from the hot client therefore takes one trip, however many others are
//! connected. Another client's doorbell makes that client the hot one.
//!
//! Between requests everything is kept in the block context, which leaves the registers to the handler.

use core::mem::offset_of;

use dwell_shared::mailbox::{MAX_CLIENTS, RUN, Signals};
use dwell_shared::packet::{self, Header, LINE_WORDS, PacketWord};
use dwell_shared::steps::Atom;
use dwell_shared::tagged::PAYLOAD_BYTES;

use super::intake::{self, Caller};
use crate::collectives::warp;
use crate::context::on_chip::{self, field};
use crate::context::{CurrentRequest, EndpointRole, Layout, MailboxRef};
use crate::hardware;
use crate::primitives::{Fold, WARP};

/// Doorbells that one lane watches.
const DOORBELLS: u32 = 4;
/// Each lane reads half a word of the signals. These have the doorbells.
const DOORBELL_LANES: u32 = MAX_CLIENTS as u32 / DOORBELLS;
const COMMAND_LANE: u32 = (offset_of!(Signals, command) / size_of::<u32>()) as u32;
const QUEUED_LANE: u32 = (offset_of!(Signals, queued) / size_of::<u32>()) as u32;
/// Counts are 32-bit here, since a GPU takes two instructions for a `usize`.
const LANES: u32 = WARP as u32;
const NOBODY: u32 = u32::MAX;
/// Loads that each lane keeps in flight for a long packet, beside its first. The warp's loads together are a *run*.
const DEPTH: usize = 7;

const _: () = assert!(size_of::<Signals>() == WARP * size_of::<u32>());

/// What this lane saw at a poll, beside the ring.
#[derive(Clone, Copy)]
pub struct Signal {
    /// Four doorbells, the command, or the count of queued leases.
    pub word: u32,
    /// Whether the lease's end had come.
    pub expired: bool,
}

/// What the signals said.
#[derive(Clone, Copy, PartialEq)]
pub enum Heard {
    Nothing,
    /// Another client has rung, and is now the hot one.
    Doorbell,
    /// The lease's end has come, or the command is no longer to run.
    Stop,
}

/// Words in a packet of `bytes`.
#[inline(always)]
fn words(bytes: u32) -> u32 {
    (packet::lines(bytes as u16 as usize) * LINE_WORDS) as u32
}

/// One lane's part in polling. All 32 lanes call each method together.
pub struct DirectPoller {
    endpoint: EndpointRole,
    mailbox: MailboxRef,
    layout: Layout,
    lane: u32,
    hot: Caller,
    /// Words that a poll reads.
    window: u32,
}

impl DirectPoller {
    /// Turns to the client of the last request.
    ///
    /// # Safety
    ///
    /// The lane must be of the first warp, `layout` must be the service's, and no handler may run while the poller lives.
    #[inline(always)]
    pub unsafe fn new(endpoint: EndpointRole, mailbox: MailboxRef, layout: Layout) -> Self {
        let CurrentRequest { client, bytes, .. } = endpoint.request().get();
        let lane = hardware::lane() as u32;
        let mut poller = Self { endpoint, mailbox, layout, lane, hot: Caller::new(endpoint, client.into()), window: 0 };
        poller.expect(words(bytes));
        poller
    }

    /// Polls once, and gives this lane's word of the signals and whether a whole request came. Such a request is then in
    /// on-chip memory, and is the endpoint's current one. `misses` is how many polls have found nothing since the last reply.
    #[inline(always)]
    pub fn poll(&mut self, misses: u32) -> (u32, bool) {
        let read_signal = || {
            self.mailbox.read_signals(if self.lane == QUEUED_LANE { QUEUED_LANE } else { self.lane.min(COMMAND_LANE) })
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
        let lines = words(header.bytes.into()) / LINE_WORDS as u32;
        let header = self.hot.check_expiry(self.mailbox, header, |lane| hardware::shuffle(word.side(), lane));
        self.hot.post(self.endpoint, self.mailbox, header, lines);
        field!(self.endpoint.pacer(), misses).set(misses);
        (signal, true)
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
        PacketWord(
            self.mailbox
                .request_word(self.hot.client, self.hot.position, index as usize)
                .load_if(index < end, acquires),
        )
    }

    /// Puts a loaded word's payload in the request's place, and returns false if the word is below `end` and stale.
    #[inline(always)]
    fn keep(&self, word: PacketWord, index: u32, end: u32) -> bool {
        if index < end {
            // SAFETY: no `end` is above `capacity`, which is the size of the request's place, and no handler is reading that.
            unsafe { on_chip::at::<u32>(self.layout.request).add(index as usize).write(word.payload()) };
        }
        (index >= end) | (word.lap() == self.hot.position.lap(index as usize))
    }

    /// Judges a poll's signals, and turns to the next client whose doorbell has rung, if there is one.
    #[inline(always)]
    pub fn heed(&mut self, signal: Signal) -> Heard {
        // Of this lane's clients that have rung, the distance to the first that comes after the hot one.
        let mut nearest = NOBODY;
        for (i, doorbell) in signal.word.to_le_bytes().iter().enumerate() {
            let client = self.lane % DOORBELL_LANES * DOORBELLS + i as u32;
            let has_rung = self.endpoint.request_cursor(client).get().is_behind(*doorbell);
            if has_rung & (client != self.hot.client) & (self.lane < DOORBELL_LANES) {
                nearest = nearest.min(client.wrapping_sub(self.hot.client) % MAX_CLIENTS as u32);
            }
        }
        let must_stop = signal.expired | self.command(signal.word).is_some_and(|command| command != RUN);
        if hardware::ballot(must_stop | (nearest != NOBODY)) == 0 {
            return Heard::Nothing;
        }
        let nearest = warp::fold(Fold::Min, nearest);
        if nearest != NOBODY {
            self.hot = Caller::new(self.endpoint, (self.hot.client + nearest) % MAX_CLIENTS as u32);
            self.expect(LANES);
            self.mailbox.served_client().store(self.hot.client.into());
        }
        if hardware::ballot(must_stop) == 0 { Heard::Doorbell } else { Heard::Stop }
    }

    /// The command, if this lane's word of the signals is that.
    #[inline(always)]
    pub fn command(&self, word: u32) -> Option<u64> {
        (self.lane == COMMAND_LANE).then_some(word.into())
    }

    /// The same for the low half of the count of queued leases.
    #[inline(always)]
    pub fn queued(&self, word: u32) -> Option<u32> {
        (self.lane == QUEUED_LANE).then_some(word)
    }

    /// Ends the lease. The next one starts with the same hot client.
    #[inline(always)]
    pub fn post_leaving(&self) {
        intake::post_leaving(self.endpoint, self.hot.client);
    }
}
