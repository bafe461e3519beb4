//! What all the channels of one endpoint share.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};

use dwell_shared::mailbox::MAX_CLIENTS;
use dwell_shared::packet::Span;
use parking_lot::Mutex;

use super::clock::ExpiryClock;
use super::flow_limit::FlowLimit;
use crate::driver::DeviceRef;
use crate::mailbox::MailboxView;
use crate::memory::Memory;

pub struct Common {
    /// The service's name, for errors.
    pub service: String,
    pub device: DeviceRef,
    pub mailbox: MailboxView,
    pub flows: Arc<FlowLimit>,
    pub clock: ExpiryClock,
    pub kept: KeptBuffers,
    pub counts: [RequestCounts; MAX_CLIENTS],
    is_closed: AtomicBool,
}

impl Common {
    pub fn new(service: String, device: DeviceRef, mailbox: MailboxView, most_flows: usize) -> Self {
        Self {
            service,
            device,
            mailbox,
            flows: Arc::new(FlowLimit::new(most_flows)),
            clock: ExpiryClock::start(),
            kept: KeptBuffers::default(),
            counts: std::array::from_fn(|_| RequestCounts::default()),
            is_closed: AtomicBool::new(false),
        }
    }

    pub fn close(&self) {
        self.is_closed.store(true, Release);
    }

    /// Whether the service takes no more requests, since it has ended or panicked.
    #[inline(always)]
    pub fn is_closed(&self) -> bool {
        self.is_closed.load(Acquire) || self.mailbox.fault().is_some()
    }
}

/// One channel's counters, which anyone may read. Only the holder of the channel's lock writes them.
#[derive(Default)]
#[repr(align(128))]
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

/// The buffers that have been given to the service, which holds them as `Kept`.
#[derive(Default)]
pub struct KeptBuffers(Mutex<Vec<Memory>>);

impl KeptBuffers {
    #[inline]
    pub fn add(&self, mut buffers: Vec<Memory>) {
        if !buffers.is_empty() {
            self.0.lock().append(&mut buffers);
        }
    }

    /// Takes back a buffer that a handler has returned, or never got.
    pub fn reclaim(&self, span: Span) -> Option<Memory> {
        let mut kept = self.0.lock();
        let place = kept.iter().position(|memory| memory.span() == span)?;
        Some(kept.swap_remove(place))
    }

    pub fn clear(&self) {
        self.0.lock().clear();
    }
}
