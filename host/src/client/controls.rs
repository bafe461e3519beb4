//! Starting, attaching to and controlling a service, for typed and untyped clients alike.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use dwell_shared::manifest::Method;
use dwell_shared::module::Listing;

use super::connection::Connection;
use super::link::ServiceLink;
use crate::driver::DeviceRef;
use crate::service::{ServicePlan, Snapshot, StartedService};
use crate::sharing::{self, Attachment};
use crate::{Module, Options, Result};

/// The methods of [`Handle`](crate::Handle) have the documentation.
impl Connection {
    /// Starts the service that answers a client with these `methods`, whose code `own` gives.
    pub fn start(
        device: &DeviceRef,
        options: Options,
        own: impl FnOnce() -> Module,
        methods: &'static [Method],
    ) -> Result<Arc<Self>> {
        // `own` can take a lock, which a forked child may have inherited locked.
        device.check_owned("start services on its device")?;
        Self::start_planned(ServicePlan::new(device, options, &own(), methods)?)
    }

    fn start_planned(plan: ServicePlan) -> Result<Arc<Self>> {
        let timeout = plan.options().timeout;
        let owner = sharing::start(plan)?;
        Ok(Self::first(ServiceLink::to_own(&owner.0), Arc::new(owner), timeout))
    }

    /// `methods_of` gets the manifest of the service at `path`, and can refuse it.
    pub fn attach(
        path: &Path,
        timeout: Duration,
        methods_of: impl FnOnce(&Listing) -> Result<&'static [Method]>,
    ) -> Result<Arc<Self>> {
        let detacher = Attachment::open(path, timeout, methods_of)?;
        Ok(Self::first(ServiceLink::to_attached(&detacher.0), Arc::new(detacher), timeout))
    }

    /// The service, if this very process has started it. `what` is what only such a process can do.
    pub fn owned_service(&self, what: &'static str) -> Result<&StartedService> {
        self.live_service()?.owned(what)
    }

    pub fn pause(&self) -> Result<()> {
        self.owned_service("pause it")?.pause(self.timeout())
    }

    pub fn resume(&self) -> Result<()> {
        self.owned_service("resume it")?.resume()
    }

    pub fn upgrade(&self, module: &Module) -> Result<()> {
        self.owned_service("upgrade it")?.upgrade(module, self.timeout())
    }

    pub fn stop(&self) -> Result<()> {
        self.owned_service("stop it")?.stop(self.timeout())
    }

    pub fn snapshot(&self, path: &Path) -> Result<()> {
        Snapshot::take(self.owned_service("take a snapshot of it")?, path, self.timeout())?.write()
    }

    /// `own` is as for [`start`](Self::start).
    pub fn restart(&self, own: impl FnOnce() -> Module, snapshot: Option<&Path>) -> Result<Arc<Self>> {
        let service = self.owned_service("restart it")?;
        let options = Options { restore: snapshot.map(Into::into), ..service.description.latest_options() };
        // The plan comes first, so that a bad snapshot leaves the service running.
        let plan = ServicePlan::new(&service.device, options, &own(), service.description.methods)?;
        service.end_for_restart(self.timeout())?;
        Self::start_planned(plan)
    }

    pub fn write_timeline(&self, to: impl std::io::Write) -> Result<()> {
        self.owned_service("write its timeline")?.write_timeline(to)
    }
}
