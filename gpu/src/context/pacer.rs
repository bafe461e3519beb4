//! When to poll after a reply or a question, where polls do not overlap.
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

    /// The pacer after a reply that was sent at `cycle`. It learns from the polls that the request took.
    #[inline(always)]
    #[must_use]
    pub fn after_reply(self, cycle: u32) -> Self {
        let delay = match self.misses {
            0 => self.delay.saturating_sub(AFTER_HIT),
            1 => (self.delay + AFTER_MISS).min(LONGEST),
            // The client was busy with something else.
            _ => self.delay,
        };
        Self { misses: 0, delay, replied_at: cycle }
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
                pacer = pacer.after_reply(0);
            }
            assert!((pacer.delay / SCALE).abs_diff(turnaround) <= AFTER_MISS / SCALE);
        }
    }
}
