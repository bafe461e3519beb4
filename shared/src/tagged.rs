//! Tagged words: how every queue in dwell tells that a message has arrived, with no separate flag.
//!
//! An aligned 8-byte access is the widest that is never torn, on the bus or in device memory. So each word carries 4 bytes
//! of the message beside a 32-bit tag, and a reader accepts a message once all its words show the tag that it expects. No
//! word vouches for another, so they need no fence between them and may arrive in any order.
//!
//! | Queue | Its tag |
//! |---|---|
//! | [Packets](crate::packet) and [events](crate::events) | 8 bits of the lap, above 24 bits of header |
//! | [Journals](crate::journal), the [task queue](crate::task_queue), and the raw layer's rings | The lap |
//! | [Callbacks](crate::callback) | The question's number, above its outcome |

use bytemuck::{Pod, Zeroable};

/// Bytes of the message in one word.
pub const PAYLOAD_BYTES: usize = 4;

/// Four bytes of a message in the low half, and a tag in the high half.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(transparent)]
pub struct TaggedWord(pub u64);

impl TaggedWord {
    /// Packs a word.
    #[inline(always)]
    pub const fn new(tag: u32, payload: u32) -> Self {
        Self((tag as u64) << 32 | payload as u64)
    }

    /// Which message it belongs to.
    #[inline(always)]
    pub const fn tag(self) -> u32 {
        (self.0 >> 32) as u32
    }

    /// Its four bytes of the message.
    #[inline(always)]
    pub const fn payload(self) -> u32 {
        self.0 as u32
    }
}

/// The slot and the lap of item number `count`, in a ring of `capacity` items.
///
/// The first lap is 1, so that a ring of zeros is empty.
#[inline(always)]
pub const fn locate(count: u64, capacity: u64) -> (usize, u32) {
    ((count % capacity) as usize, ((count / capacity) as u32).wrapping_add(1))
}

/// Fills `payloads` from the start of `words`, and returns whether each of those words had this tag.
#[inline]
pub fn read_message(tag: u32, words: impl IntoIterator<Item = TaggedWord>, payloads: &mut [u32]) -> bool {
    payloads.iter_mut().zip(words).all(|(payload, word)| {
        *payload = word.payload();
        word.tag() == tag
    })
}

/// The payload of a value's word `index`, with zeros past the value's end.
#[inline(always)]
pub fn payload_of<V: Pod>(value: &V, index: usize) -> u32 {
    let bytes = bytemuck::bytes_of(value).get(PAYLOAD_BYTES * index..).unwrap_or_default();
    match bytes.first_chunk() {
        Some(whole) => u32::from_le_bytes(*whole),
        None => partial_payload(bytes),
    }
}

/// The payload that holds the last bytes of a message, which are fewer than four.
#[inline(always)]
pub fn partial_payload(tail: &[u8]) -> u32 {
    tail.iter().rev().fold(0, |payload, &byte| payload << 8 | u32::from(byte))
}

/// Replaces each payload of a value, in order, with what `replace` makes of it.
#[inline(always)]
pub fn map_payloads<V: Pod>(mut value: V, mut replace: impl FnMut(u32) -> u32) -> V {
    let (whole, tail) = bytemuck::bytes_of_mut(&mut value).as_chunks_mut();
    for payload in whole {
        *payload = replace(u32::from_le_bytes(*payload)).to_le_bytes();
    }
    if !tail.is_empty() {
        let last = replace(partial_payload(tail));
        tail.iter_mut().zip(last.to_le_bytes()).for_each(|(to, from)| *to = from);
    }
    value
}
