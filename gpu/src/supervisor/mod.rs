//! The supervisor: the loop that a service's block runs for one lease.

pub mod call;
pub mod fault;
mod handoff;
pub mod journal;
pub mod pacer;
mod poller;
pub mod profile;
#[cfg(test)]
mod saved_layout;
pub mod workspace;

use dwell_shared::hub::Hub;
use dwell_shared::mailbox::{Lease, Mailbox};

use self::call::Call;
use self::workspace::{LEAVING, Layout};
use crate::{Block, Service, WARP, flow, hardware};

/// The body of a service's kernel: one lease.
///
/// # Safety
///
/// Every lane of a block of the manifest's size must call this with the same `lease`, which must
/// give the manifest's on-chip bytes or more, room to save those and the fields, and a mailbox.
/// Leases must run in the order of their numbers, one at a time.
#[inline(always)]
pub unsafe fn run<S: Service>(mut lease: Lease) {
    if lease.mailbox == 0 {
        return;
    }
    hardware::begin();
    let layout = const { Layout::of::<S>() };
    let mut block = Block::new(const { S::MANIFEST.lanes }, layout);
    let is_worker = const { S::MANIFEST.team.workers > 0 } && hardware::block() > 0;
    if is_worker {
        lease.saved += hardware::block() as u64 * lease.stride;
    }
    // SAFETY: the caller vouches for the lease.
    unsafe {
        let mut service = handoff::enter::<S>(&mut block, &lease, layout, is_worker);
        if is_worker {
            flow::work(&mut service, &mut block, &lease);
        } else {
            service.serve(&mut block, &lease);
            handoff::announce_leaving(&lease, layout);
        }
        handoff::leave(&service, &block, &lease, layout);
    }
}

/// The first warp polls and the second runs flows, until a request comes; then all lanes run its handler.
/// The lease must have been entered.
#[inline(always)]
pub unsafe fn serve<S: Service>(service: &mut S, block: &mut Block, lease: &Lease) {
    let layout = const { Layout::of::<S>() };
    let (mailbox, mut signal) = (lease.mailbox as *mut Mailbox, None);
    if layout.flows > 0 && hardware::lane() == 0 {
        // SAFETY: the lease of a service with flows has a hub.
        unsafe { flow::agreement::begin(lease.hub as *mut Hub, lease.number) };
    }
    loop {
        // SAFETY: the host vouches for each request. Barriers separate the first warp's writes to the
        // desk from the others' reads: the one here, and the one that ends a call.
        unsafe {
            let posted = &raw mut (*workspace::desk()).posted;
            if hardware::lane() < WARP {
                poller::await_request(mailbox, layout, lease.length, &mut signal);
                if layout.flows > 0 {
                    posted.write_volatile(1);
                }
            } else if layout.flows > 0 && hardware::lane() < 2 * WARP {
                flow::run_flows(service, mailbox, layout, || posted.read_volatile() != 0);
            }
            hardware::barrier();
            if layout.flows > 0 && hardware::lane() == 0 {
                posted.write_volatile(0);
            }
            let call = Call::new(mailbox, layout);
            if call.method() == LEAVING {
                // The desk is about to be saved.
                return if layout.flows > 0 {
                    block.sync()
                };
            }
            let is_timed = || lease.watch & Lease::TIMES != 0 && hardware::lane() == 0;
            if is_timed() {
                profile::start();
            }
            block.begin_request();
            service.dispatch(block, call);
            if is_timed() {
                profile::finish(layout);
            }
        }
    }
}
