//! The services of one device, as blocking operations need to know them.

use std::sync::{Arc, Weak};
use std::time::Duration;

use dwell_shared::hub::MAX_SHARES;
use parking_lot::Mutex;

use crate::backend::Facts;
use crate::service::{Core, LEAVING};
use crate::wait::Waiter;
use crate::{Error, Result};

#[derive(Default)]
pub struct Roster(Mutex<Entries>);

#[derive(Default)]
struct Entries {
    services: Vec<Weak<Core>>,
    /// How many [`Clearance`]s exist.
    clearances: usize,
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
        core.keep_clear(entries.clearances > 0);
        entries.services.push(Arc::downgrade(core));
        Ok(())
    }

    /// Makes sure that an operation which waits for the device will return: exclusive services are
    /// off it, and leased ones are handing over.
    pub fn clear(&self, timeout: Duration) -> Result<Clearance<'_>> {
        let (services, clearance) = (self.count(1), Clearance(self));
        services.iter().try_for_each(|core| core.await_clear(timeout))?;
        Ok(clearance)
    }

    /// Like [`clear`](Self::clear), for an operation that waits only behind an exclusive service.
    pub fn clear_exclusive(&self, timeout: Duration) -> Result<Clearance<'_>> {
        let (services, clearance) = (self.count(1), Clearance(self));
        services.iter().filter(|core| core.makes_way()).try_for_each(|core| core.await_clear(timeout))?;
        Ok(clearance)
    }

    fn count(&self, change: isize) -> Vec<Arc<Core>> {
        let mut entries = self.0.lock();
        entries.clearances = entries.clearances.wrapping_add_signed(change);
        let services = entries.live();
        services.iter().for_each(|core| core.keep_clear(entries.clearances > 0));
        services
    }
}

/// Keeps exclusive services off the device while it lives.
pub struct Clearance<'a>(&'a Roster);

impl Drop for Clearance<'_> {
    fn drop(&mut self) {
        self.0.count(-1);
    }
}
