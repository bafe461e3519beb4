//! Where a service's state lies in device memory between two leases.

use std::mem::offset_of;
use std::ops::Range;

use dwell_gpu::__private::pool_start;
use dwell_shared::control_block::{ControlBlock, MAX_SHARED_BUFFERS};
use dwell_shared::mailbox::LeaseParams;
use dwell_shared::manifest::{MAX_ALIGN, Method};
use dwell_shared::module::Listing;
use dwell_shared::packet::Span;

use crate::{Options, Profile};

/// A service's device memory, which has each block's saved state and then the control block. A block's state is an image of its
/// on-chip memory, and then its fields.
#[derive(Clone, Copy)]
pub struct SavedLayout {
    pub workers: usize,
    /// A block's on-chip bytes.
    pub on_chip: usize,
    /// Where the service's arrays start in those. All before that is the runtime's.
    pub pool_start: usize,
    /// The distance between two blocks' states.
    pub stride: usize,
    pub has_control_block: bool,
}

impl SavedLayout {
    pub fn of(listing: &Listing, methods: &[Method], options: &Options, workers: usize) -> Self {
        let on_chip = (listing.on_chip + options.spare_on_chip).next_multiple_of(MAX_ALIGN);
        let stride = (on_chip + listing.saved).next_multiple_of(align_of::<ControlBlock>());
        let pool_start = pool_start(listing.lanes as usize, methods, listing.concurrency.flows);
        Self { workers, on_chip, pool_start, stride, has_control_block: listing.concurrency.flows > 0 }
    }

    pub fn state_bytes(&self) -> usize {
        (1 + self.workers) * self.stride
    }

    /// Where the table of `SharedBuffer`s lies. It is empty if there is no control block.
    pub fn shared_buffers(&self) -> Range<usize> {
        let start = self.state_bytes() + offset_of!(ControlBlock, shared_buffers);
        if self.has_control_block { start..start + MAX_SHARED_BUFFERS * size_of::<Span>() } else { 0..0 }
    }

    pub fn bytes(&self) -> usize {
        self.state_bytes() + if self.has_control_block { size_of::<ControlBlock>() } else { 0 }
    }

    /// The parameters of a lease, apart from those that the keeper sets.
    pub fn lease(&self, mailbox: u64, saved: u64, options: &Options) -> LeaseParams {
        let profile = match options.profile {
            Profile::Off => 0,
            Profile::Times => LeaseParams::TIMES,
            Profile::Timeline => LeaseParams::TIMES | LeaseParams::TIMELINE,
        };
        LeaseParams {
            mailbox,
            saved,
            number: 0,
            length: 0,
            on_chip: self.on_chip as u64,
            workers: self.workers as u64,
            stride: self.stride as u64,
            control_block: if self.has_control_block { saved + self.state_bytes() as u64 } else { 0 },
            watch: profile | LeaseParams::stack_bits(options.stack_size as u32),
        }
    }
}
