//! A service that has been started, and its controls: pausing, upgrading and stopping it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::description::Description;
use super::diagnosis;
use super::lifecycle::Lifecycle;
use super::log_reader::LogReader;
use super::saved_layout::SavedLayout;
use crate::driver::{DeviceRef, LoadedCode, Resident};
use crate::endpoint::{Endpoint, FlowBarrier};
use crate::exit::Stoppable;
use crate::mailbox::MailboxView;
use crate::wait::Waiter;
use crate::{Error, Module, Result};

/// How long a stop waits for a launch that is under way, before it takes that to be stuck in the driver.
const LAUNCH_GRACE: Duration = Duration::from_secs(1);

/// The parts of one started service, which its clients and its keeper share.
pub struct StartedService {
    pub device: DeviceRef,
    pub description: Arc<Description>,
    pub mailbox: MailboxView,
    pub endpoint: Arc<Endpoint>,
    pub lifecycle: Arc<Lifecycle>,
    pub log: Arc<LogReader>,
    pub layout: SavedLayout,
}

impl StartedService {
    pub fn name(&self) -> &str {
        self.description.name()
    }

    /// What the service is doing, if that is keeping it from taking requests.
    pub fn hindrance(&self) -> Option<String> {
        diagnosis::hindrance(&self.lifecycle, &self.description, &self.mailbox)
    }

    pub fn write_timeline(&self, to: impl std::io::Write) -> Result<()> {
        self.log.write_timeline(to).map_err(Error::system("write the timeline"))
    }

    pub fn pause(&self, timeout: Duration) -> Result<()> {
        let leases = self.lifecycle.change(|control| {
            control.is_paused = true;
            control.launched
        });
        self.await_leases_left("pausing", timeout, leases)
    }

    pub fn resume(&self) -> Result<()> {
        // The check comes first: a request that was waiting may panic at once, and that is its own error.
        self.lifecycle.check()?;
        self.lifecycle.change(|control| control.is_paused = false);
        Ok(())
    }

    pub fn upgrade(&self, module: &Module, timeout: Duration) -> Result<()> {
        self.lifecycle.check()?;
        let listing = module.replacement_for(&self.description.listing)?;
        let stack = self.description.latest_options().stack_size;
        let code = LoadedCode::load(&self.device, |backend| backend.compile_service(module, &listing, stack))?;
        // A future's layout belongs to one build, so no flow may span the change.
        let barrier = self.drain_flows("draining the flows of", timeout)?;
        let leases = self.lifecycle.change(|control| {
            if let Some(current) = &mut control.code {
                *current = code;
            }
            control.superseded = control.launched;
            control.flow_barrier = Some(barrier);
            control.launched
        });
        self.description.note_upgrade(module, listing);
        self.await_leases_left("upgrading", timeout, leases).map_err(|error| {
            let outlook = "the new code takes over when the old leases end, and flows wait until then";
            error.while_doing(|| Some(self.hindrance().map_or(outlook.into(), |cause| format!("{cause}; {outlook}"))))
        })?;
        // This lifts the barrier now. After a timeout the keeper does, once the old leases have left.
        self.lifecycle.wake_keeper();
        Ok(())
    }

    /// Holds new flows back, and waits until the running ones have replied. A timeout's message has `doing` before the name.
    pub(super) fn drain_flows(&self, doing: &str, timeout: Duration) -> Result<FlowBarrier> {
        let barrier = self.endpoint.hold_back_flows();
        let drained = self.wait_until(doing, timeout, || self.lifecycle.check().map(|()| barrier.is_drained()));
        let cause = || {
            let kinds = "a flow lasts while its stream is unread or its callback unanswered, in any process";
            let count = barrier.running();
            Some(format!("{count} of its flows had not ended; {}", self.hindrance().unwrap_or(kinds.into())))
        };
        drained.map_err(|error| error.while_doing(cause))?;
        Ok(barrier)
    }

    /// Ends the service, and waits until it is not serving. Every lease polls once before it leaves, so this also waits for one
    /// that is being launched, unless that is stuck in the driver.
    pub fn stop(&self, timeout: Duration) -> Result<()> {
        self.lifecycle.request_stop();
        let stuck_at = Instant::now() + LAUNCH_GRACE.min(timeout / 2);
        let has_left = || {
            let left = self.mailbox.leases_left();
            let control = self.lifecycle.control.lock();
            let awaited = if Instant::now() < stuck_at { control.launched } else { control.queued };
            left >= awaited.max(self.mailbox.leases_entered())
        };
        let stopped = self.wait_until("stopping", timeout, || match self.lifecycle.check() {
            Ok(()) | Err(Error::Stopped { .. }) => Ok(self.lifecycle.is_retired() || has_left()),
            Err(error) => Err(error),
        });
        self.log.read();
        stopped
    }

    /// Ends the service, and waits until its blocks are free.
    pub fn end_for_restart(&self, timeout: Duration) -> Result<()> {
        self.lifecycle.request_stop();
        self.wait_until("stopping", timeout, || Ok(self.lifecycle.is_retired()))
    }

    /// Polls `is_done` until it holds or fails. A timeout's message has `doing` before the service's name.
    pub(super) fn wait_until(&self, doing: &str, timeout: Duration, is_done: impl Fn() -> Result<bool>) -> Result<()> {
        let waiter = Waiter::new(timeout);
        while !is_done()? {
            let paused = waiter.pause(|| format!("{doing} service `{}`", self.name()));
            paused.map_err(|error| error.while_doing(|| self.hindrance()))?;
        }
        Ok(())
    }

    /// Waits until this many leases have stopped serving. Fails if the service ends.
    pub(super) fn await_leases_left(&self, doing: &str, timeout: Duration, leases: u64) -> Result<()> {
        self.wait_until(doing, timeout, || self.lifecycle.check().map(|()| self.mailbox.leases_left() >= leases))
    }
}

/// Stops a service when it is dropped, and does not wait for it to leave.
pub struct ServiceOwner(pub Arc<StartedService>);

impl Drop for ServiceOwner {
    fn drop(&mut self) {
        self.0.lifecycle.request_stop();
        // The program may be about to exit.
        self.0.log.read();
    }
}
