//! The first warp's wait for the next request, and its choice of when the lease ends.

use dwell_shared::mailbox::{LEAVE, LeaseParams, RUN};

use crate::context::{self, EndpointRole, Layout, MailboxRef, UNPACED};
use crate::endpoint::direct::{DirectPoller, Heard, Signal};
use crate::endpoint::overlapped::OverlappedPoller;
use crate::flow::{agreement, teams};
use crate::hardware;

/// A reply within this fraction of a lease's end ends the lease. Its client is then the least likely to be waiting through
/// the hand-off.
const LAST_PART: u64 = 32;

/// When a lease ends of its own accord.
///
/// The keeper queues the successor late, so that a device synchronise seldom waits for both. If it is later still, the lease
/// goes on for up to its length again rather than leave the service off the GPU.
#[derive(Clone, Copy)]
struct LeaseEnd {
    /// The time at which it ends if it has a successor, or 0 once it must end.
    due: u64,
    /// The time at which it ends without.
    latest: u64,
    /// The low half of the host's count of queued leases while there is no successor.
    unfollowed: u32,
}

impl LeaseEnd {
    #[inline(always)]
    fn new(lease: &LeaseParams) -> Self {
        // The read is volatile, or the compilers would work all this out ahead of every poll.
        let due = context::header::deadline_volatile();
        let latest = if due == 0 { 0 } else { due.saturating_add(lease.length) };
        Self { due, latest, unfollowed: (lease.number as u32).wrapping_add(1) }
    }

    /// The same end, as it is judged straight after a reply. A flow has not replied yet.
    #[inline(always)]
    fn after_reply(self, lease: &LeaseParams, layout: Layout) -> Self {
        if layout.has_flows() { self } else { Self { due: self.due.saturating_sub(lease.length / LAST_PART), ..self } }
    }

    /// Whether it has come. A lane that has not read the host's count passes `None`.
    #[inline(always)]
    fn has_come(self, now: u64, queued: Option<u32>) -> bool {
        (now >= self.latest) | (now >= self.due) & queued.is_some_and(|queued| queued != self.unfollowed)
    }

    /// Whether a supervisor that should stop may leave now: it has been told to, or its workers have agreed, and no team is
    /// running. If not they wait for the lease to end, so from now on it must, even if the host takes its command back.
    #[inline(always)]
    fn may_leave(&mut self, endpoint: EndpointRole, layout: Layout, is_told_to: bool) -> bool {
        let first_lane_finds = |step: fn(_) -> bool| {
            hardware::ballot(hardware::lane() == 0 && context::control_block().is_none_or(step)) != 0
        };
        if !layout.has_flows() || !layout.has_teams && hardware::ballot(is_told_to) != 0 {
            return true;
        }
        *self = Self { due: 0, latest: 0, ..*self };
        endpoint.set_deadline(0);
        if layout.has_teams && !first_lane_finds(teams::may_end_lease) {
            return false;
        }
        layout.has_teams && hardware::ballot(is_told_to) != 0 || first_lane_finds(agreement::is_reached)
    }
}

/// Whether this lease's polls overlap.
#[inline(always)]
pub fn overlaps(lease: &LeaseParams) -> bool {
    hardware::has_fetches() && lease.watch & LeaseParams::OVERLAPS != 0
}

/// Polls until the current request is a new one, or the lease is over. Even the shortest lease polls once, so that it makes
/// progress.
///
/// # Safety
///
/// The lane must be of the supervisor's first warp, with its lease and layout. A barrier must have ended the last request.
/// If the polls overlap, the landing area must have been prepared.
#[inline(always)]
pub unsafe fn await_request(
    endpoint: EndpointRole,
    mailbox: MailboxRef,
    layout: Layout,
    lease: &LeaseParams,
    signal: &mut Option<Signal>,
) {
    // This publishes what the first lane wrote after the last reply.
    hardware::warp_barrier();
    if overlaps(lease) {
        // SAFETY: this function has the same requirements, and the landing area follows the lease's on-chip memory.
        let poller = unsafe { OverlappedPoller::resume(endpoint, mailbox, layout, lease.on_chip as u32 as usize) };
        poll_overlapped(poller, endpoint, layout, lease);
    } else {
        // SAFETY: this function has the same requirements.
        poll_directly(unsafe { DirectPoller::new(endpoint, mailbox, layout) }, endpoint, layout, lease, signal);
    }
}

#[inline(always)]
fn poll_overlapped(mut poller: OverlappedPoller, endpoint: EndpointRole, layout: Layout, lease: &LeaseParams) {
    // A lone client takes a while to send its next request, so there is time to look at the clock.
    let mut follows_lone_reply = poller.has_lone_client();
    let mut rounds = 0u32;
    while !poller.take_landed() {
        poller.send_poll();
        let is_after_reply = core::mem::take(&mut follows_lone_reply);
        if !((poller.has_new_signals() | is_after_reply) & poller.has_polled()) {
            continue;
        }
        rounds = rounds.saturating_add(1);
        hardware::idle(rounds);
        // One vote settles the usual round, in which nothing has changed.
        let [command, queued] = poller.orders();
        let is_near_end =
            hardware::now().saturating_add(lease.length / LAST_PART) >= context::header::deadline_volatile();
        if hardware::ballot((u64::from(command) != RUN) | is_near_end | poller.sees_doorbell()) == 0 {
            continue;
        }
        core::hint::cold_path();
        let mut end = LeaseEnd::new(lease);
        let judged_by = if is_after_reply { end.after_reply(lease, layout) } else { end };
        let must_stop = (u64::from(command) != RUN) | judged_by.has_come(hardware::now(), Some(queued));
        if hardware::ballot(must_stop) != 0 && end.may_leave(endpoint, layout, u64::from(command) == LEAVE) {
            return poller.seldom(|poller| poller.post_leaving());
        }
        if poller.has_new_signals() && poller.seldom(|poller| poller.heed_doorbells() && poller.take_by_loads()) {
            return;
        }
    }
}

/// `signal` is what the last poll saw, and `None` until the lease has polled. The signals that come with a request are judged
/// after its reply, off its critical path.
#[inline(always)]
fn poll_directly(
    mut poller: DirectPoller,
    endpoint: EndpointRole,
    layout: Layout,
    lease: &LeaseParams,
    signal: &mut Option<Signal>,
) {
    let pacer = endpoint.pacer().get();
    let mut end = LeaseEnd::new(lease);
    if let Some(signal) = signal {
        signal.expired = end.after_reply(lease, layout).has_come(hardware::now(), poller.queued(signal.word));
    }
    let mut misses = pacer.misses;
    loop {
        let heard = signal.map_or(Heard::Nothing, |signal| poller.heed(signal));
        let is_told_to_leave = signal.is_some_and(|signal| poller.command(signal.word) == Some(LEAVE));
        match heard {
            Heard::Stop if end.may_leave(endpoint, layout, is_told_to_leave) => return poller.post_leaving(),
            Heard::Stop | Heard::Doorbell => misses = UNPACED,
            Heard::Nothing if misses == 0 => pacer.wait(),
            Heard::Nothing => {}
        }
        let quiet_signal = signal.filter(|_| heard == Heard::Nothing).map(|signal| signal.word);
        // Every cycle between two polls is one that a request may have to wait, so this loop judges only whether anything
        // has changed.
        loop {
            let now = hardware::now();
            let (word, has_request) = poller.poll(misses);
            let seen = Signal { word, expired: end.has_come(now, poller.queued(word)) };
            *signal = Some(seen);
            if has_request {
                return;
            }
            misses = misses.saturating_add(1);
            hardware::idle(misses);
            if hardware::ballot(seen.expired | (Some(word) != quiet_signal)) != 0 {
                break;
            }
        }
    }
}
