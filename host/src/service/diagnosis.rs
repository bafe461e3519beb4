//! Putting into words what a service is doing, and why it has ended.

use std::time::Duration;

use dwell_shared::mailbox::{Awaiting, Fault, INIT};
use dwell_shared::packet::{MAX_IDS, MAX_METHODS};

use super::Core;
use crate::Panic;

/// A request that has been the latest for this long is what holds the service up.
const STUCK: Duration = Duration::from_millis(2);

impl Core {
    /// A raw kernel has no methods but its `run`.
    pub(super) fn method_name(&self, number: usize) -> &'static str {
        self.methods.get(number % MAX_METHODS).map_or("run", |method| method.name)
    }

    fn child_name(&self, number_plus_one: u16) -> Option<String> {
        self.current.lock().1.child(number_plus_one.checked_sub(1)?.into()).map(Into::into)
    }

    pub(super) fn describe_panic(&self, fault: &Fault) -> Panic {
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).trim_end_matches('\0').to_owned();
        Panic {
            service: self.listing.name.clone(),
            method: if fault.method == INIT { "init" } else { self.method_name(fault.method as usize) },
            child: self.child_name((fault.method >> 16) as u16),
            block: fault.block,
            lane: fault.lane,
            file: text(&fault.file),
            line: fault.line,
            message: text(&fault.message),
            never_ran: false,
        }
    }

    /// What the service is doing, if that is keeping it from taking requests.
    pub fn hindrance(&self) -> Option<String> {
        let control = self.control.lock();
        let (entered, (client, taken)) = (self.mailbox.entered(), self.mailbox.serving());
        let (since_hand_off, since_request) = (control.progress_at.elapsed(), control.taken.1.elapsed());
        if entered == 0 {
            return Some(format!("`init` has been running, or waiting for the GPU, for {since_hand_off:.0?}"));
        } else if entered == self.mailbox.left() {
            return Some(match (control.paused, control.holds.is_held()) {
                (true, _) => "the service is paused".into(),
                (_, true) => "the service has made way for a blocking operation".into(),
                _ => format!("the service has been waiting for the GPU or the driver's lock for {since_hand_off:.0?}"),
            });
        }
        let handing_over = since_hand_off < since_request.min(self.lease.saturating_mul(2).max(STUCK));
        let note: u64 = bytemuck::cast(taken);
        let is_latest = note != 0 && control.taken.0 == (client, note) && since_request >= STUCK;
        let method =
            self.methods.get(usize::from(taken.method) % MAX_METHODS).filter(|_| is_latest && !handing_over)?;
        let events = if self.mailbox.events_wait() { ", waiting for the receiver of its events" } else { "" };
        Some(match method.is_flow {
            true => format!("the service has taken no request for {since_request:.0?}, since flow `{}`", method.name),
            false => format!("the service has been in `{}` for {since_request:.0?}{events}", method.name),
        })
    }

    /// What a client's flow was last seen to wait for.
    pub fn awaited_by(&self, client: usize, id: u32) -> Option<String> {
        let is_it = |flow: &Awaiting| (flow.client.into(), flow.id % MAX_IDS as u32) == (client, id) && flow.what != 0;
        match self.mailbox.flows().find(is_it)?.what {
            Awaiting::CALLBACK => Some("a callback".into()),
            child => Some(format!("child `{}`", self.child_name(child)?)),
        }
    }
}
