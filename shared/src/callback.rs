//! The mapped memory through which a flow calls one closure on the host.
//!
//! The first half of its words is the question and the second the answer. Each has 4 bytes of payload
//! below a tag, which holds the question's number and an outcome.

use crate::hub::MAX_MESSAGE;

/// Words in each half.
pub const WORDS: usize = MAX_MESSAGE / 4;

/// The outcome of a question, and of an answer that holds the closure's value.
pub const VALUE: u32 = 0;
/// The answer holds the closure's error code.
pub const FAILED: u32 = 1;
/// The closure panicked.
pub const PANICKED: u32 = 2;
/// The caller has given up. This answers every question, whatever its number.
pub const ABANDONED: u32 = 3;

/// The words that a value of `bytes` fills.
#[inline(always)]
pub const fn words(bytes: usize) -> usize {
    bytes.saturating_sub(1) / 4 + 1
}

/// Packs a word. Numbers start at 1, and wrap at 2³⁰.
#[inline(always)]
pub const fn word(number: u32, outcome: u32, payload: u32) -> u64 {
    ((number << 2 | outcome) as u64) << 32 | payload as u64
}

/// A word's number and outcome.
#[inline(always)]
pub const fn tag(word: u64) -> (u32, u32) {
    ((word >> 34) as u32, (word >> 32) as u32 & 3)
}
