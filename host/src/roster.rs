//! The services of one device, as blocking operations need to know them.

use std::sync::{Arc, Weak};

use dwell_shared::hub::MAX_SHARES;
use parking_lot::Mutex;

use crate::backend::Facts;
use crate::clearance::{Holder, Scope};
use crate::service::{Core, LEAVING};
use crate::wait::Waiter;
use crate::{Error, Result};

#[derive(Default)]
pub struct Roster(Mutex<Entries>);

#[derive(Default)]
struct Entries {
    services: Vec<Weak<Core>>,
    /// The services that each holder is keeping off the device.
    scopes: [Option<Scope>; 2],
    has_warned_of_queues: bool,
}

impl Entries {
    /// The services that may still be on the device.
    fn live(&mut self) -> Vec<Arc<Core>> {
        let live: Vec<_> = self.services.iter().filter_map(Weak::upgrade).filter(|core| !core.is_retired()).collect();
        self.services = live.iter().map(Arc::downgrade).collect();
        live
    }

    fn free_blocks(&mut self, facts: &Facts) -> usize {
        facts
            .blocks
            .saturating_sub(self.live().iter().filter(|core| core.takes_room()).map(|core| 1 + core.workers).sum())
    }

    fn check_room(&mut self, service: &str, workers: usize, facts: &Facts) -> Result<()> {
        let (service, device) = (service.to_owned(), facts.name.clone());
        if self.live().iter().filter(|other| other.takes_room()).count() >= facts.services {
            return Err(Error::TooManyServices { service, device, limit: facts.services });
        }
        match self.free_blocks(facts) {
            free if workers < free.min(MAX_SHARES + 1) => Ok(()),
            free => Err(Error::TooManyBlocks { service, device, workers, free, limit: facts.blocks }),
        }
    }
}

impl Roster {
    /// The multiprocessors that no service has a block on.
    pub fn free_blocks(&self, facts: &Facts) -> usize {
        self.await_leavers();
        self.0.lock().free_blocks(facts)
    }

    /// Fails unless the device has room for one more service with this many workers.
    pub fn check_room(&self, service: &str, workers: usize, facts: &Facts) -> Result<()> {
        let check = || self.0.lock().check_room(service, workers, facts);
        check().or_else(|_| {
            self.await_leavers();
            check()
        })
    }

    /// Dropping a service does not wait for it to leave, so whoever wants its blocks does.
    fn await_leavers(&self) {
        let (services, waiter) = (self.0.lock().live(), Waiter::new(LEAVING));
        while services.iter().any(|core| core.is_leaving()) && waiter.pause(String::new).is_ok() {}
    }

    /// Adds a service that has not been launched yet, if the device has room.
    pub fn admit(&self, core: &Arc<Core>, facts: &Facts) -> Result<()> {
        let mut entries = self.0.lock();
        entries.check_room(&core.listing.name, core.workers, facts)?;
        for holder in [Holder::Janitor, Holder::Copier] {
            core.hold(holder, entries.scopes[holder as usize].is_some_and(|scope| scope.covers(core)));
        }
        entries.services.push(Arc::downgrade(core));
        let running = entries.live().iter().filter(|core| !core.has_ended()).count();
        let is_first_past = running > facts.queues && !std::mem::replace(&mut entries.has_warned_of_queues, true);
        drop(entries);
        if is_first_past {
            eprintln!(
                "dwell: warning: with `{}`, {running} services share the GPU's {} hardware queues, so a slow handler in one \
                 stalls others. Set CUDA_DEVICE_MAX_CONNECTIONS=32 before the process starts",
                core.listing.name, facts.queues
            );
        }
        Ok(())
    }

    /// The services in a scope that may still be on the device.
    pub fn in_scope(&self, scope: Scope) -> Vec<Arc<Core>> {
        let mut services = self.0.lock().live();
        services.retain(|core| scope.covers(core));
        services
    }

    /// Has services that start from now on held if they are in the scope. With `None`, it lets every service back.
    pub fn set_scope(&self, holder: Holder, scope: Option<Scope>) {
        let mut entries = self.0.lock();
        if let Some(ended) = std::mem::replace(&mut entries.scopes[holder as usize], scope) {
            entries.live().iter().filter(|core| ended.covers(core)).for_each(|core| core.hold(holder, false));
        }
    }
}
