//! The pool: the part of on-chip memory that holds the service's arrays.
//!
//! Its end has never been used, or has been given back. What has been given back before that is a list of *free stretches*,
//! in the order of their offsets, of which no two touch. Each starts with its own description. Code from the first release
//! takes only from the end, and leaves the list as it is.

use core::cell::Cell;

use dwell_shared::manifest::MAX_ALIGN;

use super::{header, on_chip};

/// The start of a free stretch.
#[repr(C)]
struct FreeStretch {
    /// The offset of the next, or 0.
    next: Cell<u32>,
    bytes: Cell<u32>,
}

/// The right to take from the pool and give back to it. Offsets and sizes are multiples of 16.
pub struct ArrayPool {
    start: u32,
}

impl ArrayPool {
    /// `start` must be the layout's. Only the first lane may hold one, or two would get the same bytes.
    #[inline(always)]
    pub unsafe fn assume(start: u32) -> Self {
        Self { start }
    }

    /// The free stretch at `offset`, which must lie after `earlier`. Lanes that have diverged can write into a stretch, so one
    /// that is out of place ends the list.
    #[inline(always)]
    fn stretch(&self, offset: u32, earlier: u32) -> Option<&'static FreeStretch> {
        let is_in_place = offset > earlier && (self.start..header::pool_limit()).contains(&offset);
        // SAFETY: the offset is an aligned one within the pool, and any bytes are a `FreeStretch`.
        is_in_place.then(|| unsafe { &*on_chip::at(offset as usize & !(MAX_ALIGN - 1)) })
    }

    /// Takes `bytes` from the first stretch that has them, or else from the end, and gives their offset. It does not check the
    /// end against [`header::pool_limit`].
    #[inline(always)]
    pub fn take(&self, bytes: u32) -> u32 {
        let (used, mut link) = header::pool_marks();
        let mut offset = 0;
        while let Some(stretch) = self.stretch(link.get(), offset) {
            offset = link.get();
            if let Some(left) = stretch.bytes.get().checked_sub(bytes) {
                if left == 0 {
                    link.set(stretch.next.get())
                } else {
                    stretch.bytes.set(left)
                }
                return offset.wrapping_add(left);
            }
            link = &stretch.next;
        }
        used.replace(used.get().wrapping_add(bytes))
    }

    /// Gives back what [`take`](Self::take) gave.
    #[inline(always)]
    pub fn give_back(&self, mut start: u32, bytes: u32) {
        let (used, mut link) = header::pool_marks();
        let mut end = start + bytes;
        let mut offset = 0;
        // This takes the stretches that touch the new one out of the list, and stops at the new one's place.
        while let Some(stretch) = self.stretch(link.get(), offset).filter(|_| link.get() <= end) {
            offset = link.get();
            let stretch_end = offset.wrapping_add(stretch.bytes.get());
            if stretch_end < start {
                link = &stretch.next;
            } else {
                (start, end) = (start.min(offset), end.max(stretch_end));
                link.set(stretch.next.get());
            }
        }
        if end == used.get() {
            used.set(start);
        } else if let Some(stretch) = self.stretch(start, 0).filter(|_| end > start) {
            stretch.next.set(link.replace(start));
            stretch.bytes.set(end - start);
        }
    }
}
