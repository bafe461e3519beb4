//! Who keeps a service off the device for a driver call, and when it is due a turn.

use std::time::{Duration, Instant};

use crate::driver::{DriverRole, TURN};

/// One call that has held a service for this long may go on for much longer, so others gain it nothing by waiting.
const LONG_CALL: Duration = Duration::from_millis(100);

pub struct Holds {
    /// When each driver thread took its hold.
    since: [Option<Instant>; 2],
    /// The first hold since the service last had a whole turn.
    began: Instant,
    released_at: Option<Instant>,
}

impl Holds {
    pub fn new() -> Self {
        Self { since: [None; 2], began: Instant::now(), released_at: None }
    }

    pub fn is_held(&self) -> bool {
        self.since.iter().any(Option::is_some)
    }

    fn has_had_a_turn(&self, now: Instant) -> bool {
        !self.is_held() && self.released_at.is_none_or(|released_at| now - released_at >= TURN)
    }

    pub fn set(&mut self, role: DriverRole, is_held: bool, now: Instant) {
        if is_held && self.has_had_a_turn(now) {
            self.began = now;
        }
        let since = &mut self.since[role as usize];
        if is_held {
            since.get_or_insert(now);
        } else if since.take().is_some() {
            self.released_at = Some(now);
        }
    }

    /// Whether a new hold should wait.
    pub fn is_owed_a_turn(&self, now: Instant) -> bool {
        let is_in_long_call = self.since.iter().flatten().any(|&since| now - since >= LONG_CALL);
        now - self.began >= TURN && !self.has_had_a_turn(now) && !is_in_long_call
    }
}
