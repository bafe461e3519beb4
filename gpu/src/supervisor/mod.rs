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

/// Serves one lease. The first warp polls while the others wait; then all lanes run the handler.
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
    let (mailbox, mut signal) = (lease.mailbox as *mut Mailbox, None);
    // SAFETY: the caller vouches for the lease, and the host for each request. Barriers separate the
    // first warp's writes to the desk from the others' reads: the one here, and the one that ends a call.
    unsafe {
        let mut service = handoff::enter::<S>(&mut block, &lease, layout);
        loop {
            if hardware::lane() < WARP {
                poller::await_request(mailbox, layout, &mut signal);
            }
            hardware::barrier();
            let call = Call::new(mailbox, layout);
            if call.method() == LEAVING {
                break;
            }
            service.dispatch(&mut block, call);
        }
        handoff::leave(&service, &block, &lease);
    }
}
