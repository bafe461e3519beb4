//! Words that others read and write meanwhile, on which the device runs the protocol's [`steps`](dwell_shared::steps).

use core::sync::atomic::Ordering;

use dwell_shared::steps::Atom;
use dwell_shared::task_queue::DeviceAtom;

/// A word of device memory that only blocks share.
#[derive(Clone, Copy)]
pub struct OnDevice(*mut u64);

/// A word of mapped memory that the host shares.
#[derive(Clone, Copy)]
pub struct OnHost(*mut u64);

impl OnDevice {
    /// `word` must be in device memory, aligned, and valid while this is used. If it is the first of an aligned pair, the
    /// second must be valid too.
    #[inline(always)]
    pub unsafe fn new(word: *mut u64) -> Self {
        Self(word)
    }

    /// Reads the word, relaxed.
    #[inline(always)]
    pub fn read(self) -> u64 {
        self.load(Ordering::Relaxed)
    }

    /// Reads the word, relaxed or acquiring, in a way that lets a run of such loads overlap.
    #[inline(always)]
    pub fn poll(self, acquires: bool) -> u64 {
        // SAFETY: an `OnDevice` points to a valid word of device memory.
        unsafe { if acquires { super::device_acquire(self.0) } else { super::device_load(self.0) } }
    }

    /// Writes the word, relaxed, without that counting as a write to a buffer.
    #[inline(always)]
    pub fn post(self, value: u64) {
        // SAFETY: an `OnDevice` points to a valid word of device memory.
        unsafe { super::device_store(self.0, value) }
    }

    /// Reads it and the next word, each relaxed. It is the first of an aligned pair.
    #[inline(always)]
    pub fn read_pair(self) -> [u64; 2] {
        // SAFETY: `new` requires that both words of such a pair are valid.
        unsafe { super::device_load_pair(self.0) }
    }

    /// The same if they are `wanted`, and otherwise `instead` twice. It has no branch, so that a run of such loads overlaps.
    #[inline(always)]
    pub fn read_pair_if(self, wanted: bool, instead: u64) -> [u64; 2] {
        // SAFETY: `new` requires that both words of such a pair are valid.
        unsafe { super::device_load_pair_if(wanted, self.0, instead) }
    }
}

impl OnHost {
    /// `word` must be in mapped memory, aligned, and valid while this is used.
    #[inline(always)]
    pub unsafe fn new(word: *mut u64) -> Self {
        Self(word)
    }

    /// Reads the word, relaxed.
    #[inline(always)]
    pub fn read(self) -> u64 {
        self.load(Ordering::Relaxed)
    }

    #[inline(always)]
    pub fn address(self) -> *const u64 {
        self.0
    }

    /// Reads the word if it is `wanted`, and otherwise gives 0. It has no branch, so that a run of such loads overlaps.
    #[inline(always)]
    pub fn load_if(self, wanted: bool, acquires: bool) -> u64 {
        // SAFETY: an `OnHost` points to a valid word of mapped memory.
        unsafe { super::bus_load_if(wanted, self.0, acquires) }
    }
}

impl Atom for OnDevice {
    #[inline(always)]
    fn load(self, order: Ordering) -> u64 {
        // SAFETY: an `OnDevice` points to a valid word of device memory, and PTX treats volatile as relaxed.
        unsafe { if order == Ordering::Relaxed { self.0.read_volatile() } else { super::device_acquire(self.0) } }
    }

    #[inline(always)]
    fn store(self, value: u64) {
        // SAFETY: an `OnDevice` points to a valid word of device memory, and PTX treats volatile as relaxed.
        unsafe { self.0.write_volatile(value) }
    }

    #[inline(always)]
    fn fence(order: Ordering) {
        assert!(order != Ordering::SeqCst);
        super::device_fence();
    }
}

impl DeviceAtom for OnDevice {
    #[inline(always)]
    fn store_pair(self, values: [u64; 2]) {
        // SAFETY: the task queue calls this on the first word of an aligned pair, and `new` requires that both are valid.
        unsafe { super::device_store_pair(self.0, values) }
    }

    #[inline(always)]
    fn add(self, amount: u64) {
        // SAFETY: an `OnDevice` points to a valid word of device memory.
        unsafe { super::device_add(self.0, amount) }
    }
}

impl Atom for OnHost {
    #[inline(always)]
    fn load(self, order: Ordering) -> u64 {
        match order {
            // SAFETY: an `OnHost` points to a valid word of mapped memory.
            Ordering::Relaxed => unsafe { super::bus_load(self.0) },
            _ => self.load_if(true, true),
        }
    }

    #[inline(always)]
    fn store(self, value: u64) {
        // SAFETY: an `OnHost` points to a valid word of mapped memory.
        unsafe { super::bus_store(self.0, value) }
    }

    #[inline(always)]
    fn fence(order: Ordering) {
        if order == Ordering::SeqCst { super::bus_total_fence() } else { super::bus_fence() }
    }
}
