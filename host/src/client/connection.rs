//! One client's link to its service: how it sends, how it waits, and what it says when a request fails.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use dwell_shared::manifest::Method;

use super::link::ServiceLink;
use super::waker::TicketWaker;
use crate::endpoint::{Channel, ChannelGuard, RequestId};
use crate::fork::Generation;
use crate::wait::{self, Waiter};
use crate::{Error, Result, Wait};

/// How often a caller polls for its reply before it starts to give way. That takes some tens of microseconds.
const SPINS: u32 = 1 << 13;
/// How often a caller tells a service that is awake that it still waits. That takes a lock which all the callers share.
const BETWEEN_REMINDERS: Duration = Duration::from_micros(100);

/// Aligned so that two clients' reference counts share no cache line.
#[repr(align(128))]
pub struct Connection {
    /// In a forked child, only what never changes may be read from it. See [`live_service`](Self::live_service).
    pub service: Arc<ServiceLink>,
    generation: Generation,
    /// The number of its pair of rings.
    pub client: usize,
    pub waker: Arc<TicketWaker>,
    timeout_ns: AtomicU64,
    never_sleeps: AtomicBool,
    /// Stops the service, or detaches from it, when the last connection has gone.
    guard: Arc<dyn Send + Sync>,
}

impl Connection {
    /// This process's first connection to a service.
    pub fn first(service: ServiceLink, guard: Arc<dyn Send + Sync>, timeout: Duration) -> Arc<Self> {
        let service = Arc::new(service);
        let waker = Arc::new(TicketWaker::new(service.clone()));
        let (connection, _) = Self::join(service, guard, waker, timeout);
        connection
    }

    /// One more with the same settings, and whether it has rings of its own.
    pub fn another(&self) -> Result<(Arc<Self>, bool)> {
        self.generation.check()?;
        let (connection, is_alone) =
            Self::join(self.service.clone(), self.guard.clone(), self.waker.clone(), self.timeout());
        connection.never_sleeps.store(self.never_sleeps.load(Relaxed), Relaxed);
        Ok((connection, is_alone))
    }

    fn join(
        service: Arc<ServiceLink>,
        guard: Arc<dyn Send + Sync>,
        waker: Arc<TicketWaker>,
        timeout: Duration,
    ) -> (Arc<Self>, bool) {
        let (client, is_alone) = service.join(timeout);
        let generation = service.device.generation;
        let connection =
            Self { service, generation, client, waker, timeout_ns: 0.into(), never_sleeps: false.into(), guard };
        connection.set_timeout(timeout);
        (Arc::new(connection), is_alone)
    }

    pub fn set_timeout(&self, timeout: Duration) {
        self.timeout_ns.store(timeout.as_nanos().try_into().unwrap_or(u64::MAX), Relaxed);
    }

    pub fn timeout(&self) -> Duration {
        Duration::from_nanos(self.timeout_ns.load(Relaxed))
    }

    /// How long a request waits for pinned memory. Even a client that never waits must get some in the end.
    pub fn allocation_timeout(&self) -> Duration {
        self.timeout().max(Duration::from_millis(100))
    }

    pub fn set_wait(&self, wait: Wait) {
        self.never_sleeps.store(wait == Wait::Spin, Relaxed);
    }

    /// The service, unless it belongs to the process that this one was forked from.
    #[inline(always)]
    pub fn live_service(&self) -> Result<&ServiceLink> {
        self.generation.check().map(|()| &*self.service)
    }

    #[inline(always)]
    pub fn channel(&self) -> Result<ChannelGuard<'_, Channel>> {
        self.service.endpoint.channel(self.client)
    }

    /// How often to poll for a reply before giving way.
    #[inline(always)]
    pub fn spins(&self) -> u32 {
        // A simulated service needs this core, and a parked one needs waking.
        match self.service.is_simulated || self.service.is_parked() {
            true => 0,
            // Python holds the GIL until its watcher is called.
            false if wait::is_watched() => SPINS / 16,
            false => SPINS,
        }
    }

    /// Repeats `poll` until it finds something, the service ends or the time is up. It wakes a parked service. `what`
    /// names the wait in a timeout's message.
    #[inline]
    pub fn wait<T>(
        &self,
        timeout: Duration,
        what: impl Fn() -> String,
        mut poll: impl FnMut() -> Result<Option<T>>,
    ) -> Result<T> {
        // These polls take a lock, so they are slower than those of a blocking call.
        for _ in 0..self.spins() / 4 {
            if let Some(found) = poll()? {
                return Ok(found);
            }
        }
        self.wait_patiently(timeout, what, poll)
    }

    /// As `wait`, with no spinning first.
    #[cold]
    pub fn wait_patiently<T>(
        &self,
        timeout: Duration,
        what: impl Fn() -> String,
        mut poll: impl FnMut() -> Result<Option<T>>,
    ) -> Result<T> {
        let mut waiter = Waiter::new(timeout);
        if self.never_sleeps.load(Relaxed) {
            waiter = waiter.never_sleeping();
        }
        let mut may_go_on = Ok(());
        let mut reminded_at = Instant::now();
        loop {
            // A reply that came before the end still counts.
            if let Some(found) = poll()? {
                return Ok(found);
            }
            may_go_on?;
            if self.service.is_parked() || reminded_at.elapsed() >= BETWEEN_REMINDERS {
                self.service.note_waiting_client();
                reminded_at = Instant::now();
            }
            // If the service has ended, that is the cause, also when the time is up.
            let paused = waiter.pause(&what);
            may_go_on = self.live_service()?.check_for_caller().and(paused);
        }
    }

    pub fn describe(&self, method: &Method) -> String {
        format!("`{}::{}`", self.service.name(), method.name)
    }

    /// Calls `submit` on the channel, and returns the request's id, or `None` if there is no room for it yet.
    #[inline]
    pub fn try_send(
        &self,
        submit: impl FnOnce(&mut Channel) -> Result<Option<RequestId>>,
    ) -> Result<Option<RequestId>> {
        let id = submit(&mut *self.channel()?)?;
        match id {
            Some(_) => self.service.wake_if_parked(),
            // A closed endpoint has no room either.
            None => self.service.check()?,
        }
        Ok(id)
    }

    /// Repeats `try_send` until it finds room.
    #[inline]
    pub fn send(
        &self,
        method: &Method,
        timeout: Duration,
        mut submit: impl FnMut(&mut Channel) -> Result<Option<RequestId>>,
    ) -> Result<RequestId> {
        self.wait(timeout, || self.describe(method), || self.try_send(&mut submit))
            .map_err(|error| self.explain_unsent(method, error))
    }

    /// Completes the error of a request that was not sent.
    #[cold]
    pub fn explain_unsent(&self, method: &Method, error: Error) -> Error {
        error.with_never_ran(true).while_doing(|| {
            let reason = self.service.hindrance().unwrap_or("earlier requests or flows have not finished".into());
            let limit = self.service.endpoint.reached_flow_limit().filter(|_| method.is_flow);
            let asking = match self.service.flows_awaiting_callbacks() {
                0 => String::new(),
                count => format!(", {count} of them by flows that wait for a callback"),
            };
            let flows = limit
                .map(|n| format!("; all {n} places for flows and keyed requests are taken (`flows = {n}`){asking}"));
            Some(format!("it found no room and was not sent, as {reason}{}", flows.unwrap_or_default()))
        })
    }

    /// Completes the error of a request that has had no reply. A flow that has timed out is cancelled.
    #[cold]
    pub fn explain(&self, error: Error, id: RequestId) -> Error {
        // It is read first, since only a service that had retired by then can start no more requests.
        let is_retired = self.service.is_retired();
        let Ok(mut channel) = self.channel() else { return Error::Forked };
        let has_started = channel.has_started(id);
        let is_flow = channel.is_flow(id);
        if !matches!(error, Error::Timeout { .. }) {
            drop(channel);
            // The lines that led to a panic come before its report.
            self.service.read_log();
            // A dead owner's kernel can run on for a moment.
            let may_yet_run = !is_retired || matches!(error, Error::OwnerDied { .. });
            return error.with_never_ran(!(has_started || may_yet_run));
        }
        let awaited = self.service.awaited_by(self.client, id.slot).filter(|_| has_started && is_flow);
        channel.cancel(id);
        drop(channel);
        let state = match (has_started, is_flow) {
            (false, _) => "it had not started, and may still run",
            (true, false) => "it had started",
            (true, true) => "it had started, and is being cancelled",
        };
        let reason =
            awaited.map(|awaited| format!("it was waiting for {awaited}")).or_else(|| self.service.hindrance());
        error.while_doing(|| Some(reason.map_or(state.into(), |reason| format!("{state}; {reason}"))))
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        if self.generation.is_past() {
            return std::mem::forget(self.guard.clone());
        }
        self.service.endpoint.leave(self.client);
    }
}
