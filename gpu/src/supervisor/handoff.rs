//! The two ends of a lease: restoring the state, and saving it.
//!
//! The saved state is an image of on-chip memory, followed by the service's fields.

use core::ops::Range;

use dwell_shared::mailbox::{INIT, Lease, Mailbox};

use super::workspace::{self, Desk, Layout, desk};
use crate::hardware::{self, Chunk};
use crate::state::Store;
use crate::{Block, Service};

const CHUNK: usize = size_of::<Chunk>();

/// Makes the service in the first lease, and restores it in later ones. Ends the lane if an earlier
/// lease has faulted. The lease must be as [`run`](super::run) requires.
#[inline(always)]
pub unsafe fn enter<S: Service>(block: &mut Block, lease: &Lease, layout: Layout) -> S {
    let (mailbox, first_lane) = (lease.mailbox as *mut Mailbox, hardware::lane() == 0);
    // SAFETY: the caller vouches for the lease. Each chunk has one lane, and barriers follow.
    unsafe {
        let service = if lease.number == 0 {
            block.stride(size_of::<Desk>() / CHUNK, |i| workspace::at::<Chunk>(i * CHUNK).write(Chunk(0)));
            hardware::barrier();
            if first_lane {
                let desk = &mut *desk();
                (desk.mailbox, desk.saved, desk.request.method) = (mailbox, lease.saved as *mut Desk, INIT);
                (desk.used, desk.limit) = (layout.pool as u32, lease.on_chip as u32);
            }
            hardware::barrier();
            S::start(block)
        } else {
            let (to, from) = (workspace::at::<Chunk>(0), lease.saved as *const Chunk);
            block.stride(lease.on_chip as usize / CHUNK, |i| hardware::fetch(to.add(i), from.add(i)));
            let service = S::restore(&mut fields(block, lease));
            hardware::await_fetches();
            service
        };
        block.sync();
        if first_lane {
            let (status, now) = (&raw mut (*mailbox).status, hardware::now());
            (*desk()).deadline = now.saturating_add(lease.length);
            if lease.number > 0 {
                hardware::bus_store(&raw mut (*status).pause, now.saturating_sub((*desk()).left_at));
            }
            hardware::bus_store(&raw mut (*status).entered, lease.number + 1);
        }
        service
    }
}

/// Saves what has changed. The lease must be the one that was entered.
#[inline(always)]
pub unsafe fn leave<S: Service>(service: &S, block: &Block, lease: &Lease) {
    // SAFETY: the caller vouches for the lease, and only handles to the pool widen the changed range.
    unsafe {
        if hardware::lane() == 0 {
            hardware::bus_store(&raw mut (*(lease.mailbox as *mut Mailbox)).status.left, lease.number + 1);
        }
        save(block, lease, 0..size_of::<Desk>());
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
