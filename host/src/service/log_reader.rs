//! The log reader, which empties a service's two journals: its log lines and its timeline's spans.
//!
//! It has a thread of its own while lines come, since a subscriber may block and the keeper must not.

use std::cell::Cell;
use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::{Duration, Instant};

use dwell_shared::journal::{Journal, LOG, LOG_HEAD, MAX_LOG_ARGUMENTS, SPANS};
use dwell_shared::tagged::{self, TaggedWord};
use parking_lot::{Mutex, ReentrantMutex, ReentrantMutexGuard};
use tracing::subscriber::NoSubscriber;
use tracing::{Dispatch, dispatcher};

use super::description::Description;
use super::timeline::Timeline;
use crate::Error;
use crate::log::{self, LogLine};
use crate::mailbox::MailboxView;
use crate::wait::Waiter;

/// How long the thread outlives the last line.
const LINGER: Duration = Duration::from_millis(100);
/// How long one thread waits for another that is handing lines to the subscriber.
const PATIENCE: Duration = Duration::from_secs(1);

pub struct LogReader {
    description: Arc<Description>,
    mailbox: MailboxView,
    /// The subscriber of the thread that started the service.
    subscriber: Option<Dispatch>,
    has_thread: AtomicBool,
    /// Whether the service has retired, so that no more lines will come.
    is_finished: AtomicBool,
    /// The most lost lines that a line has told of.
    lost: AtomicU64,
    /// The lost lines that have been warned of. Whoever holds the lock may read the log.
    warned: ReentrantMutex<Cell<u64>>,
    /// Whoever holds the lock may read the spans.
    timeline: Mutex<Timeline>,
}

impl LogReader {
    pub(super) fn new(description: Arc<Description>, mailbox: MailboxView) -> Self {
        Self {
            description,
            mailbox,
            subscriber: dispatcher::get_default(|default| (!default.is::<NoSubscriber>()).then(|| default.clone())),
            has_thread: false.into(),
            is_finished: false.into(),
            lost: 0.into(),
            warned: ReentrantMutex::default(),
            timeline: Mutex::default(),
        }
    }

    /// Fills `payloads` from the start of a journal's next line, and returns whether that much has come.
    fn peek(&self, journal: Journal, payloads: &mut [u32]) -> bool {
        let (start, tag) = journal.place(self.mailbox.lines_taken(journal).load(Relaxed));
        let words = self.mailbox.journal_words()[start..].iter().map(|word| TaggedWord(word.load(Relaxed)));
        tagged::read_message(tag, words, payloads)
    }

    /// Gives the next line's place back to the device.
    fn consume(&self, journal: Journal) {
        self.mailbox.lines_taken(journal).fetch_add(1, Release);
    }

    fn has_lines(&self) -> bool {
        [LOG, SPANS].into_iter().any(|journal| self.peek(journal, &mut [0]))
    }

    /// How many log lines have found no room.
    pub(super) fn lost_lines(&self) -> u64 {
        self.lost.load(Relaxed).max(self.mailbox.lines_lost(LOG))
    }

    /// Has the lines that have come read soon, on the reader's thread.
    pub(super) fn read_in_background(self: &Arc<Self>) {
        if !self.has_lines() || self.has_thread.swap(true, Acquire) {
            return;
        }
        let reader = self.clone();
        let thread = std::thread::Builder::new().name("dwell-log".into()).spawn(move || {
            let mut read_at = Instant::now();
            while read_at.elapsed() < LINGER && !reader.is_finished.load(Acquire) {
                if reader.has_lines() {
                    read_at = Instant::now();
                }
                reader.read();
                std::thread::sleep(Duration::from_micros(500));
            }
            reader.has_thread.store(false, Release);
            reader.read();
        });
        if thread.is_err() {
            self.has_thread.store(false, Release);
        }
    }

    /// Has the last lines of a service that has retired read.
    pub(super) fn finish(self: &Arc<Self>) {
        self.is_finished.store(true, Release);
        self.read_in_background();
    }

    /// Takes the right to read the log, unless the subscriber is stuck, or is itself the caller.
    fn take_turn(&self) -> Option<ReentrantMutexGuard<'_, Cell<u64>>> {
        if self.warned.is_owned_by_current_thread() {
            return None;
        }
        let start = Instant::now();
        let waiter = Waiter::new(PATIENCE).never_sleeping();
        while start.elapsed() < PATIENCE {
            if let Some(turn) = self.warned.try_lock_for(Duration::from_micros(100)) {
                return Some(turn);
            }
            // The other thread may need Python's GIL, which this one's watcher releases. The watcher cannot end this wait,
            // or a program that stops a service in a hurry would lose its last lines.
            if let Err(Error::Forked) = waiter.pause(String::new) {
                break;
            }
        }
        None
    }

    /// Reads the lines that have come, up to a journal's worth, on this thread.
    pub fn read(&self) {
        self.read_spans();
        let Some(warned) = self.take_turn() else { return };
        let _default = self.subscriber.as_ref().map(dispatcher::set_default);
        let service = self.description.name();
        for _ in 0..LOG.lines {
            let mut words = [0; LOG_HEAD + 2 * MAX_LOG_ARGUMENTS];
            if !self.peek(LOG, &mut words[..LOG_HEAD]) {
                break;
            }
            let len = LogLine::new(&words).words();
            if !self.peek(LOG, &mut words[..len]) {
                break;
            }
            self.consume(LOG);
            let line = LogLine::new(&words);
            self.lost.fetch_max(line.lost(), Relaxed);
            line.emit(service);
        }
        let lost = self.lost_lines();
        if lost > warned.replace(lost) {
            tracing::warn!(target: log::TARGET, service, "the log has dropped {lost} lines so far");
        }
    }

    fn read_spans(&self) {
        let mut timeline = self.timeline.lock();
        let mut words = [0; _];
        for _ in 0..SPANS.lines {
            if !self.peek(SPANS, &mut words) {
                break;
            }
            timeline.add(words);
            self.consume(SPANS);
        }
    }

    pub fn write_timeline(&self, to: impl io::Write) -> io::Result<()> {
        self.read_spans();
        let timeline = self.timeline.lock().clone();
        timeline.write(&self.description, self.mailbox.lines_lost(SPANS), to)
    }
}
