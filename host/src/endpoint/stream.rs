//! The host's end of the memory through which a flow streams values.

use std::slice;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU64, fence};
use std::time::Duration;

use dwell_shared::callback::{self, MESSAGE_WORDS};
use dwell_shared::stream;
use dwell_shared::tagged::{self, TaggedWord};

use crate::Result;
use crate::backend::MemorySpace;
use crate::driver::DeviceRef;
use crate::memory::Memory;

/// The ring of one stream. One reader takes from it, and anyone may look.
pub struct StreamRing {
    memory: Memory,
    item_bytes: usize,
}

impl StreamRing {
    /// `timeout` is for the mapped memory.
    pub(crate) fn new(device: &DeviceRef, item_bytes: usize, timeout: Duration) -> Result<Self> {
        let memory = Memory::zeroed(device, MemorySpace::Pinned, stream::words(item_bytes), size_of::<u64>(), timeout)?;
        Ok(Self { memory, item_bytes })
    }

    pub(crate) fn memory(&self) -> &Memory {
        &self.memory
    }

    pub(crate) fn item_bytes(&self) -> usize {
        self.item_bytes
    }

    fn words(&self) -> &[AtomicU64] {
        // SAFETY: the memory is that long and mapped, and is accessed only atomically.
        unsafe { slice::from_raw_parts(self.memory.address() as *const _, stream::words(self.item_bytes)) }
    }

    /// The next item, if all of it has come.
    fn peek(&self) -> Option<[u32; MESSAGE_WORDS]> {
        let words = self.words();
        let (first, lap) = stream::locate(words[0].load(Relaxed), self.item_bytes);
        let mut item = [0; MESSAGE_WORDS];
        let own = words[first..].iter().map(|word| TaggedWord(word.load(Relaxed)));
        tagged::read_message(lap, own, &mut item[..callback::words(self.item_bytes)]).then_some(item)
    }

    pub(crate) fn has_item(&self) -> bool {
        self.peek().is_some()
    }

    /// Fills `value`, which is as long as an item, with the next one. Returns whether that had come.
    pub(crate) fn take(&self, value: &mut [u8]) -> bool {
        let Some(item) = self.peek() else { return false };
        value.copy_from_slice(&bytemuck::bytes_of(&item)[..self.item_bytes]);
        // A flow that has written buffers releases before it sends.
        fence(Acquire);
        let taken = &self.words()[0];
        taken.store(taken.load(Relaxed) + 1, Release);
        true
    }
}
