//! The supervisor: the loop in which a service's first block serves requests.
//!
//! Between requests the first warp polls and the second runs flows. Once a request has come, all lanes meet at a barrier and
//! run its handler.

use dwell_shared::mailbox::LeaseParams;

use super::polling;
use crate::collectives::block::Block;
use crate::context::{ControlBlockRef, EndpointRole, LEAVING, MailboxRef, SchedulerRole};
use crate::endpoint::call::Call;
use crate::endpoint::{overlapped::OverlappedPoller, profile};
use crate::flow::{agreement, scheduler, state::SchedulerWarp, teams, turn::PollsFlows};
use crate::hardware;
use crate::primitives::WARP;
use crate::service::layout;

/// The code of a service's handlers. `#[service]` implements it.
///
/// # Safety
///
/// It must read each request, and answer it, as the manifest says.
pub unsafe trait Dispatch: PollsFlows {
    /// Runs the handler of a request, and answers it.
    ///
    /// # Safety
    ///
    /// The call must be one to this service, and every lane must make it.
    unsafe fn dispatch(&mut self, block: &mut Block, call: Call<'_>);

    /// Works until the lease is over. A raw kernel has a loop of its own in place of this one.
    ///
    /// # Safety
    ///
    /// This must be the running service, and every lane of its first block must call it with its lease.
    #[inline(always)]
    unsafe fn serve(&mut self, endpoint: EndpointRole, block: &mut Block, lease: &LeaseParams) {
        let layout = const { layout::<Self>() };
        // SAFETY: a lease that runs has a mailbox.
        let mailbox = unsafe { MailboxRef::new(lease.mailbox) };
        let mut signal = None;
        if layout.has_flows() && hardware::lane() == 0 {
            // SAFETY: the lease of a service with flows has a control block.
            agreement::begin(unsafe { ControlBlockRef::new_unchecked(lease.control_block) }, lease.number);
        }
        if layout.has_teams {
            if hardware::lane() == 0 {
                // SAFETY: a service with teams has children, and the other lanes wait at the barrier.
                teams::begin(unsafe { SchedulerRole::assume() }, lease.number);
            }
            hardware::barrier();
        }
        if hardware::lane() < WARP && polling::overlaps(lease) {
            // SAFETY: this is the first warp, and the lease has a landing area after its on-chip memory.
            unsafe { OverlappedPoller::prepare(endpoint, mailbox, lease.on_chip as usize) };
        }
        loop {
            hardware::hoist_nothing();
            if hardware::lane() < WARP {
                // SAFETY: this is the first warp, and a barrier has ended the last request.
                unsafe { polling::await_request(endpoint, mailbox, layout, lease, &mut signal) };
                if layout.has_flows() {
                    endpoint.set_request_waits(true);
                }
            } else if layout.has_flows() && hardware::lane() < 2 * WARP {
                // SAFETY: this is the second warp of the running service, and no handler runs before the barrier below.
                unsafe { scheduler::run_flows(SchedulerWarp::assume(), self, mailbox, layout) };
            }
            hardware::barrier();
            if layout.has_flows() && hardware::lane() == 0 {
                endpoint.set_request_waits(false);
            }
            // SAFETY: the barrier has published the poller's request.
            let call = unsafe { Call::new(endpoint, mailbox, layout, polling::overlaps(lease)) };
            // This comes before any branch on the method, so that its reads overlap with that one.
            let is_timed = || lease.watch & LeaseParams::TIMES != 0 && hardware::lane() == 0;
            if is_timed() {
                profile::start_request(endpoint);
            }
            if call.method() == LEAVING {
                if layout.has_flows() {
                    // The first lane's write above must be saved with the rest.
                    block.sync();
                }
                return;
            }
            block.begin_request();
            // SAFETY: the host sends only requests that fit this service's manifest, and every lane is here.
            unsafe { self.dispatch(block, call) };
            if is_timed() {
                // SAFETY: this is the first lane.
                unsafe { profile::finish_request(endpoint, layout) };
            }
        }
    }
}
