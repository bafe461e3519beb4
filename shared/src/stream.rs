//! The mapped memory through which a flow streams values to its caller.
//!
//! Its first line has the count of items that the host has taken. A ring of items follows, each as
//! [tagged words](crate::tagged) whose tag is the lap. The flow's reply ends the stream.

use crate::packet::LINE_WORDS;
use crate::{callback, tagged};

/// The items that a flow can be ahead of its reader.
pub const CAPACITY: u64 = 64;

/// The words of memory for items of this many bytes.
pub const fn words(item_bytes: usize) -> usize {
    LINE_WORDS + CAPACITY as usize * callback::words(item_bytes)
}

/// The first word of item number `count`, and the tag of its words.
#[inline(always)]
pub const fn locate(count: u64, item_bytes: usize) -> (usize, u32) {
    let (slot, lap) = tagged::locate(count, CAPACITY);
    (LINE_WORDS + slot * callback::words(item_bytes), lap)
}
