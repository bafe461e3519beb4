//! Many requests to one lane handler, side by side in mapped memory.
//!
//! They carry no tags. One ordinary packet announces them all, and fences publish them as any buffer.

use std::slice;
use std::time::Duration;

use dwell_shared::packet::BatchRequest;
use dwell_shared::transport::Route;

use crate::Result;
use crate::backend::MemorySpace;
use crate::driver::DeviceRef;
use crate::memory::Memory;

/// The room for requests, and again for replies. The device serves no other client during a batch,
/// which at this size takes some tens of microseconds.
const HALF: usize = 128 << 10;

/// Whoever holds it has the memory to themselves, except while it is in a slot that awaits its reply.
pub struct Batch {
    memory: Memory,
    pub route: Route,
    stride: usize,
    capacity: usize,
    count: usize,
    /// Whether its requests have tickets of their own.
    pub(super) is_gathered: bool,
}

impl Batch {
    /// An empty batch, in the memory of `spare` if there is one.
    pub fn reuse(spare: Option<Box<Self>>, device: &DeviceRef, route: Route, timeout: Duration) -> Result<Box<Self>> {
        let stride = route.1.stride();
        let capacity = HALF / stride.max(route.1.reply_bytes()).max(size_of::<u32>());
        let Some(mut batch) = spare else {
            let memory = Memory::zeroed(device, MemorySpace::Pinned, 2 * HALF, 1, timeout)?;
            return Ok(Box::new(Self { memory, route, stride, capacity, count: 0, is_gathered: false }));
        };
        batch.route = route;
        batch.stride = stride;
        batch.capacity = capacity;
        batch.count = 0;
        batch.is_gathered = false;
        Ok(batch)
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.count
    }

    #[inline]
    pub fn is_full(&self) -> bool {
        self.count == self.capacity
    }

    /// Adds requests until the batch is full or the items end, and gives back the rest. `stride` must be the method's. With that
    /// as a constant, and the iterator in registers, the loop can use vector instructions.
    #[inline(always)]
    pub fn fill<I: Iterator>(&mut self, stride: usize, mut items: I, pack: impl Fn(I::Item, &mut [u8])) -> I {
        assert_eq!(stride, self.stride);
        let start = self.memory.address() as *mut u8;
        let mut count = self.count;
        let mut add = |item| {
            // SAFETY: the capacity keeps it within the first half.
            pack(item, unsafe { slice::from_raw_parts_mut(start.add(count * stride), stride) });
            count += 1;
        };
        items.by_ref().take(self.capacity - self.count).for_each(&mut add);
        self.count = count;
        items
    }

    /// Adds as many of `wanted` requests as fit. Returns how many that is, and their bytes for the caller to write.
    #[inline(always)]
    pub fn extend(&mut self, wanted: usize) -> (usize, &mut [u8]) {
        let count = wanted.min(self.capacity - self.count);
        let start = self.memory.address() as usize + self.count * self.stride;
        self.count += count;
        // SAFETY: the capacity keeps them within the first half.
        (count, unsafe { slice::from_raw_parts_mut(start as *mut u8, count * self.stride) })
    }

    /// The payload of the packet that announces it.
    pub(super) fn packet(&self) -> BatchRequest {
        let requests = self.memory.span().address;
        BatchRequest { requests, replies: requests + HALF as u64, count: self.count as u64 }
    }

    /// All the replies' bytes, aligned for any of them.
    pub fn replies(&self) -> &[u8] {
        let start = self.memory.address() as usize + HALF;
        // SAFETY: the capacity keeps them within the second half.
        unsafe { slice::from_raw_parts(start as *const u8, self.count * self.route.1.reply_bytes()) }
    }
}
