//! One lease, from its hand-off in to its hand-off out.

use dwell_shared::mailbox::LeaseParams;

use super::supervisor::Dispatch;
use super::{handoff, worker};
use crate::collectives::block::Block;
use crate::context::{EndpointRole, MailboxRef, WorkerRole};
use crate::hardware;
use crate::service::layout;

/// The body of a service's kernel. Its first block is the supervisor, and the others are workers.
///
/// # Safety
///
/// Every lane of a block of the manifest's size must call this with the same `lease`, which must give the manifest's on-chip
/// bytes or more, room for each block to save those and the fields, a mailbox, and a control block if the manifest has flows.
/// Leases must run in the order of their numbers, one at a time.
#[inline(always)]
pub unsafe fn run<S: Dispatch>(mut lease: LeaseParams) {
    if lease.mailbox == 0 {
        return;
    }
    hardware::begin();
    let layout = const { layout::<S>() };
    let mut block = Block::new(const { S::MANIFEST.lanes }, layout);
    let is_worker = const { S::MANIFEST.concurrency.workers > 0 } && hardware::block() > 0;
    if is_worker {
        lease.saved += hardware::block() as u64 * lease.stride;
    }
    // SAFETY: the lease is as this function requires, and now has this block's own saved state.
    let mut service = unsafe { handoff::enter::<S>(&mut block, &lease, layout) };
    if is_worker {
        // SAFETY: this is a worker's block of the running service, which has entered the lease.
        unsafe { worker::work(WorkerRole::assume(), &mut service, &mut block, &lease) };
    } else {
        // SAFETY: this is the supervisor's block, which has entered the lease, and the lease has a mailbox.
        let (endpoint, mailbox) = unsafe { (EndpointRole::assume(), MailboxRef::new(lease.mailbox)) };
        handoff::announce_entry(endpoint, mailbox, &lease);
        // SAFETY: `service` is the running one, and this is its lease.
        unsafe {
            service.serve(endpoint, &mut block, &lease);
            handoff::announce_leaving(mailbox, &lease, layout);
        }
    }
    // SAFETY: this is the lease that was entered, and a barrier has followed the last write to on-chip memory.
    unsafe { handoff::leave(&service, &block, &lease, layout) };
    // Polls that are still under way must land before the block gives up its on-chip memory.
    hardware::await_fetches();
}
