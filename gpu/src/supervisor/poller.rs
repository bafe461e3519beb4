//! The device's end of the request rings, worked by the first warp with one word to a lane.
//!
//! A poll is one trip over the bus. It reads as much of the *hot* client's next packet as the last one
//! had, up to 1 KiB, and beside it all the host's signals. A request from the hot client therefore takes one trip, however many
//! others are connected. Another client's bell makes that client the hot one.
//!
//! Between requests almost everything is kept on the desk, which leaves the registers to the handler.

use dwell_shared::mailbox::{LEAVE, MAX_CLIENTS, Mailbox, RUN, Taken};
use dwell_shared::packet::{self, EXPIRED, EXPIRES, Header, LINE_WORDS, SIDE_BITS, WORD_PAYLOAD, Word};
use dwell_shared::ring::Position;
use dwell_shared::steps::{self, Atom};

use super::pacer::{Forecast, Outlook, UNPACED};
use super::workspace::{self, LEAVING, Layout, Request, desk};
use crate::hardware::{self, Fold, OnHost};
use crate::{WARP, flow, warp};

/// Bells that one lane looks after.
const BELLS: u32 = 4;
/// The lanes that look after bells. The others read the command.
const BELL_LANES: u32 = MAX_CLIENTS as u32 / BELLS;
/// Counts are 32-bit here, since a GPU takes two instructions for a `usize`.
const LANES: u32 = WARP as u32;
const NOBODY: u32 = u32::MAX;
/// Loads that each lane keeps in flight for a long packet, beside its first.
const DEPTH: usize = 7;
/// A reply within this fraction of a lease's end ends the lease.
const LAST_PART: u64 = 32;

const _: () = assert!(BELL_LANES < LANES);

/// What this lane saw at the last poll, beside the ring.
#[derive(Clone, Copy)]
pub struct Signal {
    /// Four bells, or the command.
    word: u32,
    expired: bool,
}

/// Polls until a request is whole in on-chip memory or the lease is over, and says which on the desk.
/// `signal` is `None` until a lease has polled, which even the shortest does, so that it makes progress.
///
/// Only the first warp calls this, with the desk set up for a valid `mailbox` and no handler running.
#[inline(always)]
pub unsafe fn await_request(mailbox: *mut Mailbox, layout: Layout, lease_length: u64, signal: &mut Option<Signal>) {
    hardware::warp_barrier();
    // SAFETY: the caller vouches for the desk, and the barrier publishes the first lane's writes to it.
    unsafe {
        let Request { client, bytes, .. } = (*desk()).request;
        let (lane, mut pacer, mut deadline) = (hardware::lane() as u32, (*desk()).pacer, (*desk()).deadline);
        let flags = (&raw const (*mailbox).signals).cast::<u32>().add(lane.min(BELL_LANES) as usize);
        let mut poller =
            Poller { mailbox, layout, lane, client: 0, position: Position(0), reply_at: Position(0), window: 0 };
        poller.turn_to(client.into(), words(bytes));
        // A client that has just had its reply is the least likely to be waiting through a hand-off.
        // A flow has not replied yet.
        if let Some(signal) = signal.as_mut().filter(|_| layout.flows == 0) {
            signal.expired |= hardware::now() >= deadline.saturating_sub(lease_length / LAST_PART);
        }
        let forecast = || &raw mut (*flow::schedule()).forecast;
        let mut awaits_flow = layout.flows > 0 && Forecast::take(forecast());
        let mut misses = if awaits_flow { UNPACED } else { pacer.misses };
        loop {
            // The signals come with a request and are looked at after its reply, off its critical path.
            let heard = signal.map_or(Heard::Nothing, |signal| poller.heed(signal));
            awaits_flow &= heard == Heard::Nothing;
            awaits_flow = awaits_flow && !signal.is_some_and(|signal| poller.has_more(signal));
            if awaits_flow {
                let outlook = Forecast::wait(forecast());
                awaits_flow = matches!(outlook, Outlook::Early);
                if let Outlook::Replied(cycle) = outlook {
                    pacer.replied(cycle);
                    ((*desk()).pacer, misses) = (pacer, 0);
                }
            }
            match heard {
                Heard::Leave => return poller.post_leaving(),
                Heard::Bell => misses = UNPACED,
                Heard::Overtime => {
                    // The workers now wait for the lease to end, so it must, even if the host takes its command back.
                    deadline = 0;
                    (*desk()).deadline = 0;
                    misses = UNPACED;
                }
                Heard::Nothing if misses == 0 => pacer.wait(),
                Heard::Nothing => {}
            }
            let quiet = signal.filter(|_| heard == Heard::Nothing).map(|signal| signal.word);
            loop {
                let look = || Signal { word: hardware::bus_load_half(flags), expired: hardware::now() >= deadline };
                let is_long = poller.window > LANES;
                let rest = if is_long { poller.load_run(LANES, poller.window) } else { [Word(0); DEPTH] };
                // Acquiring spares a flow the fence for its buffers. It holds up later loads, so it comes last.
                let (word, seen) = match layout.flows {
                    0 => (poller.load(lane, poller.window, false), look()),
                    _ => {
                        let seen = look();
                        (poller.load(lane, poller.window, true), seen)
                    }
                };
                *signal = Some(seen);
                let fresh_words = if is_long { poller.keep_run(rest, LANES, poller.window) } else { u32::MAX };
                if let Some(header) = poller.take(word, fresh_words) {
                    return poller.post(header, word, misses);
                }
                misses = misses.saturating_add(1);
                hardware::idle(misses);
                // Every cycle between two polls is one that a request may have to wait.
                if hardware::ballot(seen.expired | (Some(seen.word) != quiet)) != 0 || awaits_flow {
                    break;
                }
            }
        }
    }
}

/// What the signals said.
#[derive(Clone, Copy, PartialEq)]
enum Heard {
    Nothing,
    Bell,
    /// The lease has run out, and its workers have yet to agree.
    Overtime,
    Leave,
}

/// Words in a packet of `bytes`.
#[inline(always)]
fn words(bytes: u32) -> u32 {
    (packet::lines(bytes as u16 as usize) * LINE_WORDS) as u32
}

struct Poller {
    mailbox: *mut Mailbox,
    layout: Layout,
    lane: u32,
    /// The hot client, which is below [`MAX_CLIENTS`], and where its next request and reply start.
    client: u32,
    position: Position,
    reply_at: Position,
    /// Words that a poll reads.
    window: u32,
}

impl Poller {
    #[inline(always)]
    fn turn_to(&mut self, client: u32, expected_words: u32) {
        // SAFETY: the client is a real one, and the cursors do not change while the warp polls.
        (self.position, self.reply_at) = unsafe { (*workspace::cursors(client).0, *workspace::cursors(client).1) };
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
        ((self.layout.reply - self.layout.request) / WORD_PAYLOAD) as u32
    }

    /// Accepts the hot client's next packet if all of it has arrived. `word` is this lane's first from the
    /// poll, and its others are fresh below the index `fresh_words`.
    #[inline(always)]
    fn take(&mut self, word: Word, fresh_words: u32) -> Option<Header> {
        let polled = self.window;
        let stale = hardware::ballot(!self.keep(word, self.lane, polled));
        let header = Header::from_sides(hardware::shuffle(word.side(), 0), hardware::shuffle(word.side(), 1));
        // The first line holds the header.
        if stale as u8 != 0 {
            return None;
        }
        let words = words(header.bytes.into()).min(self.capacity());
        self.expect(words);
        let so_far = stale == 0 || stale.trailing_zeros() >= words;
        let so_far = so_far && (words <= LANES || hardware::ballot(fresh_words < words) == 0);
        (so_far && (words <= polled || self.take_rest(polled, words))).then_some(header)
    }

    /// Reads the packet's words from `first` on, once. A client that stalls halfway holds nobody up.
    #[inline(always)]
    fn take_rest(&self, mut first: u32, words: u32) -> bool {
        let mut fresh = true;
        while first < words {
            fresh &= self.keep_run(self.load_run(first, words), first, words) >= words;
            first += DEPTH as u32 * LANES;
        }
        hardware::ballot(!fresh) == 0
    }

    /// This lane's words of the run from `first`, as far as they are below `end`.
    #[inline(always)]
    fn load_run(&self, first: u32, end: u32) -> [Word; DEPTH] {
        // Read afresh, or every word's address and tag would be kept in registers from poll to poll.
        let lane = hardware::lane() as u32;
        core::array::from_fn(|round| match first + round as u32 * LANES {
            start if start < self.capacity() => self.load(start + lane, end, false),
            _ => Word(0),
        })
    }

    /// Keeps a run's words, and gives the index of this lane's first stale one, or `u32::MAX`.
    #[inline(always)]
    fn keep_run(&self, loaded: [Word; DEPTH], first: u32, end: u32) -> u32 {
        let (lane, mut stale) = (hardware::lane() as u32, u32::MAX);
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
    fn load(&self, index: u32, end: u32, acquires: bool) -> Word {
        // SAFETY: a slot is within its ring.
        unsafe {
            let ring = (&raw const (*workspace::rings(self.mailbox, self.client)).requests).cast::<u64>();
            Word(hardware::bus_load_if(index < end, ring.add(self.position.slot(index as usize)), acquires))
        }
    }

    /// Puts a loaded word's payload in the request's place, and says whether the word is of this lap.
    #[inline(always)]
    fn keep(&self, word: Word, index: u32, end: u32) -> bool {
        if index < end {
            // SAFETY: `end` is within the request's place, which no handler is using.
            unsafe { workspace::at::<u32>(self.layout.request).add(index as usize).write(word.payload()) };
        }
        (index >= end) | (word.tag() == self.position.tag(index as usize))
    }

    /// Whether the hot client has rung for another request.
    #[inline(always)]
    fn has_more(&self, signal: Signal) -> bool {
        let bells = hardware::shuffle(signal.word, (self.client / BELLS) as usize);
        self.position.is_behind((bells >> (self.client % BELLS * 8)) as u8)
    }

    /// Turns to the next client whose bell has rung, if any.
    #[inline(always)]
    fn heed(&mut self, signal: Signal) -> Heard {
        // How far after the hot client the nearest one of this lane's comes whose bell has rung.
        let mut nearest = NOBODY;
        for (i, bell) in signal.word.to_le_bytes().iter().enumerate() {
            let client = self.lane % BELL_LANES * BELLS + i as u32;
            // SAFETY: as in `turn_to`.
            let rung = unsafe { *workspace::cursors(client).0 }.is_behind(*bell);
            if rung & (client != self.client) & (self.lane < BELL_LANES) {
                nearest = nearest.min(client.wrapping_sub(self.client) % MAX_CLIENTS as u32);
            }
        }
        let reads_command = self.lane >= BELL_LANES;
        let over = signal.expired | reads_command & (u64::from(signal.word) != RUN);
        if hardware::ballot(over | (nearest != NOBODY)) == 0 {
            return Heard::Nothing;
        }
        let nearest = warp::fold(Fold::Min, nearest);
        if nearest != NOBODY {
            self.turn_to((self.client + nearest) % MAX_CLIENTS as u32, LANES);
            // SAFETY: the mailbox is valid.
            unsafe { hardware::bus_store(&raw mut (*self.mailbox).activity.client, self.client.into()) };
        }
        if hardware::ballot(over) == 0 {
            return Heard::Bell;
        }
        if self.layout.flows == 0 || hardware::ballot(reads_command & (u64::from(signal.word) == LEAVE)) != 0 {
            return Heard::Leave;
        }
        // SAFETY: a service with flows has a hub, and `serve` has begun the agreement on this lane.
        let is_agreed = self.lane == 0 && unsafe { flow::agreement::is_reached((*desk()).hub) };
        if hardware::ballot(is_agreed) == 0 { Heard::Overtime } else { Heard::Leave }
    }

    /// Tells the host that the request has been taken, and puts it on the desk. `word` is this lane's from
    /// the poll. Every lane writes the same values, which is faster than a branch.
    #[inline(always)]
    fn post(&self, header: Header, word: Word, misses: u32) {
        let (Header { mut method, bytes, id }, client, reply_at) = (header, self.client as u16, self.reply_at);
        // SAFETY: the client is a real one. The warp has voted since it last read the desk, and the others
        // read it after a barrier.
        unsafe {
            let taken = OnHost::new((&raw mut (*self.mailbox).activity.taken).cast::<u64>().add(client.into()));
            let note = |method| bytemuck::cast(Taken { method, reached: self.position.after(0), id });
            if id & EXPIRES != 0 {
                let now = steps::claim(taken, note(method), OnHost::new(&raw mut (*self.mailbox).signals.clock));
                let [low, high] = [2, 3].map(|lane| u64::from(hardware::shuffle(word.side(), lane)));
                if hardware::ballot(now >= high << SIDE_BITS | low) != 0 {
                    method = EXPIRED;
                }
            }
            taken.store(note(method));
            hardware::taken(self.client << 16 | u32::from(self.position.0));
            (*desk()).request = Request { method: method.into(), bytes: bytes.into(), id, client, reply_at };
            (*desk()).pacer.misses = misses;
        }
    }

    /// Says on the desk that the lease is over.
    #[inline(always)]
    fn post_leaving(&self) {
        if self.lane == 0 {
            // SAFETY: as in `post`.
            let desk = unsafe { &mut *desk() };
            (desk.request.method, desk.request.client) = (LEAVING, self.client as u16);
            (desk.pacer.misses, desk.left_at) = (UNPACED, hardware::now());
        }
    }
}
