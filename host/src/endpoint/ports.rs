//! The endpoint itself: a channel for each pair of rings, and the clients that use them.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Instant;

use dwell_shared::mailbox::MAX_CLIENTS;
use dwell_shared::manifest::Method;
use parking_lot::Mutex;

use super::channel::Channel;
use super::common::Common;
use super::events::EventReader;
use super::flow_limit::FlowBarrier;
use super::lock::{ChannelGuard, ChannelLock};
use super::packed::{self, CallArguments, PackingSpace};
use crate::driver::DeviceRef;
use crate::mailbox::MailboxView;
use crate::{Result, fork};

/// Aligned so that two clients' locks share no cache line.
#[repr(align(128))]
struct Port(ChannelLock<Channel>);

pub struct Endpoint {
    common: Arc<Common>,
    ports: [Port; MAX_CLIENTS],
    /// How many clients each port has.
    users: Mutex<[usize; MAX_CLIENTS]>,
    pub events: EventReader,
}

impl Endpoint {
    /// `service` is the name that errors give, and `most_flows` how many flows can run at once.
    pub fn new(service: String, device: DeviceRef, mailbox: MailboxView, most_flows: usize) -> Self {
        let events = EventReader::new(mailbox.clone());
        let common = Arc::new(Common::new(service, device, mailbox, most_flows));
        let ports = std::array::from_fn(|client| Port(ChannelLock::new(Channel::new(common.clone(), client))));
        Self { common, ports, users: Mutex::new([0; _]), events }
    }

    /// Adds a client to the port that has the fewest. Returns that port's number, and whether it had none.
    pub fn join(&self) -> (usize, bool) {
        let mut users = self.users.lock();
        // Among equals, one that still has abandoned requests goes last.
        let load = |&client: &usize| (users[client], self.common.counts[client].queued.load(Relaxed) > 0);
        let client = (0..MAX_CLIENTS).min_by_key(load).unwrap_or_default();
        users[client] += 1;
        let is_alone = users[client] == 1;
        drop(users);
        self.ports[client].0.lock().open();
        (client, is_alone)
    }

    pub fn leave(&self, client: usize) {
        self.users.lock()[client] -= 1;
    }

    /// Locks a port's channel. It fails in a forked child, whose requests would land in its parent's rings.
    #[inline(always)]
    pub fn channel(&self, client: usize) -> Result<ChannelGuard<'_, Channel>> {
        fork::check().map(|()| self.ports[client].0.lock())
    }

    /// Lays a call's arguments out in `space`. While a buffer is on loan it takes the client's replies, which may end that.
    #[inline(always)]
    pub fn pack<'a>(
        &self,
        client: usize,
        method: &Method,
        arguments: CallArguments<'_>,
        space: &'a mut PackingSpace,
    ) -> Result<&'a [u8]> {
        let pump = || self.channel(client).into_iter().for_each(|mut channel| channel.pump());
        packed::pack(&self.common.device, method, arguments, space, pump)
    }

    /// A time on the clock by which requests expire.
    pub fn clock_at(&self, time: Instant) -> u64 {
        self.common.clock.at(time)
    }

    /// Does what no caller may be doing: tells the device the time, and takes replies, which ends their loans and sends
    /// gathered requests on.
    pub fn maintain(&self) {
        self.common.clock.publish(&self.common.mailbox, 0);
        let busy = self.ports.iter().zip(self.queued_counts()).filter(|(_, queued)| queued.load(Relaxed) > 0);
        busy.filter_map(|(port, _)| port.0.try_lock()).for_each(|mut channel| channel.pump());
    }

    /// For each port, the requests in flight that no caller may be watching.
    pub fn queued_counts(&self) -> impl Iterator<Item = &AtomicU64> {
        self.common.counts.iter().map(|counts| &counts.queued)
    }

    /// Those of all ports together.
    pub fn queued(&self) -> u64 {
        self.queued_counts().map(|queued| queued.load(Relaxed)).sum()
    }

    /// How many requests it has ever accepted.
    pub fn accepted(&self) -> u64 {
        self.common.counts.iter().map(|counts| counts.accepted.load(Relaxed)).sum()
    }

    pub fn hold_back_flows(&self) -> FlowBarrier {
        FlowBarrier::raise(&self.common.flows)
    }

    /// How many flows the service runs at once, if it has no room for another.
    pub fn reached_flow_limit(&self) -> Option<usize> {
        self.common.flows.reached()
    }

    /// Admits no more requests. Replies to earlier ones still arrive.
    pub fn close(&self) {
        self.common.close();
        self.events.close();
    }

    /// Takes the last replies, and gives up every buffer. The device must have finished with the service.
    pub fn retire(&self) {
        self.ports.iter().for_each(|port| port.0.lock().retire());
        self.common.kept.clear();
    }
}
