//! Putting into words what a service is doing, for the message of a timeout.

use std::time::Duration;

use dwell_shared::mailbox::{Awaiting, Taken};
use dwell_shared::packet::MAX_IDS;

use super::control::LatestRequest;
use super::description::Description;
use super::lifecycle::Lifecycle;
use crate::mailbox::MailboxView;

/// A request that has been the latest for this long is what holds the service up.
const STUCK: Duration = Duration::from_millis(2);

/// What the service is doing, if that is keeping it from taking requests.
pub fn hindrance(lifecycle: &Lifecycle, description: &Description, mailbox: &MailboxView) -> Option<String> {
    let control = lifecycle.control.lock();
    let since_hand_off = control.progress_at.elapsed();
    let since_request = control.latest_request_at.elapsed();
    let entered = mailbox.leases_entered();
    if entered == 0 {
        return Some(format!("`init` has been running, or waiting for the GPU, for {since_hand_off:.0?}"));
    } else if entered == mailbox.leases_left() {
        return Some(match (control.is_paused, control.is_held()) {
            (true, _) => "the service is paused".into(),
            (_, true) => "the service has made way for a blocking operation".into(),
            _ => format!("the service has been waiting for the GPU or the driver's lock for {since_hand_off:.0?}"),
        });
    }
    let two_leases = lifecycle.lease.unwrap_or(Duration::MAX).saturating_mul(2);
    let is_handing_over = since_hand_off < since_request.min(two_leases.max(STUCK));
    let latest = LatestRequest::read(mailbox);
    if is_handing_over || latest.taken == 0 || latest != control.latest_request || since_request < STUCK {
        return None;
    }
    let method = description.method(bytemuck::cast::<u64, Taken>(latest.taken).method.into())?;
    let events = if mailbox.is_event_blocked() { ", waiting for the receiver of its events" } else { "" };
    Some(match method.is_flow {
        true => format!("the service has taken no request for {since_request:.0?}, since flow `{}`", method.name),
        false => format!("the service has been in `{}` for {since_request:.0?}{events}", method.name),
    })
}

/// What the flow in a client's slot `id` was last seen to wait for.
pub fn awaited_by(description: &Description, mailbox: &MailboxView, client: usize, id: u32) -> Option<String> {
    let is_it = |flow: &Awaiting| usize::from(flow.client) == client && flow.id % MAX_IDS as u32 == id;
    match mailbox.flows().find(|flow| is_it(flow) && flow.what != 0)?.what {
        Awaiting::CALLBACK => Some("a callback".into()),
        child if child & Awaiting::LACKS_WORKERS != 0 => {
            let name = description.child_name(child - Awaiting::LACKS_WORKERS)?;
            Some(format!("child `{name}`, and no team can start until all the workers have found room on the GPU"))
        }
        child => Some(format!("child `{}`", description.child_name(child)?)),
    }
}
