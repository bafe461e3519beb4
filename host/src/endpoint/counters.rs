//! What all the clients of one service keep count of together.
//!
//! For a shared service this lies in memory that every attached process has mapped. Any of those can die between two
//! instructions, so there is no lock here, and whatever one of them holds bears the number of its client.

use std::ops::Deref;
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use dwell_shared::mailbox::MAX_CLIENTS;

use super::clock::ExpiryClock;
use super::flow_limit::FlowLimit;

/// Any bytes that are all zeros are a valid one, which [`Counters::begin`] readies.
#[repr(C)]
pub struct Counters {
    /// Not 0 while the service is parked.
    pub parked: AtomicU64,
    /// How often it has been parked.
    pub parks: AtomicU64,
    pub(super) clock: ExpiryClock,
    pub(super) flows: FlowLimit,
    pub(super) requests: [RequestCounts; MAX_CLIENTS],
}

impl Counters {
    /// Readies zeros for a new service that runs so many flows at once.
    pub fn begin(&self, most_flows: usize) {
        self.clock.start();
        self.flows.set_limit(most_flows);
    }
}

/// One channel's counters, which anyone may read. Only the holder of the channel's lock writes them.
#[repr(C, align(128))]
pub struct RequestCounts {
    /// The requests that the channel has accepted.
    pub accepted: AtomicU64,
    /// Those in flight that no caller may be watching.
    pub queued: AtomicU64,
}

impl RequestCounts {
    #[inline(always)]
    pub fn add_accepted(&self, requests: usize) {
        self.accepted.store(self.accepted.load(Relaxed) + requests as u64, Relaxed);
    }

    #[inline(always)]
    pub fn add_queued(&self, requests: usize) {
        self.queued.store(self.queued.load(Relaxed) + requests as u64, Relaxed);
    }

    #[inline(always)]
    pub fn remove_queued(&self, requests: usize) {
        self.queued.store(self.queued.load(Relaxed) - requests as u64, Relaxed);
    }
}

/// Reaches a service's counters, and keeps their memory allocated.
#[derive(Clone)]
pub struct CountersRef {
    counters: NonNull<Counters>,
    _owner: Arc<dyn Send + Sync>,
}

// SAFETY: the pointer is to memory that `_owner` keeps, which belongs to no thread.
unsafe impl Send for CountersRef {}
// SAFETY: the counters are all atomics.
unsafe impl Sync for CountersRef {}

impl CountersRef {
    /// Zeros that only this process reaches.
    pub fn private() -> Self {
        // SAFETY: all zeros is a valid `Counters`.
        let counters = unsafe { Arc::<Counters>::new_zeroed().assume_init() };
        Self { counters: NonNull::from(&*counters), _owner: counters }
    }

    /// # Safety
    ///
    /// The counters must be valid while `owner` lives.
    pub unsafe fn new(counters: NonNull<Counters>, owner: Arc<dyn Send + Sync>) -> Self {
        Self { counters, _owner: owner }
    }
}

impl Deref for CountersRef {
    type Target = Counters;

    #[inline(always)]
    fn deref(&self) -> &Counters {
        // SAFETY: `_owner` keeps them valid.
        unsafe { self.counters.as_ref() }
    }
}
