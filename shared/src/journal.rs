//! Journals: the rings in which log lines and the timeline's spans reach the host.
//!
//! Any lane may write a line, into a place that it takes from a [`JournalCursor`]. A line is a run of
//! [tagged words](crate::tagged). One that finds no room is dropped and counted.

use crate::hash::Hash;
use crate::tagged;

/// The shape of a journal.
#[derive(Clone, Copy)]
pub struct Journal {
    /// Its place in the mailbox's arrays of counts.
    pub index: usize,
    /// Where it starts among the mailbox's journal words.
    start: usize,
    /// The most words in a line.
    words: usize,
    /// The lines that it holds.
    pub lines: u64,
}

/// A line is a [`LogSite`]'s key in two words, the lane and block, the lines lost so far, the arguments'
/// [`Primitive`]s at 4 bits each, and two words for each argument.
pub const LOG: Journal = Journal { index: 0, start: 0, words: LOG_HEAD + 2 * MAX_LOG_ARGUMENTS, lines: 1024 };
/// A line is a start and an end in two words each, and a [`TimelineSpan`].
pub const SPANS: Journal = Journal { index: 1, start: LOG.end(), words: 5, lines: 8192 };
/// The words of both.
pub const JOURNAL_WORDS: usize = SPANS.end().next_multiple_of(16);
/// The words of a log line before its arguments.
pub const LOG_HEAD: usize = 5;
/// The most arguments in a log line.
pub const MAX_LOG_ARGUMENTS: usize = 8;

impl Journal {
    const fn end(self) -> usize {
        self.start + self.words * self.lines as usize
    }

    /// Where a line starts among the mailbox's journal words, and the tag that its words bear.
    #[inline(always)]
    pub const fn place(self, line: u64) -> (usize, u32) {
        let (slot, lap) = tagged::locate(line, self.lines);
        (self.start + slot * self.words, lap)
    }
}

/// The device's end of a journal, in memory that its writers can update atomically.
#[repr(C)]
pub struct JournalCursor {
    /// The places taken.
    pub written: u64,
    /// What the host had read when it was last asked.
    pub taken: u64,
    /// The lines dropped.
    pub lost: u64,
}

/// The type of a log line's argument. Each travels as 8 bytes, and 0 stands for none.
#[derive(Clone, Copy, Debug, PartialEq, Eq, bytemuck::Contiguous)]
#[repr(u32)]
#[allow(missing_docs)]
pub enum Primitive {
    Unsigned = 1,
    I8,
    I16,
    I32,
    I64,
    F32,
    F64,
    Bool,
    Char,
}

/// A place in the source that logs. Its bytes lie in the module, in a static whose name has [`LogSite::SYMBOL`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LogSite<'a> {
    /// From 1 for an error to 5 for a trace.
    pub level: u8,
    /// The source file.
    pub file: &'a str,
    /// The line in it.
    pub line: u32,
    /// For each argument, the letter that ends its format, or a space.
    pub styles: &'a str,
    /// A format string that takes the arguments in order, without those letters.
    pub template: &'a str,
}

impl<'a> LogSite<'a> {
    /// Part of the static's name.
    pub const SYMBOL: &'static str = "DWELL_LOG_SITE";

    /// What a log line calls the site with this text.
    pub const fn key(text: &str) -> u64 {
        Hash::NEW.text(text).0
    }

    /// Reads the text, which has the fields in order, one to a line.
    pub fn parse(text: &'a str) -> Option<Self> {
        let mut fields = text.splitn(5, '\n');
        let level = fields.next()?.parse().ok()?;
        let file = fields.next()?;
        let line = fields.next()?.parse().ok()?;
        Some(Self { level, file, line, styles: fields.next()?, template: fields.next()? })
    }
}

/// What a stretch of the timeline was spent on.
#[derive(Clone, Copy, Debug, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub struct TimelineSpan {
    /// One of the constants.
    pub kind: u8,
    /// The client, the flow's record or the child's entry. Spans of one kind and track do not overlap.
    pub track: u8,
    /// The method's or child's number.
    pub number: u16,
}

#[allow(missing_docs)]
impl TimelineSpan {
    pub const HANDLER: u8 = 0;
    pub const FLOW: u8 = 1;
    pub const CHILD: u8 = 2;
    pub const HAND_OFF: u8 = 3;
}
