//! The landing area: on-chip memory into which a supervisor's overlapped polls copy the host's words.
//!
//! It follows the service's own on-chip memory, and no hand-off saves it. The host grants it where there is room, and says so
//! with [`LeaseParams::OVERLAPS`](crate::mailbox::LeaseParams::OVERLAPS).
//!
//! ```text
//! ┌────────────────────┬────────────────────┬──────────────────────────────────────────────┐
//! │ the poller's state │ the host's signals │ for each poll, the service's longest request │
//! └────────────────────┴────────────────────┴──────────────────────────────────────────────┘
//! ```

use crate::mailbox::Signals;
use crate::manifest::Method;
use crate::packet::{self, LINE_WORDS, PacketWord};

/// The polls that are under way at once. More than this queue behind each other.
pub const POLLS: usize = 4;
/// Where the copy of the host's signals starts.
pub const SIGNALS: usize = 768;
/// Where the first poll's words start.
pub const PACKETS: usize = SIGNALS + size_of::<Signals>();
/// Bytes in a line of a ring.
const LINE_BYTES: usize = LINE_WORDS * size_of::<PacketWord>();

/// The lines in the longest request to any of these methods.
pub const fn request_lines(mut methods: &[Method]) -> usize {
    let mut longest = 0;
    while let [method, rest @ ..] = methods {
        longest = if method.max_bytes() > longest { method.max_bytes() } else { longest };
        methods = rest;
    }
    packet::lines(longest)
}

/// The room for one poll, given those lines. It holds that request, or a line from each of eight clients.
#[inline(always)]
pub const fn poll_bytes(request_lines: usize) -> usize {
    LINE_BYTES * if request_lines > 8 { request_lines } else { 8 }
}

/// The size of the landing area of a service with these methods.
pub const fn bytes(methods: &[Method]) -> usize {
    PACKETS + POLLS * poll_bytes(request_lines(methods))
}
