//! When to poll after a reply.
//!
//! A poll sent at once reaches the host together with the reply, so it always misses, and the next
//! request waits for a second trip over the bus. The pacer holds the first poll back by as long as
//! the client has lately needed to turn a reply into a request.

use crate::hardware;

/// The delay is kept in these fractions of a cycle.
const SCALE: u32 = 16;
/// A hit shortens the delay a little, and a near miss lengthens it by much more. Their ratio is the
/// share of first polls that miss once the delay has settled.
const AFTER_HIT: u32 = 2;
const AFTER_MISS: u32 = 32 * SCALE;
/// About one trip over the bus. Waiting longer gains nothing on polling twice.
const LONGEST: u32 = 2000 * SCALE;

/// Stands for the count of misses when the next poll does not follow a reply to the same client.
pub const UNPACED: u32 = 2;

#[derive(Clone, Copy)]
#[repr(C, align(16))]
pub struct Pacer {
    /// Polls that have found nothing since the last reply.
    pub misses: u32,
    pub(super) delay: u32,
    pub(super) replied_at: u32,
}

impl Pacer {
    /// Waits until it is time for the first poll after a reply.
    #[inline(always)]
    pub fn wait(self) {
        hardware::wait_cycles(self.replied_at, self.delay / SCALE);
    }

    /// Notes that a reply was sent at `cycle`, and learns from the polls that its request took.
    #[inline(always)]
    pub fn replied(&mut self, cycle: u32) {
        match self.misses {
            0 => self.delay = self.delay.saturating_sub(AFTER_HIT),
            1 => self.delay = (self.delay + AFTER_MISS).min(LONGEST),
            // The client was busy with something else.
            _ => {}
        }
        (self.misses, self.replied_at) = (0, cycle);
    }
}

/// When the reply of a flow that runs alone is due, judging by the last one.
///
/// A poll that is under way at that moment delays the client's next request. So the poller lets the
/// flow finish, and then paces its poll as after any reply.
#[repr(C)]
pub struct Forecast {
    /// Whether a flow has started alone, and the poller has yet to note it.
    pub(super) alone: bool,
    pub(super) replied: bool,
    pub(super) started_at: u32,
    /// The cycles from a start to the last reply.
    pub(super) took: u32,
}

/// What a [`Forecast`] tells the poller.
pub enum Outlook {
    /// There is time for another poll.
    Early,
    /// The flow replied at this cycle.
    Replied(u32),
    Late,
}

/// A poll takes about this many cycles, and a reply may come this much later than the last did. Their sum
/// is the most that another client's request waits for a forecast.
const TRIP: u32 = 2600;
const SLACK: u32 = 1400;

/// Each pointer must be valid. The poller and the flows' warp share a forecast, so accesses are relaxed.
impl Forecast {
    #[inline(always)]
    pub unsafe fn started(this: *mut Self, alone: bool) {
        // SAFETY: the caller's promise, and neither warp is using it.
        unsafe { ((*this).alone, (*this).replied, (*this).started_at) = (alone, false, hardware::cycles()) }
    }

    #[inline(always)]
    pub unsafe fn replied(this: *mut Self) {
        // SAFETY: the caller's promise.
        unsafe {
            (&raw mut (*this).took).write_volatile(hardware::cycles().wrapping_sub((*this).started_at));
            (&raw mut (*this).replied).write_volatile(true);
        }
    }

    /// Whether the last request started a flow alone. The poller's whole warp calls it.
    #[inline(always)]
    pub unsafe fn take(this: *mut Self) -> bool {
        // SAFETY: the caller's promise. The vote separates the reads from the writes.
        unsafe {
            let alone = hardware::ballot((*this).alone) != 0;
            (*this).alone = false;
            alone
        }
    }

    /// Waits for the reply if it is due within a poll. As [`take`](Self::take).
    #[inline(always)]
    pub unsafe fn wait(this: *mut Self) -> Outlook {
        // SAFETY: the caller's promise.
        unsafe {
            let (start, took) = ((*this).started_at, || (&raw const (*this).took).read_volatile());
            loop {
                let remaining = took().wrapping_sub(hardware::cycles().wrapping_sub(start)) as i32;
                if hardware::ballot((&raw const (*this).replied).read_volatile()) != 0 {
                    return Outlook::Replied(start.wrapping_add(took()));
                } else if hardware::ballot(remaining > TRIP as i32) != 0 {
                    return Outlook::Early;
                } else if hardware::ballot(remaining < -(SLACK as i32)) != 0 {
                    return Outlook::Late;
                }
                hardware::idle(0);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_delay_follows_a_clients_turnaround_up_and_down() {
        let mut pacer = Pacer { misses: 0, delay: 0, replied_at: 0 };
        for turnaround in [600, 1500, 300] {
            for _ in 0..20_000 {
                pacer.misses = (pacer.delay / SCALE < turnaround).into();
                pacer.replied(0);
            }
            assert!((pacer.delay / SCALE).abs_diff(turnaround) <= AFTER_MISS / SCALE);
        }
    }
}
