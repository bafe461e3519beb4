//! Reading a service's journals. That has a thread of its own while lines come, since a subscriber may
//! block and the keeper must not.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::{Duration, Instant};

use dwell_shared::journal::{Journal, LOG, LOG_HEAD, MAX_LOG_ARGUMENTS, SPANS};
use parking_lot::Mutex;
use tracing::subscriber::NoSubscriber;
use tracing::{Dispatch, dispatcher};

use super::Core;
use super::timeline::Timeline;
use crate::log;

/// How long the thread outlives the last line, and how long anyone else waits for it.
const LINGER: Duration = Duration::from_millis(100);

pub struct Scribe {
    /// The subscriber of the thread that started the service.
    subscriber: Option<Dispatch>,
    running: AtomicBool,
    /// The most lost log lines that a line has told of.
    lost: AtomicU64,
    /// Whoever holds it may read the log. It has the losses that have been warned of.
    warned: Mutex<u64>,
    /// Whoever holds it may read the spans.
    pub timeline: Mutex<Timeline>,
}

impl Scribe {
    pub fn new() -> Self {
        let subscriber = dispatcher::get_default(|default| (!default.is::<NoSubscriber>()).then(|| default.clone()));
        Self { subscriber, running: false.into(), lost: 0.into(), warned: 0.into(), timeline: Mutex::default() }
    }
}

impl Core {
    /// Fills `words` from the start of a journal's next line, if that much has come.
    fn peek(&self, journal: Journal, words: &mut [u32]) -> Option<()> {
        let (ring, taken) = self.mailbox.journal(journal);
        let (start, tag) = journal.place(taken.load(Relaxed));
        words.iter_mut().zip(&ring[start..]).try_for_each(|(payload, word)| {
            let word = word.load(Relaxed);
            ((word >> 32) as u32 == tag).then(|| *payload = word as u32)
        })
    }

    fn skip(&self, journal: Journal) {
        self.mailbox.journal(journal).1.fetch_add(1, Release);
    }

    fn has_lines(&self) -> bool {
        [LOG, SPANS].into_iter().any(|journal| self.peek(journal, &mut [0]).is_some())
    }

    pub(super) fn lost_log_lines(&self) -> u64 {
        self.scribe.lost.load(Relaxed).max(self.mailbox.lines_lost(LOG))
    }

    /// Has the lines that have come read soon.
    pub(super) fn call_scribe(self: &Arc<Self>) {
        if !self.has_lines() || self.scribe.running.swap(true, Acquire) {
            return;
        }
        let core = self.clone();
        let thread = std::thread::Builder::new().name("dwell-scribe".into()).spawn(move || {
            let mut read_at = Instant::now();
            while read_at.elapsed() < LINGER && !core.is_retired() {
                if core.has_lines() {
                    read_at = Instant::now();
                }
                core.read_journals();
                std::thread::sleep(Duration::from_micros(500));
            }
            core.scribe.running.store(false, Release);
            core.read_journals();
        });
        if thread.is_err() {
            self.scribe.running.store(false, Release);
        }
    }

    /// Reads the lines that have come, up to a journal's worth.
    pub fn read_journals(&self) {
        self.read_spans();
        let Some(mut warned) = self.scribe.warned.try_lock_for(LINGER) else { return };
        let _default = self.scribe.subscriber.as_ref().map(dispatcher::set_default);
        for _ in 0..LOG.lines {
            let mut words = [0; LOG_HEAD + 2 * MAX_LOG_ARGUMENTS];
            let head = self.peek(LOG, &mut words[..LOG_HEAD]).map(|()| log::Line::new(&words).words());
            if head.and_then(|len| self.peek(LOG, &mut words[..len])).is_none() {
                break;
            }
            self.skip(LOG);
            let line = log::Line::new(&words);
            self.scribe.lost.fetch_max(line.lost(), Relaxed);
            line.emit(&self.listing.name);
        }
        let lost = self.lost_log_lines();
        if lost > std::mem::replace(&mut *warned, lost) {
            tracing::warn!(target: log::TARGET, service = self.listing.name, "the log has dropped {lost} lines so far");
        }
    }

    pub(super) fn read_spans(&self) {
        let (mut timeline, mut words) = (self.scribe.timeline.lock(), [0; _]);
        for _ in (0..SPANS.lines).map_while(|_| self.peek(SPANS, &mut words).map(|()| timeline.add(words))) {
            self.skip(SPANS);
        }
    }
}
