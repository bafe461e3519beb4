//! Reserving a mailbox, device memory and a stream for one service.

use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::resident::Scope;
use super::state::DeviceRef;
use super::thread::DRIVER_TIMEOUT;
use crate::Result;
use crate::backend::{Backend, ServiceResources};

/// Saved state comes in multiples of this, so that spare resources are likely to fit the next service.
const SAVED_UNIT: usize = 1 << 20;

/// Resources that no other service has. Dropping them makes them spare, so every lease must have ended by then.
pub struct ReservedResources {
    device: DeviceRef,
    resources: Arc<dyn ServiceResources>,
    is_reusable: AtomicBool,
}

impl ReservedResources {
    /// Takes spare resources with room for `saved_bytes` of state, or has new ones made.
    pub fn take(device: &DeviceRef, saved_bytes: usize) -> Result<Self> {
        loop {
            let mut spare = device.spare_resources.lock();
            if let Some(place) = spare.iter().position(|spare| spare.addresses().saved_bytes >= saved_bytes) {
                return Ok(Self {
                    device: device.clone(),
                    resources: spare.swap_remove(place),
                    is_reusable: true.into(),
                });
            }
            drop(spare);
            device.with_room(DRIVER_TIMEOUT, || {
                let owner = device.clone();
                // New resources start as spare ones, so that they are not lost if this wait ends first.
                let make = move |backend: &dyn Backend| {
                    let resources = backend.service_resources(saved_bytes.next_multiple_of(SAVED_UNIT))?;
                    owner.spare_resources.lock().push(resources);
                    Ok(())
                };
                device.blocking_thread.submit(Scope::All, make).wait("pinning a mailbox", DRIVER_TIMEOUT)
            })?;
        }
    }

    /// Keeps them from any later service, since the back end has failed on them.
    pub fn forbid_reuse(&self) {
        self.is_reusable.store(false, Relaxed);
    }
}

impl Deref for ReservedResources {
    type Target = dyn ServiceResources;

    fn deref(&self) -> &Self::Target {
        &*self.resources
    }
}

impl Drop for ReservedResources {
    fn drop(&mut self) {
        if *self.is_reusable.get_mut() {
            self.device.spare_resources.lock().push(self.resources.clone());
        }
    }
}
