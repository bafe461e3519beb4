//! The device's end of the journals.

use dwell_shared::journal::{Journal, LOG, Pen, SPANS};

use super::workspace::desk;
use crate::hardware;
use crate::hardware::atomic::{AtomicU64, Ordering::Relaxed};

/// The log's pen, which all the service's blocks share. The desk must be set up.
#[inline(always)]
pub unsafe fn log_pen() -> *mut Pen {
    // SAFETY: the caller's promise.
    unsafe {
        let hub = (*desk()).hub;
        if hub.is_null() { &raw mut (*desk()).pens[LOG.index] } else { &raw mut (*hub).flags.log }
    }
}

/// Writes a line, or counts it as lost. It waits for nothing: a lane tries again only when another has
/// taken a place, and places run out. `pen` must be the journal's, and the words must fit a line.
#[inline(always)]
pub unsafe fn write(journal: Journal, pen: *mut Pen, words: &[u32]) {
    // SAFETY: the caller's promises. A pen is only ever accessed atomically.
    unsafe {
        let mailbox = (*desk()).mailbox;
        let [written, taken, lost] =
            [&raw mut (*pen).written, &raw mut (*pen).taken, &raw mut (*pen).lost].map(|at| AtomicU64::from_ptr(at));
        let mut end = taken.load(Relaxed) + journal.lines;
        let reserve = |end| written.try_update(Relaxed, Relaxed, |line| (line < end).then_some(line + 1));
        let reserved = reserve(end).or_else(|_| {
            end = hardware::bus_load(&raw const (*mailbox).signals.lines_taken[journal.index]);
            taken.fetch_max(end, Relaxed);
            reserve(end + journal.lines)
        });
        let Ok(line) = reserved else {
            lost.fetch_add(1, Relaxed);
            return;
        };
        let (start, tag) = journal.place(line);
        // A plain count, which LLVM unrolls, so that the words stay in registers.
        let mut i = 0;
        while i < words.len() {
            let word = (&raw mut (*mailbox).journals).cast::<u64>().add(start + i);
            hardware::bus_store(word, u64::from(tag) << 32 | u64::from(words[i]));
            i += 1;
        }
    }
}

/// Tells the host how many lines have been lost. One lane of the supervisor may call it.
#[inline(always)]
pub unsafe fn report_losses() {
    // SAFETY: the caller's promise.
    unsafe {
        let report = |journal: Journal, pen: *mut Pen| {
            let lost = AtomicU64::from_ptr(&raw mut (*pen).lost).load(Relaxed);
            if lost != 0 {
                hardware::bus_store(&raw mut (*(*desk()).mailbox).status.lines_lost[journal.index], lost);
            }
        };
        report(LOG, log_pen());
        report(SPANS, &raw mut (*desk()).pens[SPANS.index]);
    }
}
