//! Getting memory from a device's pools, and giving it back.

use std::time::Duration;

use parking_lot::Mutex;

use super::pool::{self, Extent, Pool};
use crate::backend::{Backend, Owner, Space};
use crate::clearance::Scope;
use crate::device::Parts;
use crate::{Device, Error, Result, fork};

/// A device's two pools.
pub struct Pools {
    device: Mutex<Pool>,
    pinned: Mutex<Pool>,
}

impl Default for Pools {
    fn default() -> Self {
        Self { device: Mutex::new(Pool::new(256 << 20)), pinned: Mutex::new(Pool::new(512 << 20)) }
    }
}

impl Pools {
    fn of(&self, space: Space) -> &Mutex<Pool> {
        match space {
            Space::Device => &self.device,
            Space::Pinned => &self.pinned,
        }
    }
}

impl Parts {
    fn free_later(&self, space: Space, pieces: Vec<Extent>) {
        for (address, bytes) in pieces {
            // SAFETY: the pool has given the piece up, and none of its blocks was in use.
            self.janitor.defer(Scope::All, move |backend| unsafe { backend.free(space, address, bytes) });
        }
    }

    /// Has every idle piece of both pools freed.
    pub fn empty_pools(&self) {
        for space in [Space::Device, Space::Pinned] {
            self.free_later(space, self.pools.of(space).lock().trim(0));
        }
    }

    /// If `attempt` finds no memory, frees all that dwell can and makes it once more.
    pub fn with_room<T>(&self, timeout: Duration, attempt: impl Fn() -> Result<T>) -> Result<T> {
        let lack = match attempt() {
            Err(lack @ (Error::OutOfMemory { .. } | Error::StackTooLarge { .. })) => lack,
            other => return other,
        };
        self.empty_pools();
        // This job follows every free so far.
        let freed = self.janitor.submit(Scope::All, |_| Ok(())).wait("freeing memory", timeout);
        freed.map_err(|_| lack).and_then(|()| attempt())
    }
}

/// Memory that goes back to its source when it is dropped.
pub struct Allocation {
    pub device: Device,
    pub address: u64,
    source: Source,
}

enum Source {
    Pool(Space),
    /// Another library.
    Foreign(Option<Owner>),
}

impl Allocation {
    /// Takes `bytes`, which is not 0, and says whether they are new from the back end. Otherwise they hold anything.
    pub fn take(device: &Device, space: Space, bytes: usize, timeout: Duration) -> Result<(Self, bool)> {
        fork::check()?;
        let pooled = move |device, address| Self { device, address, source: Source::Pool(space) };
        let spare = device.0.pools.of(space).lock().take(bytes);
        if let Some(address) = spare {
            return Ok((pooled(device.clone(), address), false));
        }
        let allocated = device.0.with_room(timeout, || {
            let owner = device.clone();
            let allocate = move |backend: &dyn Backend| {
                let address = backend.alloc(space, pool::piece_size(bytes))?;
                owner.0.pools.of(space).lock().add(address, bytes);
                Ok((pooled(owner, address), true))
            };
            device.0.copier.submit(Scope::Exclusive, allocate).wait("allocating memory", timeout)
        });
        allocated.map_err(|error| match error {
            Error::OutOfMemory { .. } => Error::OutOfMemory { bytes: bytes as u128 },
            other => other,
        })
    }

    pub fn foreign(device: &Device, address: u64, owner: Option<Owner>) -> Self {
        Self { device: device.clone(), address, source: Source::Foreign(owner) }
    }

    pub fn is_pinned(&self) -> bool {
        matches!(self.source, Source::Pool(Space::Pinned))
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        let parts = &self.device.0;
        match std::mem::replace(&mut self.source, Source::Foreign(None)) {
            source if fork::is_child() => std::mem::forget(source),
            Source::Pool(space) => parts.free_later(space, parts.pools.of(space).lock().give_back(self.address)),
            Source::Foreign(Some(owner)) => parts.janitor.defer(Scope::All, |backend| backend.release(owner)),
            Source::Foreign(None) => {}
        }
    }
}
