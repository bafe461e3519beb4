//! Pausing, upgrading and stopping a service.

use std::time::{Duration, Instant};

use super::core::Core;
use crate::clearance::Holder;
use crate::wait::Waiter;
use crate::{Error, Module, Options, Result};

impl Core {
    pub fn pause(&self, timeout: Duration) -> Result<()> {
        let leases = self.change(|control| {
            control.paused = true;
            control.launched
        });
        self.await_left("pausing", timeout, leases)
    }

    pub fn resume(&self) -> Result<()> {
        // A request that was waiting may panic at once, and that is its own error.
        self.check()?;
        self.change(|control| control.paused = false);
        Ok(())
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
        let stack = self.current.lock().0.stack_size;
        let code = self.device.load(|backend| backend.compile_service(module, &new, stack))?;
        // A future's layout belongs to one build.
        let closed = self.flows.close();
        self.until("draining the flows of", timeout, || self.check().map(|()| self.flows.is_empty()))?;
        let leases = self.change(|control| {
            if let Some(current) = &mut control.code {
                *current = code;
            }
            control.superseded = control.launched;
            control.launched
        });
        closed.until_left(leases);
        let mut current = self.current.lock();
        (current.0.module, current.1) = (Some(module.clone()), new);
        drop(current);
        self.await_left("upgrading", timeout, leases).map_err(|error| {
            let outlook = "the new code takes over when the old leases end, and flows wait until then";
            error.while_doing(|| Some(self.hindrance().map_or(outlook.into(), |cause| format!("{cause}; {outlook}"))))
        })
    }

    pub fn request_stop(&self) {
        self.end(Error::Stopped { service: self.listing.name.clone(), never_ran: false });
    }

    /// Waits for a condition, whether or not the service ends.
    pub(super) fn until(&self, what: &str, timeout: Duration, mut done: impl FnMut() -> Result<bool>) -> Result<()> {
        let waiter = Waiter::new(timeout);
        while !done()? {
            let paused = waiter.pause(|| format!("{what} service `{}`", self.listing.name));
            paused.map_err(|error| error.while_doing(|| self.hindrance()))?;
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
        let stopped = self.until("stopping", timeout, || match self.check() {
            Ok(()) | Err(Error::Stopped { .. }) => {
                Ok(self.is_retired() || self.mailbox.left() >= self.control.lock().queued.max(self.mailbox.entered()))
            }
            Err(error) => Err(error),
        });
        self.read_journals();
        stopped
    }

    /// Ends the service, waits until its blocks are free, and gives the options that start its latest code.
    pub fn end_for_restart(&self, timeout: Duration) -> Result<Options> {
        self.request_stop();
        self.until("stopping", timeout, || Ok(self.is_retired()))?;
        Ok(self.current.lock().0.clone())
    }

    /// Keeps the service off the device for a driver call, or lets it back.
    pub fn hold(&self, holder: Holder, holds: bool) {
        self.change(|control| control.holds.set(holder, holds, Instant::now()));
    }

    /// Whether driver calls have kept it off the device for so long that the next should wait.
    pub fn is_owed_a_turn(&self) -> bool {
        let control = self.control.lock();
        !(control.paused || control.parked || self.has_ended()) && control.holds.is_owed_a_turn(Instant::now())
    }

    /// Whether a service that is held has nothing on the device, workers and grids included. It calls the driver.
    pub fn is_off_device(&self) -> bool {
        let control = self.control.lock();
        let is_launching = control.launched > control.queued;
        drop(control);
        // A dead context runs nothing.
        !is_launching && self.berth.is_idle().unwrap_or(true)
    }
}
