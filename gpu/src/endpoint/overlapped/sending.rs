//! Sending polls, and copying packets and signals into the landing area.

use dwell_shared::landing;
use dwell_shared::mailbox::Signals;

use super::{GAP, LANES, LINE_PAIRS, OverlappedPoller, PollTarget, ROUND, Rhythm};
use crate::context::on_chip;
use crate::endpoint::intake::Caller;
use crate::hardware;
use crate::primitives::Chunk;

/// Polls of more lines than this come half as often, or they would queue on the bus.
const LONG: u32 = 16;

impl OverlappedPoller {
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

    /// The address of a pair of the words of a client's next packet.
    #[inline(always)]
    fn source(&self, caller: Caller, pair: u32) -> *const u64 {
        self.mailbox.request_word(caller.client, caller.position, 2 * pair as usize).address()
    }

    /// Has `copy` copy this lane's share of some pairs of a packet into the oldest poll's place.
    #[inline(always)]
    pub(super) fn copy_pairs(
        &self,
        caller: Caller,
        pairs: core::ops::Range<u32>,
        copy: impl Fn(bool, *mut Chunk, *const u64),
    ) {
        let mut pair = pairs.start + self.lane;
        while pair < pairs.end {
            hardware::keep_rolled();
            copy(true, self.landed(pair), self.source(caller, pair));
            pair += LANES;
        }
    }

    /// Has `copy` copy this lane's share of the signals, if they are `wanted`.
    #[inline(always)]
    pub(super) fn copy_signals(&self, wanted: bool, copy: impl Fn(bool, *mut Chunk, *const u64)) {
        let offset = self.lane as usize * size_of::<Chunk>();
        let to = on_chip::at(self.landing + landing::SIGNALS + offset);
        copy(wanted & (offset < size_of::<Signals>()), to, self.mailbox.signals_word(offset / 8).address());
    }
}
