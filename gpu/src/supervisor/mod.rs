//! The supervisor: the loop that a service's block runs for one lease.

pub mod call;
pub mod fault;
mod handoff;
mod pacer;
mod poller;
pub mod workspace;

use dwell_shared::mailbox::{Lease, Mailbox};

use self::call::Call;
use self::workspace::{LEAVING, Layout};
use crate::block::Pool;
use crate::{Block, Service, WARP, hardware};

/// The body of a service's kernel: one lease.
///
/// # Safety
///
/// Every lane of a block of the manifest's size must call this with the same `lease`, which must
/// give the manifest's on-chip bytes or more, room to save those and the fields, and a mailbox.
/// Leases must run in the order of their numbers, one at a time.
#[inline(always)]
pub unsafe fn run<S: Service>(lease: Lease) {
    if lease.mailbox == 0 {
        return;
    }
    hardware::begin();
    let layout = const { Layout::new(S::MANIFEST.lanes, S::MANIFEST.methods) };
    let mut block = Block::new(const { S::MANIFEST.lanes }, Pool::UNCHANGED);
    // SAFETY: the caller vouches for the lease.
    unsafe {
        let mut service = handoff::enter::<S>(&mut block, &lease, layout);
        service.serve(&mut block, &lease);
        handoff::leave(&service, &block, &lease);
    }
}

/// The first warp polls while the others wait; then all lanes run the handler. The lease must have been entered.
#[inline(always)]
pub unsafe fn serve<S: Service>(service: &mut S, block: &mut Block, lease: &Lease) {
    let layout = const { Layout::new(S::MANIFEST.lanes, S::MANIFEST.methods) };
    let (mailbox, mut signal) = (lease.mailbox as *mut Mailbox, None);
    loop {
        // SAFETY: the host vouches for each request. Barriers separate the first warp's writes to the
        // desk from the others' reads: the one here, and the one that ends a call.
        unsafe {
            if hardware::lane() < WARP {
                poller::await_request(mailbox, layout, &mut signal);
            }
            hardware::barrier();
            let call = Call::new(mailbox, layout);
            if call.method() == LEAVING {
                return;
            }
            service.dispatch(block, call);
        }
    }
}
