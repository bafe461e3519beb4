//! Finding a whole request in a poll that has landed, and making it the endpoint's current one.

use dwell_shared::landing::POLLS;
use dwell_shared::mailbox::MAX_CLIENTS;
use dwell_shared::packet::{self, EXPIRES, Header, PacketWord};
use dwell_shared::steps::Atom;

use super::{LANES, LINE_PAIRS, OverlappedPoller, PollTarget};
use crate::collectives::warp;
use crate::context::on_chip;
use crate::endpoint::intake::Caller;
use crate::endpoint::seating;
use crate::hardware;
use crate::primitives::Chunk;

impl OverlappedPoller {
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
}

/// Whether two words are a pair of a client's next packet, and not those of the lap before.
#[inline(always)]
fn is_of(words: [PacketWord; 2], caller: Caller, pair: u32) -> bool {
    let lap = caller.position.lap(2 * pair as usize);
    (words[0].lap() == lap) & (words[1].lap() == lap)
}
