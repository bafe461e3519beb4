//! The registry of one device's services. It decides whether another fits, and which a driver call must wait for.

use std::sync::{Arc, Weak};

use dwell_shared::control_block::MAX_SHARES;

use super::resident::{DriverRole, LEAVING, Resident, Scope};
use crate::backend::Properties;
use crate::mutex::Mutex;
use crate::wait::Waiter;
use crate::{Error, Result};

pub struct Registry {
    device: Properties,
    entries: Mutex<Entries>,
}

#[derive(Default)]
struct Entries {
    services: Vec<Weak<dyn Resident>>,
    /// The services that each driver thread is keeping off the device, by [`DriverRole`].
    scopes: [Option<Scope>; 2],
    has_warned_of_queues: bool,
}

impl Entries {
    /// Forgets the services that have retired, and returns the others.
    fn live(&mut self) -> Vec<Arc<dyn Resident>> {
        let alive = self.services.iter().filter_map(Weak::upgrade);
        let live = Vec::from_iter(alive.filter(|service| !service.is_retired()));
        self.services = live.iter().map(Arc::downgrade).collect();
        live
    }

    fn free_blocks(&mut self, device: &Properties) -> usize {
        let taken =
            self.live().iter().filter(|service| service.takes_room()).map(|service| 1 + service.workers()).sum();
        device.blocks.saturating_sub(taken)
    }

    fn check_room(&mut self, service: &str, workers: usize, properties: &Properties) -> Result<()> {
        let service = service.to_owned();
        let device = properties.name.clone();
        if self.live().iter().filter(|other| other.takes_room()).count() >= properties.services {
            return Err(Error::TooManyServices { service, device, limit: properties.services });
        }
        match self.free_blocks(properties) {
            free if workers < free.min(MAX_SHARES + 1) => Ok(()),
            free => Err(Error::TooManyBlocks { service, device, workers, free, limit: properties.blocks }),
        }
    }
}

impl Registry {
    pub fn new(device: Properties) -> Self {
        Self { device, entries: Mutex::default() }
    }

    /// The most workers that one more service could have, with a multiprocessor for each block.
    pub fn spare_workers(&self) -> usize {
        self.await_leavers();
        self.entries.lock().free_blocks(&self.device).saturating_sub(1).min(MAX_SHARES)
    }

    /// Fails unless the device has room for one more service with this many workers.
    pub fn check_room(&self, service: &str, workers: usize) -> Result<()> {
        let check = || self.entries.lock().check_room(service, workers, &self.device);
        check().or_else(|_| {
            self.await_leavers();
            check()
        })
    }

    /// Dropping a service does not wait for it to leave, so whoever wants its blocks does.
    fn await_leavers(&self) {
        let services = self.entries.lock().live();
        let waiter = Waiter::new(LEAVING);
        while services.iter().any(|service| service.is_leaving()) && waiter.pause(String::new).is_ok() {}
    }

    /// Adds a service that has not been launched yet, if the device has room.
    pub fn add(&self, service: Arc<dyn Resident>) -> Result<()> {
        let mut entries = self.entries.lock();
        entries.check_room(service.name(), service.workers(), &self.device)?;
        for role in DriverRole::ALL {
            service.set_held(role, entries.scopes[role as usize].is_some_and(|scope| self.covers(scope, &*service)));
        }
        entries.services.push(Arc::downgrade(&service));
        let running = entries.live().iter().filter(|service| !service.has_ended()).count();
        let must_warn = running > self.device.queues && !std::mem::replace(&mut entries.has_warned_of_queues, true);
        drop(entries);
        if must_warn {
            eprintln!(
                "dwell: warning: with `{}`, {running} services share the GPU's {} hardware queues, so a slow handler in one \
                 stalls others. Set CUDA_DEVICE_MAX_CONNECTIONS=32 before the process starts",
                service.name(),
                self.device.queues
            );
        }
        Ok(())
    }

    fn covers(&self, scope: Scope, service: &dyn Resident) -> bool {
        scope == Scope::All || service.is_exclusive() || self.device.sanitized
    }

    /// The services in a scope that may still be on the device.
    pub fn in_scope(&self, scope: Scope) -> Vec<Arc<dyn Resident>> {
        let mut services = self.entries.lock().live();
        services.retain(|service| self.covers(scope, &**service));
        services
    }

    /// Has services that start from now on held if they are in the scope. With `None`, it lets every service back.
    pub fn set_scope(&self, role: DriverRole, scope: Option<Scope>) {
        let mut entries = self.entries.lock();
        let Some(ended) = std::mem::replace(&mut entries.scopes[role as usize], scope) else { return };
        for service in entries.live().iter().filter(|service| self.covers(ended, &***service)) {
            service.set_held(role, false);
        }
    }
}
