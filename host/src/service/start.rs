//! Starting a service: checking that it fits, loading its code, and putting its parts together.

use std::sync::Arc;

use dwell_shared::control_block::ControlBlock;
use dwell_shared::landing;
use dwell_shared::mailbox::LeaseParams;
use dwell_shared::manifest::{Concurrency, Method};
use dwell_shared::module::Listing;

use super::description::Description;
use super::keeper;
use super::lifecycle::Lifecycle;
use super::log_reader::LogReader;
use super::saved_layout::SavedLayout;
use super::snapshot::Snapshot;
use super::socket_file::SocketFile;
use super::started::{ServiceOwner, StartedService};
use crate::backend::{Backend, MAX_STACK, Properties};
use crate::driver::{DeviceRef, LoadedCode, ReservedResources, Scope};
use crate::endpoint::{CountersRef, Endpoint};
use crate::mailbox::MailboxView;
use crate::{Error, Module, Options, Residency, Result, exit};

/// A service that is about to be started, and whose manifest suits its client and its device.
pub struct ServicePlan {
    device: DeviceRef,
    options: Options,
    module: Module,
    listing: Listing,
    methods: &'static [Method],
    snapshot: Option<Snapshot>,
}

/// What a shared service has in place of a mailbox and counters of its process's own. Both start as zeros.
pub struct SharedParts {
    pub mailbox: MailboxView,
    pub counters: CountersRef,
    pub socket: SocketFile,
}

impl ServicePlan {
    /// Plans the service that answers a client built for `own`, whose methods are `methods`. The code is `own` too, unless the
    /// options name other code. It reads the snapshot that they name, and disturbs nothing.
    pub fn new(device: &DeviceRef, mut options: Options, own: &Module, methods: &'static [Method]) -> Result<Self> {
        let module = options.module.clone().unwrap_or_else(|| own.clone());
        if device.properties().launches_block {
            // A long lease would shut out every other service, and the caller too.
            options.residency = Residency::default();
        }
        let listing = module.service(own.chosen_listing())?;
        check_fits(&listing, &options, device.properties())?;
        if listing.concurrency.grid_lanes > 0 && options.residency == Residency::Exclusive {
            let reason = "it launches child grids, which need leases; it cannot be exclusive";
            return Err(module.mismatch(&listing, reason.into()));
        }
        // A restart must find the same socket, wherever the working directory is by then.
        let share = options.share.as_ref().map(std::path::absolute).transpose();
        options.share = share.map_err(Error::system("resolve the path to share a service at"))?;
        let mut snapshot = options.restore.take().map(|path| Snapshot::read(&path)).transpose()?;
        if let Some(snapshot) = &mut snapshot {
            let layout = SavedLayout::of(&listing, methods, &options, snapshot.workers());
            options.spare_on_chip = snapshot.fit_to(&listing, &layout, options.spare_on_chip)?;
            check_fits(&listing, &options, device.properties())?;
        }
        let plan = Self { device: device.clone(), options, module, listing, methods, snapshot };
        plan.layout(usize::MAX)?;
        Ok(plan)
    }

    pub fn device(&self) -> &DeviceRef {
        &self.device
    }

    pub fn options(&self) -> &Options {
        &self.options
    }

    pub fn listing(&self) -> &Listing {
        &self.listing
    }

    /// Lays the state out for a device with room for so many workers, and fails if the snapshot has another number.
    fn layout(&self, spare_workers: usize) -> Result<SavedLayout> {
        let asked = self.listing.concurrency.workers;
        let workers = match self.options.workers.filter(|_| asked > 0).unwrap_or(asked) {
            Concurrency::ALL => {
                spare_workers.min(self.snapshot.as_ref().map_or(Concurrency::ALL, Snapshot::workers)).max(1)
            }
            workers => workers,
        };
        self.snapshot.iter().try_for_each(|snapshot| snapshot.check_workers(&self.listing, workers))?;
        Ok(SavedLayout::of(&self.listing, self.methods, &self.options, workers))
    }

    /// Starts the service, waits for its `init`, and restores its snapshot.
    pub fn start(self, shared: Option<SharedParts>) -> Result<ServiceOwner> {
        let takes_all = self.options.workers.is_none() && self.listing.concurrency.workers == Concurrency::ALL;
        let layout = self.layout(if takes_all { self.device.registry.spare_workers() } else { 0 })?;
        let Self { device, options, module, listing, methods, snapshot } = self;
        device.registry.check_room(&listing.name, layout.workers)?;
        let code = LoadedCode::load(&device, |backend| backend.compile_service(&module, &listing, options.stack_size))?;

        let resources = Arc::new(ReservedResources::take(&device, layout.bytes())?);
        let (mailbox, counters, socket) = match shared {
            Some(SharedParts { mailbox, counters, socket }) => (mailbox, counters, Some(socket)),
            None => {
                // SAFETY: no other service has these resources, and they own the mailbox.
                let mailbox = unsafe { MailboxView::cleared(resources.addresses().mailbox, resources.clone()) };
                (mailbox, CountersRef::private(), None)
            }
        };
        counters.begin(listing.concurrency.flows);
        let mut lease = layout.lease(mailbox.address(), resources.addresses().saved, &options);
        let properties = device.properties();
        let landing = Some(landing::bytes(methods)).filter(|bytes| {
            properties.overlaps_polls && !listing.is_raw() && layout.on_chip + bytes <= properties.on_chip
        });
        lease.watch |= landing.map_or(0, |_| LeaseParams::OVERLAPS);
        if layout.has_control_block {
            let owner = resources.clone();
            let clear = move |backend: &dyn Backend| {
                let _owner = owner;
                // SAFETY: the control block is in the service's resources, which the job keeps, and no lease has been launched.
                unsafe { backend.clear(lease.control_block, size_of::<ControlBlock>()) }
            };
            device.copying_thread.submit(Scope::Exclusive, clear).wait("starting a service", options.timeout)?;
        }

        // dwell cannot see a raw kernel's traffic, so it cannot tell when one is idle.
        let park_after = options.park_after.filter(|_| !listing.is_raw());
        let endpoint = Arc::new(Endpoint::new(listing.name.clone(), device.clone(), mailbox.clone(), counters));
        let description = Arc::new(Description::new(listing, methods, layout.workers, options.clone()));
        let lifecycle =
            Lifecycle::new(description.clone(), endpoint.clone(), mailbox.clone(), resources, code, options.residency);
        lifecycle.control.lock().socket = socket;
        let service = Arc::new(StartedService {
            device: device.clone(),
            log: Arc::new(LogReader::new(description.clone(), mailbox.clone())),
            lifecycle: Arc::new(lifecycle),
            description,
            mailbox,
            endpoint,
            layout,
        });
        device.registry.add(service.lifecycle.clone())?;
        exit::stop_at_exit(Arc::<Lifecycle>::downgrade(&service.lifecycle));
        keeper::spawn(&service, lease, landing.unwrap_or(0), park_after)?;

        let owner = ServiceOwner(service.clone());
        let has_begun = || service.lifecycle.check().map(|()| service.mailbox.leases_entered() > 0);
        service.wait_until("`init` of", options.timeout, has_begun)?;
        snapshot.map(|snapshot| snapshot.restore(&service, options.timeout)).transpose()?;
        Ok(owner)
    }
}

/// Fails if a block would need more on-chip memory, or a lane more stack, than the device allows.
fn check_fits(listing: &Listing, options: &Options, device: &Properties) -> Result<()> {
    let service = listing.name.clone();
    let needed = listing.on_chip.saturating_add(options.spare_on_chip);
    if needed > device.on_chip {
        return Err(Error::DoesNotFit { service, device: device.name.clone(), needed, limit: device.on_chip });
    }
    if options.stack_size > MAX_STACK {
        let reason = format!("a lane can have {MAX_STACK} at most");
        return Err(Error::StackTooLarge { service, needed: options.stack_size, reason });
    }
    Ok(())
}
