//! The two ends of a lease: restoring a block's state, and saving it.
//!
//! The saved state is an image of on-chip memory, followed by the service's fields.

use core::ops::Range;

use dwell_shared::journal::TimelineSpan;
use dwell_shared::mailbox::LeaseParams;
use dwell_shared::steps::Atom;

use crate::collectives::{block::Block, state::Store};
use crate::context::journal::JournalWriter;
use crate::context::{ControlBlockRef, EndpointRole, Layout, MailboxRef, header, on_chip};
use crate::endpoint::profile;
use crate::flow::{scheduler, state::SchedulerWarp};
use crate::hardware;
use crate::primitives::{Chunk, WARP};
use crate::service::Service;

const CHUNK: usize = size_of::<Chunk>();

/// Makes the service in the first lease, and restores it in later ones. Ends the lane if an earlier lease has faulted.
///
/// # Safety
///
/// The lease must be as [`run`](super::lease::run) requires, with `saved` at this block's state.
#[inline(always)]
pub unsafe fn enter<S: Service>(block: &mut Block, lease: &LeaseParams, layout: Layout) -> S {
    let is_first_lane = hardware::lane() == 0;
    let on_chip = on_chip::at::<Chunk>(0);
    let service = if lease.number == 0 {
        // SAFETY: these chunks are the runtime's part of on-chip memory, and each has one lane.
        block.stride(layout.scratch / CHUNK, |i| unsafe { on_chip.add(i).write(Chunk(0)) });
        hardware::barrier();
        if is_first_lane {
            // SAFETY: the header has just been zeroed, the other lanes wait at the barrier, and the lease is valid.
            unsafe { header::set_up(lease, layout.pool) };
        }
        hardware::barrier();
        block.shared_buffers = 0;
        let service = S::start(block);
        block.shared_buffers = u32::MAX;
        block.converge();
        service
    } else {
        let image = lease.saved as *const Chunk;
        // SAFETY: the image is as large as on-chip memory, and each chunk has one lane.
        block.stride(chunks(lease.on_chip as usize), |i| unsafe { hardware::fetch(on_chip.add(i), image.add(i)) });
        // SAFETY: the previous lease saved the fields of a service with this layout there.
        let service = unsafe { S::restore(&mut fields(block, lease)) };
        hardware::await_fetches();
        block.sync();
        service
    };
    // Suspended flows point into on-chip memory.
    assert!(!(layout.has_flows() && header::has_moved()), "on-chip memory has moved under the service's flows");
    if is_first_lane {
        header::set_watch(lease);
    }
    service
}

/// Sets the supervisor's deadline, and tells the host that it is serving.
#[inline(always)]
pub fn announce_entry(endpoint: EndpointRole, mailbox: MailboxRef, lease: &LeaseParams) {
    if hardware::lane() != 0 {
        return;
    }
    let now = hardware::now();
    endpoint.set_deadline(now.saturating_add(lease.length));
    if lease.number > 0 {
        let left_at = endpoint.left_at().get();
        mailbox.pause().store(now.saturating_sub(left_at));
        if lease.watch & LeaseParams::TIMELINE != 0 {
            let span = TimelineSpan { kind: TimelineSpan::HAND_OFF, track: 0, number: 0 };
            profile::send_span(endpoint.profiler(), span, left_at, now);
        }
    }
    mailbox.entered().store(lease.number + 1);
}

/// Tells the host and the workers that the supervisor has stopped serving.
///
/// # Safety
///
/// The block must be the supervisor's, with its own lease and layout, and no lane may still be serving.
#[inline(always)]
pub unsafe fn announce_leaving(mailbox: MailboxRef, lease: &LeaseParams, layout: Layout) {
    if hardware::lane() == 0 {
        if layout.has_flows() {
            // SAFETY: the lease of a service with flows has a control block.
            unsafe { ControlBlockRef::new_unchecked(lease.control_block) }.dismiss_workers(lease.number + 1);
        }
        JournalWriter::log().report_losses();
        JournalWriter::spans().report_losses();
        mailbox.left().store(lease.number + 1);
    } else if layout.has_flows() && hardware::lane() / WARP == 1 {
        // SAFETY: this is the supervisor's second warp, and no lane is serving.
        scheduler::report_waits(unsafe { SchedulerWarp::assume() }, mailbox, layout);
    }
}

/// Saves the runtime's state, the arrays that have changed, and the service's fields.
///
/// # Safety
///
/// The lease must be the one that was entered.
#[inline(always)]
pub unsafe fn leave<S: Service>(service: &S, block: &Block, lease: &LeaseParams, layout: Layout) {
    // The header has this block's address too, which spares two registers for the whole lease.
    let lease = &LeaseParams { saved: header::saved_address(), ..*lease };
    // SAFETY: both ranges are whole chunks of on-chip memory, and the lease has room for its image and the fields.
    unsafe {
        save(block, lease, 0..layout.scratch);
        save(block, lease, block.changed.range());
        service.save(&mut fields(block, lease));
    }
}

/// `bytes` must be whole chunks of on-chip memory.
#[inline(always)]
unsafe fn save(block: &Block, lease: &LeaseParams, bytes: Range<usize>) {
    let from = on_chip::at::<Chunk>(bytes.start);
    let to = (lease.saved as usize + bytes.start) as *mut Chunk;
    // SAFETY: the image is as large as on-chip memory, and each chunk has one lane.
    block.stride(chunks(bytes.len()), |i| unsafe { hardware::stash(to.add(i), from.add(i)) });
}

/// The chunks in some bytes of on-chip memory. The mask changes nothing, but shows the compiler that they are few.
#[inline(always)]
fn chunks(bytes: usize) -> usize {
    (bytes & on_chip::SIZE_BITS as usize) / CHUNK
}

#[inline(always)]
fn fields(block: &Block, lease: &LeaseParams) -> Store {
    Store::new((lease.saved + lease.on_chip) as *mut u8, block.lanes())
}
