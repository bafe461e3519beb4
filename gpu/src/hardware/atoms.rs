//! The words on which the device runs the protocol's [`steps`](dwell_shared::steps).

use core::sync::atomic::Ordering;

use dwell_shared::board::HubAtom;
use dwell_shared::steps::Atom;

/// A word that only blocks share.
#[derive(Clone, Copy)]
pub struct OnDevice(*mut u64);

/// A word that the host shares.
#[derive(Clone, Copy)]
pub struct OnHost(*mut u64);

impl OnDevice {
    /// `word` must be in device memory, aligned, and valid while this is used.
    #[inline(always)]
    pub unsafe fn new(word: *mut u64) -> Self {
        Self(word)
    }
}

impl OnHost {
    /// `word` must be in mapped memory, aligned, and valid while this is used.
    #[inline(always)]
    pub unsafe fn new(word: *mut u64) -> Self {
        Self(word)
    }
}

impl Atom for OnDevice {
    #[inline(always)]
    fn load(self, order: Ordering) -> u64 {
        // SAFETY: `new` was promised a valid word.
        unsafe { if order == Ordering::Relaxed { self.0.read_volatile() } else { super::device_acquire(self.0) } }
    }

    #[inline(always)]
    fn store(self, value: u64) {
        // SAFETY: as above. PTX treats volatile as relaxed.
        unsafe { self.0.write_volatile(value) }
    }

    #[inline(always)]
    fn fence(order: Ordering) {
        assert!(order != Ordering::SeqCst);
        super::device_fence();
    }
}

impl HubAtom for OnDevice {
    #[inline(always)]
    fn store_pair(self, values: [u64; 2]) {
        // SAFETY: as above, and the board's entries are whole pairs.
        unsafe { super::device_store_pair(self.0, values) }
    }

    #[inline(always)]
    fn increment(self) {
        // SAFETY: as above.
        unsafe { super::device_increment(self.0) }
    }
}

impl Atom for OnHost {
    #[inline(always)]
    fn load(self, order: Ordering) -> u64 {
        // SAFETY: `new` was promised a valid word.
        unsafe { super::bus_load_if(true, self.0, order != Ordering::Relaxed) }
    }

    #[inline(always)]
    fn store(self, value: u64) {
        // SAFETY: as above.
        unsafe { super::bus_store(self.0, value) }
    }

    #[inline(always)]
    fn fence(order: Ordering) {
        if order == Ordering::SeqCst { super::bus_total_fence() } else { super::bus_fence() }
    }
}
