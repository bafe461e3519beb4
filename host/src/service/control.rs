//! Pausing, upgrading and stopping a service.

use std::time::Duration;

use super::core::Core;
use crate::wait::Waiter;
use crate::{Error, Module, Residency, Result};

/// How far past its lease a handler may run before blocking operations are held back.
const OVERRUN: Duration = Duration::from_millis(100);

/// What a service has done so far.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Stats {
    /// Leases begun.
    pub leases: u64,
    /// The time between the last two leases in which no request could be served, on the device's clock.
    pub last_pause: Duration,
    /// How often it has been parked for being idle.
    pub parks: u64,
    /// Whether a lease is running or queued.
    pub resident: bool,
    /// Its worker blocks.
    pub workers: usize,
}

impl Core {
    pub fn stats(&self) -> Stats {
        let control = self.control.lock();
        Stats {
            leases: self.mailbox.entered(),
            last_pause: Duration::from_nanos(self.mailbox.pause()),
            parks: control.parks,
            workers: self.workers,
            resident: !self.is_retired() && control.launched > self.mailbox.left(),
        }
    }

    pub fn pause(&self, timeout: Duration) -> Result<()> {
        let leases = self.change(|control| {
            control.paused = true;
            control.launched
        });
        self.await_left("pausing", timeout, leases)
    }

    pub fn is_paused(&self) -> bool {
        self.control.lock().paused
    }

    pub fn resume(&self) -> Result<()> {
        self.change(|control| control.paused = false);
        self.check()
    }

    pub fn upgrade(&self, module: &Module, timeout: Duration) -> Result<()> {
        self.check()?;
        let (old, new) = (&self.listing, module.service(&self.listing)?);
        if new.lanes != old.lanes {
            let reason = format!("it has {} lanes, and the running service has {}", new.lanes, old.lanes);
            return Err(module.mismatch(&new, reason));
        }
        if new.team != old.team {
            return Err(module
                .mismatch(&new, "its `workers`, `flows` or `grid_lanes` differ from the running service's".into()));
        }
        if (new.state, new.on_chip, new.saved) != (old.state, old.on_chip, old.saved) {
            let reason = "its state layout differs from the running service's, in the fields' names, types or order";
            return Err(module.mismatch(&new, reason.into()));
        }
        let code = self.device.load(self.device.0.backend.compile_service(module, &new)?)?;
        // A future's layout belongs to one build.
        let _closed = self.flows.close();
        self.until("draining the flows of", timeout, || self.check().map(|()| self.flows.is_empty()))?;
        let leases = self.change(|control| {
            if let Some(current) = &mut control.code {
                *current = code;
            }
            control.superseded = control.launched;
            control.launched
        });
        self.await_left("upgrading", timeout, leases)
    }

    pub fn request_stop(&self) {
        self.end(Error::Stopped { service: self.listing.name.clone() });
    }

    /// Waits for a condition, whether or not the service ends.
    pub(super) fn until(&self, what: &str, timeout: Duration, mut done: impl FnMut() -> Result<bool>) -> Result<()> {
        let waiter = Waiter::new(timeout);
        while !done()? {
            waiter.pause(|| format!("{what} service `{}`", self.listing.name))?;
        }
        Ok(())
    }

    /// Waits until this many leases have stopped serving. Fails if the service ends.
    pub(super) fn await_left(&self, what: &str, timeout: Duration, leases: u64) -> Result<()> {
        self.until(what, timeout, || self.check().map(|()| self.mailbox.left() >= leases))
    }

    /// Ends the service, and waits until it is not serving. A launch that is stuck in the driver is
    /// not waited for: that lease will see the command.
    pub fn stop(&self, timeout: Duration) -> Result<()> {
        self.request_stop();
        self.until("stopping", timeout, || match self.check() {
            Ok(()) | Err(Error::Stopped { .. }) => {
                Ok(self.is_retired() || self.mailbox.left() >= self.control.lock().queued.max(self.mailbox.entered()))
            }
            Err(error) => Err(error),
        })
    }

    /// Keeps an exclusive service off the device, or lets it back.
    pub fn keep_clear(&self, cleared: bool) {
        if self.is_exclusive() {
            self.change(|control| control.cleared = cleared);
        }
    }

    /// Waits until an operation that waits for this service's kernel is sure to return.
    pub fn await_clear(&self, timeout: Duration) -> Result<()> {
        self.until("the running handler of", timeout, || {
            let control = self.control.lock();
            let handing_over = match self.residency {
                Residency::Leased(lease) => control.progress_at.elapsed() < lease.saturating_add(OVERRUN),
                Residency::Exclusive => false,
            };
            Ok(handing_over || self.is_retired() || self.mailbox.left() >= control.launched)
        })
    }
}
