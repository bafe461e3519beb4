//! One client's link to its service, and the way it waits.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use dwell_shared::manifest::Method;
use parking_lot::MutexGuard;

use super::channel::Channel;
use crate::service::Core;
use crate::wait::Waiter;
use crate::{Result, Wait};

/// Looks at a flag before a waiter leaves the fast path: some tens of microseconds.
pub const SPINS: u32 = 1 << 13;

/// Stops the service when its last client or ticket has gone.
pub struct Owner(pub Arc<Core>);

impl Drop for Owner {
    fn drop(&mut self) {
        self.0.request_stop();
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
    /// Joins the channel that has the fewest clients, and says whether it had none.
    pub fn new(owner: Arc<Owner>, timeout: Duration, wait: Wait) -> (Arc<Self>, bool) {
        let core = owner.0.clone();
        let mut users = core.users.lock();
        // Among equals, one that still has abandoned requests goes last.
        let load = |&client: &usize| (users[client], core.ports[client].busy.load(Relaxed));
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
    pub fn another(&self) -> (Arc<Self>, bool) {
        Self::new(
            self.owner.clone(),
            self.timeout(),
            if self.never_sleeps.load(Relaxed) { Wait::Spin } else { Wait::SpinThenSleep },
        )
    }

    pub fn set_timeout(&self, timeout: Duration) {
        self.timeout_ns.store(timeout.as_nanos().try_into().unwrap_or(u64::MAX), Relaxed);
    }

    pub fn timeout(&self) -> Duration {
        Duration::from_nanos(self.timeout_ns.load(Relaxed))
    }

    pub fn set_wait(&self, wait: Wait) {
        self.never_sleeps.store(wait == Wait::Spin, Relaxed);
    }

    #[inline(always)]
    pub fn channel(&self) -> MutexGuard<'_, Channel> {
        self.core.ports[self.client].channel.lock()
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
        let paused = if self.core.is_paused() { " on a paused service" } else { "" };
        format!("`{}::{}`{paused}", self.core.listing.name, method.name)
    }

    /// Describes a wait for room.
    pub fn describe_unsent(&self, method: &Method) -> String {
        format!("{} was not sent: the wait for room", self.describe(method))
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.core.users.lock()[self.client] -= 1;
    }
}
