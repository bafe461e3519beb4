//! One client's link to its service, and the way it waits.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use dwell_shared::manifest::Method;
use parking_lot::MutexGuard;

use super::channel::Channel;
use crate::service::Core;
use crate::wait::Waiter;
use crate::{Error, Options, Result, Wait, fork};

/// Looks at a flag before a waiter leaves the fast path: some tens of microseconds.
pub const SPINS: u32 = 1 << 13;

/// Stops the service when its last client or ticket has gone.
struct Owner(Arc<Core>);

impl Drop for Owner {
    fn drop(&mut self) {
        self.0.request_stop();
        // The program may be about to exit.
        self.0.read_journals();
    }
}

/// Aligned so that two clients' reference counts share no cache line.
#[repr(align(128))]
pub struct Connection {
    pub core: Arc<Core>,
    pub client: usize,
    timeout_ns: AtomicU64,
    never_sleeps: AtomicBool,
    owner: Arc<Owner>,
}

impl Connection {
    /// The connection that owns a new service.
    pub fn first(core: Arc<Core>, options: &Options) -> Arc<Self> {
        Self::new(Arc::new(Owner(core)), options.timeout, Wait::default()).0
    }

    /// Joins the channel that has the fewest clients, and says whether it had none.
    fn new(owner: Arc<Owner>, timeout: Duration, wait: Wait) -> (Arc<Self>, bool) {
        let core = owner.0.clone();
        let mut users = core.users.lock();
        // Among equals, one that still has abandoned requests goes last.
        let load = |&client: &usize| (users[client], core.ports[client].queued.load(Relaxed) > 0);
        let client = (0..users.len()).min_by_key(load).unwrap_or_default();
        users[client] += 1;
        let alone = users[client] == 1;
        drop(users);
        core.ports[client].channel.lock().open(client);
        let connection = Self { core, client, timeout_ns: 0.into(), never_sleeps: false.into(), owner };
        connection.set_timeout(timeout);
        connection.set_wait(wait);
        (Arc::new(connection), alone)
    }

    /// As `new`, with the same settings.
    pub fn another(&self) -> Result<(Arc<Self>, bool)> {
        fork::check()?;
        let wait = if self.never_sleeps.load(Relaxed) { Wait::Spin } else { Wait::SpinThenSleep };
        Ok(Self::new(self.owner.clone(), self.timeout(), wait))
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
    pub fn service(&self) -> Result<&Arc<Core>> {
        fork::check().map(|()| &self.core)
    }

    #[inline(always)]
    pub fn channel(&self) -> Result<MutexGuard<'_, Channel>> {
        Ok(self.service()?.ports[self.client].channel.lock())
    }

    /// Repeats `look` until it finds something, the service ends or the time is up. It sees to a
    /// parked service.
    #[inline]
    pub fn wait<T>(&self, what: impl Fn() -> String, mut look: impl FnMut() -> Result<Option<T>>) -> Result<T> {
        // These looks take a lock, so they are slower than those of a blocking call.
        for _ in 0..self.core.spins() / 4 {
            if let Some(found) = look()? {
                return Ok(found);
            }
        }
        self.wait_patiently(what, look)
    }

    /// As `wait`, with no spinning first.
    #[cold]
    pub fn wait_patiently<T>(
        &self,
        what: impl Fn() -> String,
        mut look: impl FnMut() -> Result<Option<T>>,
    ) -> Result<T> {
        let mut waiter = Waiter::new(self.timeout());
        if self.never_sleeps.load(Relaxed) {
            waiter = waiter.never_sleeping();
        }
        let mut going = Ok(());
        loop {
            // A reply that came before the end still counts.
            if let Some(found) = look()? {
                return Ok(found);
            }
            going?;
            self.core.attend();
            going = waiter.pause(&what).and_then(|()| self.core.check_for_caller());
        }
    }

    pub fn describe(&self, method: &Method) -> String {
        format!("`{}::{}`", self.core.listing.name, method.name)
    }

    /// Repeats `submit` until it finds room, and gives the request's slot.
    #[inline]
    pub fn send(&self, method: &Method, mut submit: impl FnMut(&mut Channel) -> Result<Option<u32>>) -> Result<u32> {
        self.wait(|| self.describe(method), || submit(&mut *self.channel()?))
            .map_err(|error| self.explain_unsent(error))
    }

    /// Completes the error of a request that was not sent.
    #[cold]
    pub fn explain_unsent(&self, error: Error) -> Error {
        let reason = || self.core.hindrance().unwrap_or("earlier requests or flows have not finished".into());
        error.with_never_ran(true).while_doing(|| Some(format!("it found no room and was not sent, as {}", reason())))
    }

    /// Completes the error of a slot's request, which has had no reply. A flow that has timed out is cancelled.
    #[cold]
    pub fn explain(&self, error: Error, id: u32) -> Error {
        let core = &*self.core;
        let retired = core.is_retired();
        let Ok(mut channel) = self.channel() else { return Error::Forked };
        let (taken, is_flow) =
            (channel.was_taken(id, core.mailbox.taken(self.client)), channel.slots[id as usize].is_flow);
        if !matches!(error, Error::Timeout { .. }) {
            drop(channel);
            // The lines that led to a panic come before its report.
            core.read_journals();
            return error.with_never_ran(retired && !taken);
        }
        let awaited = core.awaited_by(self.client, id).filter(|_| taken && is_flow);
        channel.cancel(core, id);
        drop(channel);
        let state = match (taken, is_flow) {
            (false, _) => "it had not started, and may still run",
            (true, false) => "it had started",
            (true, true) => "it had started, and is being cancelled",
        };
        let reason = awaited.map(|awaited| format!("it was waiting for {awaited}")).or_else(|| core.hindrance());
        error.while_doing(|| Some(reason.map_or(state.into(), |reason| format!("{state}; {reason}"))))
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        if fork::is_child() {
            return std::mem::forget(self.owner.clone());
        }
        self.core.users.lock()[self.client] -= 1;
    }
}
