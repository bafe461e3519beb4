//! The mapped memory through which a flow calls one closure on the host.
//!
//! The first half of its [tagged words](crate::tagged) is the question, and the second is the answer. A tag holds the
//! question's number and an outcome.

use crate::control_block::MAX_MESSAGE;
use crate::tagged::PAYLOAD_BYTES;

/// Words in each half.
pub const MESSAGE_WORDS: usize = MAX_MESSAGE / PAYLOAD_BYTES;

/// The outcome of a question, and of an answer that holds the closure's value.
pub const VALUE: u32 = 0;
/// The answer holds the closure's error code.
pub const FAILED: u32 = 1;
/// The closure panicked.
pub const PANICKED: u32 = 2;
/// The caller has given up. This answers every question, whatever its number.
pub const ABANDONED: u32 = 3;

/// The words that a value of `bytes` fills. An empty one still needs a word for its tag.
#[inline(always)]
pub const fn words(bytes: usize) -> usize {
    bytes.saturating_sub(1) / PAYLOAD_BYTES + 1
}

/// The number of the question after this one. It fits 30 bits, and is never 0, which fresh memory shows.
#[inline(always)]
pub const fn next_number(number: u32) -> u32 {
    if number == (1 << 30) - 1 { 1 } else { number + 1 }
}

/// The tag of a message.
#[inline(always)]
pub const fn tag(number: u32, outcome: u32) -> u32 {
    number << 2 | outcome
}

/// The number and the outcome in a tag.
#[inline(always)]
pub const fn split_tag(tag: u32) -> (u32, u32) {
    (tag >> 2, tag & 3)
}
