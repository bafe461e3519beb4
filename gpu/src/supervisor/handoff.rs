//! The two ends of a lease: restoring the state, and saving it.
//!
//! The saved state is an image of on-chip memory, followed by the service's fields.

use core::ops::Range;

use dwell_shared::hub::Hub;
use dwell_shared::journal::Span;
use dwell_shared::mailbox::{INIT, Lease, Mailbox};

use super::workspace::{self, Layout, desk};
use super::{journal, profile};
use crate::hardware::atomic::{AtomicU64, Ordering::Relaxed};
use crate::hardware::{self, Chunk};
use crate::state::Store;
use crate::{Block, Service, WARP, flow};

const CHUNK: usize = size_of::<Chunk>();

/// Makes the service in the first lease, and restores it in later ones. Ends the lane if an earlier
/// lease has faulted. The lease must be as [`run`](super::run) requires.
#[inline(always)]
pub unsafe fn enter<S: Service>(block: &mut Block, lease: &Lease, layout: Layout, is_worker: bool) -> S {
    let (mailbox, first_lane) = (lease.mailbox as *mut Mailbox, hardware::lane() == 0);
    // SAFETY: the caller vouches for the lease. Each chunk has one lane, and barriers follow.
    unsafe {
        let service = if lease.number == 0 {
            block.stride(layout.scratch / CHUNK, |i| workspace::at::<Chunk>(i * CHUNK).write(Chunk(0)));
            hardware::barrier();
            if first_lane {
                let desk = &mut *desk();
                (desk.mailbox, desk.saved, desk.request.method) = (mailbox, lease.saved as *mut (), INIT);
                (desk.used, desk.limit, desk.watch) = (layout.pool as u32, lease.on_chip as u32, lease.watch as u32);
                (desk.hub, desk.workers, desk.home) =
                    (lease.hub as *mut Hub, lease.workers as u32, workspace::desk().cast());
            }
            hardware::barrier();
            let service = S::start(block);
            block.converge();
            service
        } else {
            let (to, from) = (workspace::at::<Chunk>(0), lease.saved as *const Chunk);
            block.stride(lease.on_chip as usize / CHUNK, |i| hardware::fetch(to.add(i), from.add(i)));
            let service = S::restore(&mut fields(block, lease));
            hardware::await_fetches();
            block.sync();
            service
        };
        assert!(
            layout.flows == 0 || (*desk()).home == desk().cast(),
            "on-chip memory has moved under the service's flows"
        );
        if first_lane {
            (&raw mut (*desk()).watch).write_volatile(lease.watch as u32);
        }
        if first_lane && !is_worker {
            let (status, now) = (&raw mut (*mailbox).status, hardware::now());
            (*desk()).deadline = now.saturating_add(lease.length);
            if lease.number > 0 {
                hardware::bus_store(&raw mut (*status).pause, now.saturating_sub((*desk()).left_at));
                if lease.watch & Lease::TIMELINE != 0 {
                    profile::send(Span { kind: Span::HAND_OFF, track: 0, number: 0 }, (*desk()).left_at, now);
                }
            }
            hardware::bus_store(&raw mut (*status).entered, lease.number + 1);
        }
        service
    }
}

/// Tells the host and the workers that the supervisor has stopped serving.
#[inline(always)]
pub unsafe fn announce_leaving(lease: &Lease, layout: Layout) {
    let mailbox = lease.mailbox as *mut Mailbox;
    // SAFETY: the caller vouches for the lease.
    unsafe {
        if hardware::lane() == 0 {
            if layout.flows > 0 {
                AtomicU64::from_ptr(&raw mut (*(lease.hub as *mut Hub)).flags.leave)
                    .fetch_max(lease.number + 1, Relaxed);
            }
            journal::report_losses();
            hardware::bus_store(&raw mut (*mailbox).status.left, lease.number + 1);
        } else if layout.flows > 0 && hardware::lane() / WARP == 1 {
            flow::report(mailbox, layout);
        }
    }
}

/// Saves what has changed. The lease must be the one that was entered.
#[inline(always)]
pub unsafe fn leave<S: Service>(service: &S, block: &Block, lease: &Lease, layout: Layout) {
    // SAFETY: the caller vouches for the lease, and only handles to the pool widen the changed range.
    unsafe {
        // The desk has this block's address too, which spares two registers for the whole lease.
        let lease = &Lease { saved: (&raw const (*desk()).saved).read_volatile() as u64, ..*lease };
        save(block, lease, 0..layout.scratch);
        save(block, lease, block.pool.changed());
        service.save(&mut fields(block, lease));
    }
}

/// `bytes` must be whole chunks of on-chip memory.
#[inline(always)]
unsafe fn save(block: &Block, lease: &Lease, bytes: Range<usize>) {
    let (from, to) = (workspace::at::<Chunk>(bytes.start), (lease.saved as usize + bytes.start) as *mut Chunk);
    // SAFETY: the image is as large as on-chip memory, and each chunk has one lane.
    block.stride(bytes.len() / CHUNK, |i| unsafe { hardware::stash(to.add(i), from.add(i)) });
}

#[inline(always)]
fn fields(block: &Block, lease: &Lease) -> Store {
    Store::new((lease.saved + lease.on_chip) as *mut u8, block.lanes())
}
