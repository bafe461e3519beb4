//! The endpoint itself: a channel for each pair of rings, and the clients that use them.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use dwell_shared::mailbox::MAX_CLIENTS;
use dwell_shared::manifest::Method;

use super::channel::Channel;
use super::common::{Common, KeptBuffers};
use super::counters::{Counters, CountersRef};
use super::events::EventReader;
use super::lock::{ChannelGuard, ChannelLock};
use super::packed::{self, CallArguments, PackingSpace};
use super::rings::RingStart;
use crate::Result;
use crate::driver::DeviceRef;
use crate::fork::Generation;
use crate::mailbox::MailboxView;
use crate::mutex::Mutex;

/// Aligned so that two clients' locks share no cache line.
#[repr(align(128))]
struct Port(ChannelLock<Channel>);

/// Each process that calls a service has one. A port belongs to one of them at a time, and at first to the owner.
pub struct Endpoint {
    pub(super) common: Arc<Common>,
    generation: Generation,
    ports: [Port; MAX_CLIENTS],
    /// How many clients each port has, or `None` if it is another process's. The channel of such a port is idle.
    users: Mutex<[Option<usize>; MAX_CLIENTS]>,
    pub events: EventReader,
}

impl Endpoint {
    /// `service` is the name that errors give. On an attached device it starts with no ports.
    pub fn new(service: String, device: DeviceRef, mailbox: MailboxView, counters: CountersRef) -> Self {
        let events = EventReader::new(mailbox.clone());
        let generation = device.generation;
        let users = Mutex::new([if device.properties().is_attached { None } else { Some(0) }; _]);
        let common = Arc::new(Common::new(service, device, mailbox, counters));
        let port = |client| Port(ChannelLock::new(Channel::new(common.clone(), client, RingStart::default())));
        Self { ports: std::array::from_fn(port), common, generation, users, events }
    }

    #[inline(always)]
    pub fn counters(&self) -> &Counters {
        &self.common.counters
    }

    pub fn kept(&self) -> &KeptBuffers {
        &self.common.kept
    }

    /// Adds a client to the port that has the fewest. Returns that port's number, and whether it had none.
    pub fn join(&self) -> (usize, bool) {
        let mut users = self.users.lock();
        // Among equals, one that still has abandoned requests goes last.
        let has_requests = |client: usize| self.counters().requests[client].queued.load(Relaxed) > 0;
        let own = users.iter_mut().enumerate().filter_map(|(client, users)| Some((client, users.as_mut()?)));
        let (client, count) =
            own.min_by_key(|(client, users)| (**users, has_requests(*client))).expect("it has a port");
        *count += 1;
        let is_alone = *count == 1;
        drop(users);
        self.ports[client].0.lock().open();
        (client, is_alone)
    }

    pub fn leave(&self, client: usize) {
        self.users.lock()[client].iter_mut().for_each(|users| *users -= 1);
    }

    /// Whether one of its ports has no client.
    pub fn has_unused_port(&self) -> bool {
        self.users.lock().contains(&Some(0))
    }

    /// Gives up a port that has no client and no request, for another process to have. It keeps `reserve` unused ones.
    pub fn give_up_port(&self, reserve: usize) -> Option<(usize, RingStart)> {
        let mut users = self.users.lock();
        // The first is left for the owner's first client, which may be yet to join.
        let mut unused = (1..MAX_CLIENTS).filter(|&client| users[client] == Some(0));
        unused.clone().nth(reserve)?;
        let (client, start) = unused.find_map(|client| Some((client, self.ports[client].0.lock().next_start()?)))?;
        users[client] = None;
        Some((client, start))
    }

    /// Takes over a port from another process, with rings that are empty from `start` on.
    pub fn take_port(&self, client: usize, start: RingStart) {
        *self.ports[client].0.lock() = Channel::new(self.common.clone(), client, start);
        self.users.lock()[client] = Some(0);
    }

    /// Locks a port's channel. It fails in a forked child, whose requests would land in its parent's rings.
    #[inline(always)]
    pub fn channel(&self, client: usize) -> Result<ChannelGuard<'_, Channel>> {
        self.generation.check().map(|()| self.ports[client].0.lock())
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

    /// What the clock by which requests expire will show once `time` has passed.
    pub fn clock_after(&self, time: Duration) -> u64 {
        self.counters().clock.after(time)
    }

    /// Tells the device the time.
    pub fn publish_time(&self) {
        self.counters().clock.publish(&self.common.mailbox, 0);
    }

    /// Takes the replies that no caller may be taking, which ends their loans and sends gathered requests on.
    pub fn take_replies(&self) {
        let busy = self.ports.iter().zip(self.queued_counts()).filter(|(_, queued)| queued.load(Relaxed) > 0);
        busy.filter_map(|(port, _)| port.0.try_lock()).for_each(|mut channel| channel.pump());
    }

    /// Whether this process has requests in flight that no caller may be watching.
    pub fn has_own_queued(&self) -> bool {
        self.users
            .lock()
            .iter()
            .zip(self.queued_counts())
            .any(|(own, queued)| own.is_some() && queued.load(Relaxed) > 0)
    }

    /// Whether this process has requests in flight other than flows.
    pub fn has_handlers_out(&self) -> bool {
        self.ports.iter().any(|port| port.0.lock().has_handlers_out())
    }

    /// For each port, the requests in flight that no caller may be watching.
    pub fn queued_counts(&self) -> impl Iterator<Item = &AtomicU64> {
        self.counters().requests.iter().map(|counts| &counts.queued)
    }

    /// Those of all ports together.
    pub fn queued(&self) -> u64 {
        self.queued_counts().map(|queued| queued.load(Relaxed)).sum()
    }

    /// How many requests it has ever accepted.
    pub fn accepted(&self) -> u64 {
        self.counters().requests.iter().map(|counts| counts.accepted.load(Relaxed)).sum()
    }

    pub fn hold_back_flows(&self) -> FlowBarrier {
        self.counters().flows.raise_barrier();
        FlowBarrier(self.common.counters.clone())
    }

    /// How many flows the service runs at once, if it has no room for another.
    pub fn reached_flow_limit(&self) -> Option<usize> {
        self.counters().flows.reached()
    }

    /// Admits no more of this process's requests. Replies to earlier ones still arrive.
    pub fn close(&self) {
        self.common.close();
    }

    /// Takes the last replies, and gives up every buffer. The device must have finished with the service.
    pub fn retire(&self) {
        self.ports.iter().for_each(|port| port.0.lock().retire());
        self.common.kept.clear();
    }
}

/// Keeps new flows from being sent while it lives.
pub struct FlowBarrier(CountersRef);

impl FlowBarrier {
    /// Whether every flow that was sent before it has replied.
    pub fn is_drained(&self) -> bool {
        self.running() == 0
    }

    /// How many have not.
    pub fn running(&self) -> usize {
        self.0.flows.running()
    }
}

impl Drop for FlowBarrier {
    fn drop(&mut self) {
        self.0.flows.lift_barrier();
    }
}
