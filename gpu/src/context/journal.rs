//! The device's end of the journals, which any lane may write.

use dwell_shared::journal::{Journal, JournalCursor, LOG, SPANS};
use dwell_shared::steps::Atom;
use dwell_shared::tagged::TaggedWord;

use super::header::{control_block, header, mailbox};
use crate::hardware::atomic::{AtomicU64, Ordering::Relaxed};

/// One journal, and the counts of its [`JournalCursor`].
pub struct JournalWriter {
    journal: Journal,
    written: &'static AtomicU64,
    taken: &'static AtomicU64,
    lost: &'static AtomicU64,
}

impl JournalWriter {
    /// The log, which all the service's blocks share.
    #[inline(always)]
    pub fn log() -> Self {
        Self::new(LOG, control_block().map_or(header().journals[LOG.index].get(), |shared| shared.log_cursor()))
    }

    /// The timeline's spans, which only the supervisor's block writes.
    #[inline(always)]
    pub fn spans() -> Self {
        Self::new(SPANS, header().journals[SPANS.index].get())
    }

    #[inline(always)]
    fn new(journal: Journal, cursor: *mut JournalCursor) -> Self {
        // SAFETY: the cursor is in the control block or the block context, which outlive the lease, and only this type reaches it.
        let [written, taken, lost] = unsafe {
            [&raw mut (*cursor).written, &raw mut (*cursor).taken, &raw mut (*cursor).lost]
                .map(|at| AtomicU64::from_ptr(at))
        };
        Self { journal, written, taken, lost }
    }

    /// The lines that have found no room so far.
    #[inline(always)]
    pub fn lost(&self) -> u64 {
        self.lost.load(Relaxed)
    }

    /// Takes the place of the next line, if the host has read enough. It waits for nothing: a lane tries again only when
    /// another has taken a place, and places run out.
    #[inline(always)]
    fn reserve(&self) -> Option<u64> {
        let reserve_given = |taken: u64| {
            self.written
                .try_update(Relaxed, Relaxed, |line| (line < taken + self.journal.lines).then_some(line + 1))
                .ok()
        };
        reserve_given(self.taken.load(Relaxed)).or_else(|| {
            let taken = mailbox().lines_taken(self.journal).read();
            self.taken.fetch_max(taken, Relaxed);
            reserve_given(taken)
        })
    }

    /// Writes a line, or counts it as lost. The payloads must fit a line of this journal.
    #[inline(always)]
    pub unsafe fn write(&self, payloads: &[u32]) {
        let mailbox = mailbox();
        let Some(line) = self.reserve() else {
            self.lost.fetch_add(1, Relaxed);
            return;
        };
        let (start, lap) = self.journal.place(line);
        // A plain count, which LLVM unrolls, so that the payloads stay in registers.
        let mut i = 0;
        while i < payloads.len() {
            // SAFETY: a whole line from `start` lies within the journals, and the payloads fit one.
            unsafe { mailbox.journal_word(start + i) }.store(TaggedWord::new(lap, payloads[i]).0);
            i += 1;
        }
    }

    /// Tells the host how many lines have been lost.
    #[inline(always)]
    pub fn report_losses(&self) {
        let lost = self.lost();
        if lost != 0 {
            mailbox().lines_lost(self.journal).store(lost);
        }
    }
}
