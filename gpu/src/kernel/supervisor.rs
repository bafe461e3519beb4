//! The supervisor: the loop in which a service's first block serves requests.
//!
//! Between requests the first warp polls and the second runs flows. Once a request has come, all lanes meet at a barrier and
//! run its handler.

use dwell_shared::mailbox::LeaseParams;

use crate::collectives::block::Block;
use crate::context::{self, ControlBlockRef, EndpointRole, LEAVING, Layout, MailboxRef, UNPACED};
use crate::endpoint::call::Call;
use crate::endpoint::poller::{Heard, Poller, Signal};
use crate::endpoint::profile;
use crate::flow::forecast::Outlook;
use crate::flow::state::{self, SchedulerWarp};
use crate::flow::{agreement, scheduler, turn::PollsFlows};
use crate::hardware;
use crate::primitives::WARP;
use crate::service::layout;

/// A reply within this fraction of a lease's end ends the lease.
const LAST_PART: u64 = 32;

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
        loop {
            hardware::hoist_nothing();
            if hardware::lane() < WARP {
                // SAFETY: this is the first warp, and a barrier has ended the last request.
                unsafe { await_request(endpoint, mailbox, layout, lease.length, &mut signal) };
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
            let call = unsafe { Call::new(endpoint, mailbox, layout) };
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

/// Polls until the current request is a new one, or [`LEAVING`].
///
/// `signal` is what the last poll saw. It is `None` until a lease has polled, which even the shortest does, so that it makes
/// progress. The signals that come with a request are judged after its reply, off its critical path.
///
/// # Safety
///
/// As for [`Poller::new`].
#[inline(always)]
unsafe fn await_request(
    endpoint: EndpointRole,
    mailbox: MailboxRef,
    layout: Layout,
    lease_length: u64,
    signal: &mut Option<Signal>,
) {
    // This publishes what the first lane wrote after the last reply.
    hardware::warp_barrier();
    let mut pacer = endpoint.pacer().get();
    let mut deadline = context::deadline();
    // SAFETY: this function has the same requirements.
    let mut poller = unsafe { Poller::new(endpoint, mailbox, layout) };
    // A client that has just had its reply is the least likely to be waiting through a hand-off. A flow has not replied yet.
    if let Some(signal) = signal.as_mut().filter(|_| !layout.has_flows()) {
        signal.expired |= hardware::now() >= deadline.saturating_sub(lease_length / LAST_PART);
    }
    let forecast = state::forecast(endpoint, layout);
    let mut awaits_flow = forecast.is_some_and(|forecast| forecast.take());
    let mut misses = if awaits_flow { UNPACED } else { pacer.misses };
    loop {
        let heard = signal.map_or(Heard::Nothing, |signal| poller.heed(signal));
        awaits_flow = awaits_flow && heard == Heard::Nothing && !signal.is_some_and(|signal| poller.has_more(signal));
        if let Some(forecast) = forecast.filter(|_| awaits_flow) {
            let outlook = forecast.wait();
            awaits_flow = matches!(outlook, Outlook::Early);
            if let Outlook::Replied(cycle) = outlook {
                pacer = pacer.after_reply(cycle);
                endpoint.pacer().set(pacer);
                misses = 0;
            }
        }
        match heard {
            Heard::Stop if !layout.has_flows() || signal.is_some_and(|signal| may_leave(&poller, signal)) => {
                return poller.post_leaving();
            }
            Heard::Stop => {
                // The workers now wait for the lease to end, so it must, even if the host takes its command back.
                deadline = 0;
                endpoint.set_deadline(0);
                misses = UNPACED;
            }
            Heard::Doorbell => misses = UNPACED,
            Heard::Nothing if misses == 0 => pacer.wait(),
            Heard::Nothing => {}
        }
        let quiet_signal = signal.filter(|_| heard == Heard::Nothing).map(|signal| signal.word);
        // Every cycle between two polls is one that a request may have to wait, so this loop judges only whether anything
        // has changed.
        loop {
            let (seen, has_request) = poller.poll(deadline, misses);
            *signal = Some(seen);
            if has_request {
                return;
            }
            misses = misses.saturating_add(1);
            hardware::idle(misses);
            if hardware::ballot(seen.expired | (Some(seen.word) != quiet_signal)) != 0 || awaits_flow {
                break;
            }
        }
    }
}

/// Whether a supervisor that should stop may leave now: it has been told to, or its workers have agreed.
#[inline(always)]
fn may_leave(poller: &Poller, signal: Signal) -> bool {
    poller.is_told_to_leave(signal)
        || hardware::ballot(poller.is_first_lane() && context::control_block().is_none_or(agreement::is_reached)) != 0
}
