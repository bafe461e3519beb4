//! Acting on the host's signals: its orders, and the doorbells that win clients their seats.

use core::cell::Cell;
use core::mem::offset_of;

use dwell_shared::landing;
use dwell_shared::mailbox::Signals;

use super::{LANES, OverlappedPoller, ROUND, Rhythm};
use crate::context::on_chip::{self, Volatile};
use crate::endpoint::{intake, seating};
use crate::hardware;

/// A client loses its seat when it has not been served for between this many polls and twice as many.
const EPOCH: u32 = 256;
/// One poll in this many is repeated with system-scope loads.
const BACKSTOP: u32 = 4096;
/// How many polls of a round have been sent when the signals of the round before are sure to have landed.
const HEEDS_AT: u32 = 2;

impl OverlappedPoller {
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
    fn has_rung(&self, client: u32) -> bool {
        self.endpoint.request_cursor(client).get().is_behind(self.signal(client as usize))
    }

    /// The clients whose doorbells announce a packet.
    #[inline(always)]
    pub(super) fn rung(&self) -> u64 {
        seating::clients(|client| self.has_rung(client))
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

    /// Ends the lease. The next one starts with the first client whose doorbell has rung, after the last one served.
    #[inline(always)]
    pub fn post_leaving(&self) {
        let served = self.served_client();
        intake::post_leaving(self.endpoint, seating::first_from(served + 1, self.rung() | 1 << served));
    }
}
