//! What an open device consists of.

use std::fmt;
use std::ops::Deref;
use std::sync::{Arc, MutexGuard};
use std::time::Duration;

use super::pool::{Extent, Pool};
use super::registry::Registry;
use super::resident::{DriverRole, Scope};
use super::thread::DriverThread;
use crate::backend::{Backend, MemorySpace, Properties, ServiceResources};
use crate::fork::{Generation, OpenDevice};
use crate::mutex::Mutex;
use crate::{Error, Result};

/// The most idle bytes that each pool keeps.
const IDLE_DEVICE_BYTES: usize = 256 << 20;
const IDLE_PINNED_BYTES: usize = 512 << 20;

pub struct DeviceState {
    pub backend: Arc<dyn Backend>,
    pub registry: Arc<Registry>,
    /// What services that have gone have left for the next.
    pub(super) spare_resources: Mutex<Vec<Arc<dyn ServiceResources>>>,
    device_pool: Mutex<Pool>,
    pinned_pool: Mutex<Pool>,
    // The threads come after the back end, so that one of them is what drops it, which can block.
    pub copying_thread: DriverThread,
    pub blocking_thread: DriverThread,
    /// That of the process which opened it.
    pub generation: Generation,
    _open: Option<OpenDevice>,
}

impl DeviceState {
    pub fn properties(&self) -> &Properties {
        self.backend.properties()
    }

    /// Fails unless this process has opened the device itself. `what` is what only such a process can do.
    pub fn check_owned(&self, what: &'static str) -> Result<()> {
        self.generation.check()?;
        if self.properties().is_attached { Err(Error::NotOwner { what }) } else { Ok(()) }
    }

    pub fn pool(&self, space: MemorySpace) -> MutexGuard<'_, Pool> {
        match space {
            MemorySpace::Device => self.device_pool.lock(),
            MemorySpace::Pinned => self.pinned_pool.lock(),
        }
    }

    /// Returns a block to its pool, and has the pieces freed that the pool has no more room for.
    pub fn give_back(&self, space: MemorySpace, address: u64) {
        self.free_later(space, self.pool(space).give_back(address));
    }

    fn free_later(&self, space: MemorySpace, pieces: Vec<Extent>) {
        for (address, bytes) in pieces {
            // SAFETY: the pool has given the piece up, and none of its blocks was in use.
            self.blocking_thread.defer(Scope::All, move |backend| unsafe { backend.free(space, address, bytes) });
        }
    }

    /// Has every idle piece of both pools freed.
    fn empty_pools(&self) {
        for space in [MemorySpace::Device, MemorySpace::Pinned] {
            self.free_later(space, self.pool(space).trim(0));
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
        let freed = self.blocking_thread.submit(Scope::All, |_| Ok(())).wait("freeing memory", timeout);
        freed.map_err(|_| lack).and_then(|()| attempt())
    }
}

impl Drop for DeviceState {
    fn drop(&mut self) {
        // Every buffer holds its device, so all the pieces are idle.
        self.empty_pools();
    }
}

/// A shared reference to an open device. A forked child never drops the device, which is its parent's.
#[derive(Clone)]
pub struct DeviceRef(Arc<DeviceState>);

impl DeviceRef {
    /// Starts the driver threads for a back end.
    pub fn open(backend: Arc<dyn Backend>) -> Result<Self> {
        let open = if backend.properties().is_attached { None } else { Some(OpenDevice::new()?) };
        let registry = Arc::new(Registry::new(backend.properties().clone()));
        let spawn = |role| DriverThread::spawn(role, backend.clone(), registry.clone());
        Ok(Self(Arc::new(DeviceState {
            blocking_thread: spawn(DriverRole::Blocking)?,
            copying_thread: spawn(DriverRole::Copying)?,
            backend,
            registry,
            spare_resources: Mutex::default(),
            device_pool: Mutex::new(Pool::new(IDLE_DEVICE_BYTES)),
            pinned_pool: Mutex::new(Pool::new(IDLE_PINNED_BYTES)),
            generation: Generation::current(),
            _open: open,
        })))
    }
}

impl Deref for DeviceRef {
    type Target = DeviceState;

    fn deref(&self) -> &DeviceState {
        &self.0
    }
}

impl Drop for DeviceRef {
    fn drop(&mut self) {
        if self.generation.is_past() {
            std::mem::forget(self.0.clone());
        }
    }
}

impl PartialEq for DeviceRef {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl fmt::Debug for DeviceRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Device").field(&self.properties().name).finish()
    }
}
