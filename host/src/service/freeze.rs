//! Keeping a service off the device, so that the host can read and write its saved state.

use std::ops::Range;
use std::time::Duration;

use super::started::StartedService;
use crate::Result;
use crate::backend::Backend;
use crate::driver::{DRIVER_TIMEOUT, Resident, Scope};

/// While it lives, no block of the service is on the device. Requests wait in the rings.
pub struct FrozenService<'a>(&'a StartedService);

impl<'a> FrozenService<'a> {
    /// Waits until the service has left, which it does as at the end of a lease. A timeout's message has `doing` before its name.
    pub fn new(service: &'a StartedService, doing: &str, timeout: Duration) -> Result<Self> {
        let leases = service.lifecycle.change(|control| {
            control.freezes += 1;
            control.launched
        });
        let frozen = Self(service);
        service.await_leases_left(doing, timeout, leases)?;
        // The blocks save their state after they have stopped serving. Only the driver knows when they are done.
        service.wait_until(doing, timeout, || {
            let lifecycle = service.lifecycle.clone();
            frozen.on_driver_thread(move |_, _| Ok(lifecycle.is_off_device()))
        })?;
        // A worker may have panicked on its way out.
        service.lifecycle.check().map(|()| frozen)
    }

    /// Runs a job that gets the address of the service's device memory, and keeps that memory.
    fn on_driver_thread<T: Send + 'static>(
        &self,
        job: impl FnOnce(&dyn Backend, u64) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let resources = self.0.lifecycle.resources.clone();
        let job = move |backend: &dyn Backend| job(backend, resources.addresses().saved);
        self.0.device.copying_thread.submit(Scope::Exclusive, job).wait("reaching a service's state", DRIVER_TIMEOUT)
    }

    /// Reads some of the service's device memory.
    pub fn read(&self, bytes: Range<usize>) -> Result<Vec<u8>> {
        assert!(bytes.end <= self.0.layout.bytes());
        if bytes.is_empty() {
            return Ok(Vec::new());
        }
        self.on_driver_thread(move |backend, saved| {
            let mut copy = vec![0; bytes.len()];
            // SAFETY: the bytes are within the service's memory. The service writes them again only if the wait for this job
            // has timed out, and then the copy is dropped.
            unsafe { backend.download(&mut copy, saved + bytes.start as u64) }.map(|()| copy)
        })
    }

    /// Writes some of the service's device memory.
    ///
    /// # Safety
    ///
    /// The service must be able to go on from what is written. If this fails, it must get no more requests.
    pub unsafe fn write(&self, start: usize, bytes: Vec<u8>) -> Result<()> {
        assert!(start + bytes.len() <= self.0.layout.bytes());
        if bytes.is_empty() {
            return Ok(());
        }
        // SAFETY: the bytes are within the service's memory, which no block is using.
        self.on_driver_thread(move |backend, saved| unsafe { backend.upload(saved + start as u64, &bytes) })
    }
}

impl Drop for FrozenService<'_> {
    fn drop(&mut self) {
        self.0.lifecycle.change(|control| control.freezes -= 1);
    }
}
