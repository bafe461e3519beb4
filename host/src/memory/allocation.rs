//! Getting memory from a device's pools, and giving it back.

use std::time::Duration;

use crate::backend::{Backend, ForeignOwner, MemorySpace};
use crate::driver::{DeviceRef, Scope, pool};
use crate::{Error, Result};

/// Memory that goes back to its source when it is dropped.
pub struct Allocation {
    pub device: DeviceRef,
    pub address: u64,
    /// Whether it came straight from the back end, which zeroes device memory. A reused block holds anything.
    pub is_new: bool,
    origin: Origin,
}

enum Origin {
    Pool(MemorySpace),
    /// Another library.
    Foreign(Option<ForeignOwner>),
}

impl Allocation {
    /// Takes a block of at least `bytes`, which is not 0.
    pub fn take(device: &DeviceRef, space: MemorySpace, bytes: usize, timeout: Duration) -> Result<Self> {
        device.generation.check()?;
        let origin = move || Origin::Pool(space);
        let spare = device.pool(space).take(bytes);
        if let Some(address) = spare {
            return Ok(Self { device: device.clone(), address, is_new: false, origin: origin() });
        }
        let allocated = device.with_room(timeout, || {
            let owner = device.clone();
            let allocate = move |backend: &dyn Backend| {
                let address = backend.alloc(space, pool::piece_size(bytes))?;
                owner.pool(space).add(address, bytes);
                Ok(Self { device: owner, address, is_new: true, origin: origin() })
            };
            device.copying_thread.submit(Scope::Exclusive, allocate).wait("allocating memory", timeout)
        });
        allocated.map_err(|error| match error {
            Error::OutOfMemory { .. } => Error::OutOfMemory { bytes: bytes as u128 },
            other => other,
        })
    }

    /// Stands for another library's memory, which dropping `owner` frees.
    pub fn foreign(device: &DeviceRef, address: u64, owner: Option<ForeignOwner>) -> Self {
        Self { device: device.clone(), address, is_new: false, origin: Origin::Foreign(owner) }
    }

    pub fn is_pinned(&self) -> bool {
        matches!(self.origin, Origin::Pool(MemorySpace::Pinned))
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        match std::mem::replace(&mut self.origin, Origin::Foreign(None)) {
            origin if self.device.generation.is_past() => std::mem::forget(origin),
            Origin::Pool(space) => self.device.give_back(space, self.address),
            Origin::Foreign(Some(owner)) => {
                self.device.blocking_thread.defer(Scope::All, |backend| backend.release(owner))
            }
            Origin::Foreign(None) => {}
        }
    }
}
