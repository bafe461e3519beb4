//! When the reply of a flow that runs alone is due, judging by the last one.
//!
//! A poll that is under way at that moment delays the client's next request. So the poller lets the flow finish, and then
//! paces its poll as after any reply.

use core::cell::Cell;

use crate::context::on_chip::Volatile;
use crate::hardware;

/// A poll takes about this many cycles, and a reply may come this much later than the last did. Their sum
/// is the most that another client's request waits for a forecast.
const TRIP: u32 = 2600;
const SLACK: u32 = 1400;

/// The scheduler's warp writes it while the poller reads it, so those accesses are volatile.
#[repr(C)]
pub struct Forecast {
    /// Whether a flow has started alone, and the poller has yet to note it.
    is_alone: Cell<bool>,
    has_replied: Cell<bool>,
    started_at: Cell<u32>,
    /// The cycles from a start to the last reply.
    took: Cell<u32>,
}

/// What a [`Forecast`] tells the poller.
pub enum Outlook {
    /// There is time for another poll.
    Early,
    /// The flow replied at this cycle.
    Replied(u32),
    /// It is taking longer than the last one did.
    Late,
}

impl Forecast {
    /// Notes a flow's start. Neither warp is at work then.
    #[inline(always)]
    pub fn note_start(&self, is_alone: bool) {
        self.is_alone.set(is_alone);
        self.has_replied.set(false);
        self.started_at.set(hardware::cycles());
    }

    #[inline(always)]
    pub fn note_reply(&self) {
        self.took.set_volatile(hardware::cycles().wrapping_sub(self.started_at.get()));
        self.has_replied.set_volatile(true);
    }

    /// Whether the last request started a flow alone. The poller's whole warp calls it, once for each request.
    #[inline(always)]
    pub fn take(&self) -> bool {
        // The vote separates the lanes' reads from their writes.
        let is_alone = hardware::ballot(self.is_alone.get()) != 0;
        self.is_alone.set(false);
        is_alone
    }

    /// Waits for the reply if it is due within a poll. The poller's whole warp calls it.
    #[inline(always)]
    pub fn wait(&self) -> Outlook {
        let start = self.started_at.get();
        loop {
            let remaining = self.took.get_volatile().wrapping_sub(hardware::cycles().wrapping_sub(start)) as i32;
            if hardware::ballot(self.has_replied.get_volatile()) != 0 {
                return Outlook::Replied(start.wrapping_add(self.took.get_volatile()));
            } else if hardware::ballot(remaining > TRIP as i32) != 0 {
                return Outlook::Early;
            } else if hardware::ballot(remaining < -(SLACK as i32)) != 0 {
                return Outlook::Late;
            }
            hardware::idle(0);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Forecast;
    use crate::context::on_chip::layout;

    #[test]
    fn a_forecast_keeps_the_layout_of_wire_version_1() {
        assert_eq!(layout!(Forecast: is_alone has_replied started_at took), [0, 1, 4, 8, 12]);
    }
}
