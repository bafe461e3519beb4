//! Running services: starting one, keeping it on the device, and controlling it.

mod control;
mod core;
mod diagnosis;
mod flows;
mod holds;
mod keeper;
mod mailbox;
mod scribe;
mod stats;
mod timeline;

use std::sync::Arc;

use dwell_shared::hub::{Flags, Hub};
use dwell_shared::mailbox::Lease;
use dwell_shared::manifest::{MAX_ALIGN, Method, Team};
use dwell_shared::module::Listing;

pub(crate) use self::core::{Core, LEAVING};
pub(crate) use self::holds::TURN;
pub use self::stats::{MethodTime, Stats};
use crate::backend::{Addresses, Backend, MAX_STACK};
use crate::clearance::Scope;
use crate::client::Connection;
use crate::{Device, Error, Module, Options, Profile, Residency, Result, exit, fork};

/// Starts the service that answers a client built for `client`, whose methods are `methods`, and gives the
/// first connection to it. The code is `own` unless the options name other code.
pub(crate) fn start(
    device: &Device,
    options: Options,
    own: impl FnOnce() -> Module,
    client: &Listing,
    methods: &'static [Method],
) -> Result<Arc<Connection>> {
    fork::check()?;
    let (backend, module) = (&device.0.backend, options.module.clone().unwrap_or_else(own));
    // While launches block, a long lease would shut out every other service, and the caller too.
    let options = &if backend.facts().launches_block { options.residency(Residency::default()) } else { options };
    let listing = module.service(client)?;
    let (facts, needed) = (backend.facts(), listing.on_chip.saturating_add(options.spare_on_chip));
    if needed > facts.on_chip {
        return Err(Error::DoesNotFit {
            service: listing.name,
            device: facts.name.clone(),
            needed,
            limit: facts.on_chip,
        });
    }
    if options.stack_size > MAX_STACK {
        let reason = format!("a lane can have {MAX_STACK} at most");
        return Err(Error::StackTooLarge { service: listing.name, needed: options.stack_size, reason });
    }
    let on_chip = needed.next_multiple_of(MAX_ALIGN);
    if listing.team.grid_lanes > 0 && options.residency == Residency::Exclusive {
        return Err(
            module.mismatch(&listing, "it launches child grids, which need leases; it cannot be exclusive".into())
        );
    }
    let workers = match options.workers.filter(|_| listing.team.workers > 0).unwrap_or(listing.team.workers) {
        Team::ALL => device.spare_workers().max(1),
        workers => workers,
    };
    device.0.roster.check_room(&listing.name, workers, facts)?;
    let code = device.load(|backend| backend.compile_service(&module, &listing, options.stack_size))?;
    // The berth holds each block's saved state, and then the hub.
    let (stride, has_hub) = ((on_chip + listing.saved).next_multiple_of(align_of::<Hub>()), listing.team.flows > 0);
    let berth = device.berth((1 + workers) * stride + if has_hub { size_of::<Hub>() } else { 0 })?;
    let Addresses { mailbox, saved, .. } = berth.addresses();
    let hub = if has_hub { saved + ((1 + workers) * stride) as u64 } else { 0 };
    let (mailbox, on_chip, stride) = (mailbox.as_ptr() as u64, on_chip as u64, stride as u64);
    let profile = match options.profile {
        Profile::Off => 0,
        Profile::Times => Lease::TIMES,
        Profile::Timeline => Lease::TIMES | Lease::TIMELINE,
    };
    let watch = profile | Lease::stack_bits(options.stack_size as u32);
    let lease = Lease { mailbox, saved, number: 0, length: 0, on_chip, workers: workers as u64, stride, hub, watch };
    // SAFETY: the device hands each berth to one service at a time.
    let core = Arc::new(unsafe { Core::new(code, listing, methods, berth, workers, options) });
    if has_hub {
        let owner = core.clone();
        let clear = move |backend: &dyn Backend| {
            let _owner = owner;
            // SAFETY: the flags are in the service's berth, which the job keeps, and no lease has been launched.
            unsafe { backend.clear(hub, size_of::<Flags>()) }
        };
        device.0.copier.submit(Scope::Exclusive, clear).wait("starting a service", options.timeout)?;
    }
    device.0.roster.admit(&core, facts)?;
    exit::enlist(&core);
    // dwell cannot see a raw kernel's traffic, so it cannot tell when one is idle.
    keeper::spawn(&core, lease, options.park_after.filter(|_| !client.is_raw()))?;

    let connection = Connection::first(core.clone(), options);
    core.until("`init` of", options.timeout, || core.check().map(|()| core.mailbox.entered() > 0))?;
    Ok(connection)
}
