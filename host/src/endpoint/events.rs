//! The host's end of the event ring.

use std::sync::atomic::Ordering::{Relaxed, Release};
use std::time::Duration;

use dwell_shared::events::{self, Spacing};
use dwell_shared::packet::PacketWord;
use dwell_shared::tagged::PAYLOAD_BYTES;

use crate::mailbox::MailboxView;
use crate::mutex::Mutex;

/// Lets one receiver at a time read a service's events.
pub struct EventReader {
    mailbox: MailboxView,
    state: Mutex<ReaderState>,
}

#[derive(Default)]
struct ReaderState {
    has_receiver: bool,
    is_closed: bool,
}

impl EventReader {
    pub(super) fn new(mailbox: MailboxView) -> Self {
        Self { mailbox, state: Mutex::default() }
    }

    /// Makes the caller the receiver, unless there is one. A handler then waits up to `patience` for room in the ring.
    pub fn try_attach(&self, patience: Duration) -> bool {
        let mut state = self.state.lock();
        if std::mem::replace(&mut state.has_receiver, true) {
            return false;
        }
        if !state.is_closed {
            self.mailbox.set_event_patience(patience);
        }
        true
    }

    pub fn detach(&self) {
        let mut state = self.state.lock();
        self.mailbox.set_event_patience(Duration::ZERO);
        state.has_receiver = false;
    }

    pub fn has_receiver(&self) -> bool {
        self.state.lock().has_receiver
    }

    /// Keeps handlers from ever waiting for room again, so that they can end.
    pub fn close(&self) {
        let mut state = self.state.lock();
        self.mailbox.set_event_patience(Duration::ZERO);
        state.is_closed = true;
    }

    /// How many events have found no room.
    pub fn lost(&self) -> u64 {
        self.mailbox.events_lost()
    }

    /// Fills `value` with the next event and returns its sequence number, if all of it has come. Only the receiver may call
    /// this.
    #[inline]
    pub fn take(&self, value: &mut [u8]) -> Option<u64> {
        let spacing = Spacing::of_size(value.len());
        let count = self.mailbox.events_taken().load(Relaxed);
        let word = |index| {
            let (slot, lap) = spacing.place(count, index);
            Some(PacketWord(self.mailbox.event_ring()[slot].load(Relaxed))).filter(|word| word.lap() == lap)
        };
        let sequence = events::sequence(word(0)?, word(1)?);
        for (index, part) in value.chunks_mut(PAYLOAD_BYTES).enumerate() {
            part.copy_from_slice(&word(index)?.payload().to_le_bytes()[..part.len()]);
        }
        self.mailbox.events_taken().store(count + 1, Release);
        Some(sequence)
    }
}
