//! What all the channels of one endpoint share.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};

use dwell_shared::packet::Span;

use super::counters::CountersRef;
use crate::driver::DeviceRef;
use crate::mailbox::MailboxView;
use crate::memory::Memory;
use crate::mutex::Mutex;

pub struct Common {
    /// The service's name, for errors.
    pub service: String,
    pub device: DeviceRef,
    pub mailbox: MailboxView,
    pub counters: CountersRef,
    /// Whether the service has any flows or keyed methods.
    pub has_flows: bool,
    pub kept: KeptBuffers,
    is_closed: AtomicBool,
}

impl Common {
    pub fn new(service: String, device: DeviceRef, mailbox: MailboxView, counters: CountersRef) -> Self {
        let has_flows = counters.flows.limit() > 0;
        Self { service, device, mailbox, counters, has_flows, kept: KeptBuffers::default(), is_closed: false.into() }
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

/// A buffer that has been given to the service, which holds it as a `Kept`.
pub struct KeptBuffer {
    pub memory: Memory,
    pub element_bytes: usize,
}

#[derive(Default)]
pub struct KeptBuffers(Mutex<Vec<KeptBuffer>>);

impl KeptBuffers {
    #[inline]
    pub fn add(&self, mut buffers: Vec<KeptBuffer>) {
        if !buffers.is_empty() {
            self.0.lock().append(&mut buffers);
        }
    }

    /// Takes back a buffer that a handler has returned, or never got.
    pub fn reclaim(&self, span: Span) -> Option<Memory> {
        let mut kept = self.0.lock();
        let place = kept.iter().position(|buffer| buffer.memory.span() == span)?;
        Some(kept.swap_remove(place).memory)
    }

    /// A second owner of each.
    pub fn all(&self) -> Vec<KeptBuffer> {
        self.0.lock().iter().map(|buffer| KeptBuffer { memory: buffer.memory.take_over(), ..*buffer }).collect()
    }

    pub fn clear(&self) {
        self.0.lock().clear();
    }
}
