//! Starting a service: checking that it fits, loading its code, and putting its parts together.

use std::sync::Arc;

use dwell_shared::control_block::ControlBlock;
use dwell_shared::landing;
use dwell_shared::mailbox::LeaseParams;
use dwell_shared::manifest::{Concurrency, MAX_ALIGN, Method};
use dwell_shared::module::Listing;

use super::description::Description;
use super::keeper;
use super::lifecycle::Lifecycle;
use super::log_reader::LogReader;
use super::started::{ServiceOwner, StartedService};
use crate::backend::{Addresses, Backend, MAX_STACK, Properties};
use crate::driver::{DeviceRef, LoadedCode, ReservedResources, Scope};
use crate::endpoint::Endpoint;
use crate::mailbox::MailboxView;
use crate::{Error, Module, Options, Profile, Residency, Result, exit, fork};

/// Starts the service that answers a client built for `own`, whose methods are `methods`, and waits for its `init`.
/// The code is `own` too, unless the options name other code.
pub fn start(device: &DeviceRef, options: Options, own: &Module, methods: &'static [Method]) -> Result<ServiceOwner> {
    fork::check()?;
    let module = options.module.clone().unwrap_or_else(|| own.clone());
    // While launches block, a long lease would shut out every other service, and the caller too.
    let options = if device.properties().launches_block { options.residency(Residency::default()) } else { options };
    let listing = module.service(own.chosen_listing())?;
    check_fits(&listing, &options, device.properties())?;
    if listing.concurrency.grid_lanes > 0 && options.residency == Residency::Exclusive {
        let reason = "it launches child grids, which need leases; it cannot be exclusive";
        return Err(module.mismatch(&listing, reason.into()));
    }
    let workers =
        match options.workers.filter(|_| listing.concurrency.workers > 0).unwrap_or(listing.concurrency.workers) {
            Concurrency::ALL => device.registry.spare_workers().max(1),
            workers => workers,
        };
    device.registry.check_room(&listing.name, workers)?;
    let code = LoadedCode::load(device, |backend| backend.compile_service(&module, &listing, options.stack_size))?;

    let layout = SavedLayout::of(&listing, &options, workers);
    let resources = Arc::new(ReservedResources::take(device, layout.bytes())?);
    let mut lease = layout.lease(resources.addresses(), &options);
    let properties = device.properties();
    let landing = Some(landing::bytes(methods))
        .filter(|bytes| properties.overlaps_polls && !listing.is_raw() && layout.on_chip + bytes <= properties.on_chip);
    lease.watch |= landing.map_or(0, |_| LeaseParams::OVERLAPS);
    // SAFETY: no other service has these resources, and they own the mailbox.
    let mailbox = unsafe { MailboxView::cleared(resources.addresses().mailbox, resources.clone()) };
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
    let endpoint =
        Arc::new(Endpoint::new(listing.name.clone(), device.clone(), mailbox.clone(), listing.concurrency.flows));
    let description = Arc::new(Description::new(listing, methods, workers, options.clone()));
    let lifecycle =
        Lifecycle::new(description.clone(), endpoint.clone(), mailbox.clone(), resources, code, options.residency);
    let service = Arc::new(StartedService {
        device: device.clone(),
        is_simulated: device.properties().simulated,
        log: Arc::new(LogReader::new(description.clone(), mailbox.clone())),
        lifecycle: Arc::new(lifecycle),
        description,
        mailbox,
        endpoint,
    });
    device.registry.add(service.lifecycle.clone())?;
    exit::stop_at_exit(Arc::<Lifecycle>::downgrade(&service.lifecycle));
    keeper::spawn(&service, lease, landing.unwrap_or(0), park_after)?;

    let owner = ServiceOwner(service.clone());
    let has_begun = || service.lifecycle.check().map(|()| service.mailbox.leases_entered() > 0);
    service.wait_until("`init` of", options.timeout, has_begun)?;
    Ok(owner)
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

/// A service's device memory, which has each block's saved state and then the control block.
struct SavedLayout {
    workers: usize,
    /// A block's on-chip bytes.
    on_chip: usize,
    /// The distance between two blocks' states.
    stride: usize,
    has_control_block: bool,
}

impl SavedLayout {
    fn of(listing: &Listing, options: &Options, workers: usize) -> Self {
        let on_chip = (listing.on_chip + options.spare_on_chip).next_multiple_of(MAX_ALIGN);
        let stride = (on_chip + listing.saved).next_multiple_of(align_of::<ControlBlock>());
        Self { workers, on_chip, stride, has_control_block: listing.concurrency.flows > 0 }
    }

    fn state_bytes(&self) -> usize {
        (1 + self.workers) * self.stride
    }

    fn bytes(&self) -> usize {
        self.state_bytes() + if self.has_control_block { size_of::<ControlBlock>() } else { 0 }
    }

    /// The parameters of a lease, apart from those that the keeper sets.
    fn lease(&self, addresses: Addresses, options: &Options) -> LeaseParams {
        let profile = match options.profile {
            Profile::Off => 0,
            Profile::Times => LeaseParams::TIMES,
            Profile::Timeline => LeaseParams::TIMES | LeaseParams::TIMELINE,
        };
        LeaseParams {
            mailbox: addresses.mailbox.as_ptr() as u64,
            saved: addresses.saved,
            number: 0,
            length: 0,
            on_chip: self.on_chip as u64,
            workers: self.workers as u64,
            stride: self.stride as u64,
            control_block: if self.has_control_block { addresses.saved + self.state_bytes() as u64 } else { 0 },
            watch: profile | LeaseParams::stack_bits(options.stack_size as u32),
        }
    }
}
