//! Running services: starting one, keeping it on the device, and controlling it.

mod control;
mod core;
mod keeper;
mod mailbox;

use std::sync::Arc;

use dwell_gpu::Service;
use dwell_shared::manifest::MAX_ALIGN;
use dwell_shared::module::Listing;

pub use self::control::Stats;
pub(crate) use self::core::Core;
use crate::{Client, Device, Error, Handle, Module, Options, Result, exit};

pub(crate) fn start<S: Service>(device: &Device, options: &Options) -> Result<Client<S>> {
    let (backend, module) = (&device.0.backend, options.module.clone().unwrap_or_else(Module::of::<S>));
    let listing = module.service(&Listing::of(&S::MANIFEST))?;
    let (facts, needed) = (backend.facts(), listing.on_chip.saturating_add(options.spare_on_chip));
    if needed > facts.on_chip {
        return Err(Error::DoesNotFit {
            service: listing.name,
            device: facts.name.clone(),
            needed,
            limit: facts.on_chip,
        });
    }
    let on_chip = needed.next_multiple_of(MAX_ALIGN);
    let code = device.load(backend.compile_service(&module, &listing)?)?;
    let berth = device.berth(on_chip + listing.saved)?;
    // SAFETY: the device hands each berth to one service at a time.
    let core = Arc::new(unsafe { Core::new(code, listing, S::MANIFEST.methods, berth, options) });
    device.0.roster.admit(&core, facts)?;
    exit::enlist(&core);
    // dwell cannot see a raw kernel's traffic, so it cannot tell when one is idle.
    let is_raw = S::MANIFEST.extras.iter().any(|extra| extra.name == "shared");
    keeper::spawn(&core, on_chip, options.park_after.filter(|_| !is_raw))?;

    // SAFETY: the module's layout has been checked.
    let client = unsafe { Handle::<S>::first(core.clone(), options) };
    core.until("`init` of", options.timeout, || core.check().map(|()| core.mailbox.entered() > 0))?;
    Ok(client)
}
