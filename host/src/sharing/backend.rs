//! The back end of an attached process. It has no driver, and its only memory is that which the owner has pinned for it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use dwell_shared::module::Listing;
use memmap2::MmapRaw;

use super::line::OwnerLine;
use super::messages::{Answer, Greeting, Query, ToOwner};
use crate::backend::{Backend, ForeignOwner, Function, LaunchShape, Loader, MemorySpace, Properties, ServiceResources};
use crate::driver::DRIVER_TIMEOUT;
use crate::memory::memory_file;
use crate::mutex::Mutex;
use crate::wait::Waiter;
use crate::{Error, Module, Result};

pub struct AttachedBackend {
    properties: Properties,
    line: Arc<OwnerLine>,
    /// Each allocation and its device address, by its address here.
    allocations: Mutex<BTreeMap<u64, (MmapRaw, u64)>>,
}

impl AttachedBackend {
    pub fn new(greeting: &Greeting, line: Arc<OwnerLine>) -> Self {
        let properties = Properties {
            name: greeting.device.clone(),
            simulated: greeting.is_simulated,
            is_attached: true,
            ..Properties::default()
        };
        Self { properties, line, allocations: Mutex::default() }
    }
}

fn no_driver<T>() -> Result<T> {
    Err(Error::NotOwner { what: "use the driver" })
}

impl Backend for AttachedBackend {
    fn properties(&self) -> &Properties {
        &self.properties
    }

    fn alloc(&self, space: MemorySpace, bytes: usize) -> Result<u64> {
        if let MemorySpace::Device = space {
            return Err(Error::NotOwner { what: "have buffers in device memory; make a mapped one" });
        }
        let file = memory_file(bytes).map_err(Error::system("make shared memory"))?;
        let mapping = MmapRaw::map_raw(&file).map_err(|_| Error::OutOfMemory { bytes: bytes as u128 })?;
        // This runs on a driver thread, for which callers wait with a deadline of their own.
        let Answer::Pinned(pinned) = self.line.ask(Query::Pin, Some(&file), Duration::MAX)? else {
            unreachable!("an answer is of its question's kind")
        };
        let device_address = pinned.map_err(|reason| Error::System { what: "have the owner pin memory", reason })?;
        let address = mapping.as_ptr() as u64;
        self.allocations.lock().insert(address, (mapping, device_address));
        Ok(address)
    }

    unsafe fn free(&self, _: MemorySpace, address: u64, _: usize) {
        let (_mapping, device_address) = self.allocations.lock().remove(&address).expect("it was allocated");
        // If the owner does not hear of it, it unpins the memory when this process detaches.
        let _ = self.line.send(&ToOwner::Unpin(device_address), None, &Waiter::new(DRIVER_TIMEOUT));
    }

    fn device_address(&self, address: u64) -> u64 {
        let allocations = self.allocations.lock();
        let (start, (_, device_address)) = allocations.range(..=address).next_back().expect("it was allocated");
        device_address + (address - start)
    }

    fn compile_service(&self, _: &Module, _: &Listing, _: usize) -> Result<Loader> {
        no_driver()
    }

    fn compile_kernel(&self, _: &Module, _: &str) -> Result<Loader> {
        no_driver()
    }

    unsafe fn launch(&self, _: &Function, _: LaunchShape, _: &[Vec<u8>]) -> Result<()> {
        no_driver()
    }

    fn await_launches(&self) -> Result<()> {
        no_driver()
    }

    fn service_resources(&self, _: usize) -> Result<Arc<dyn ServiceResources>> {
        no_driver()
    }

    unsafe fn pin(&self, _: u64, _: usize) -> Result<()> {
        no_driver()
    }

    unsafe fn unpin(&self, _: u64) {}

    unsafe fn clear(&self, _: u64, _: usize) -> Result<()> {
        no_driver()
    }

    fn extent(&self, _: u64) -> Result<Option<usize>> {
        no_driver()
    }

    fn release(&self, _: ForeignOwner) {}

    unsafe fn is_stream_idle(&self, _: usize) -> Result<bool> {
        no_driver()
    }

    unsafe fn upload(&self, _: u64, _: &[u8]) -> Result<()> {
        no_driver()
    }

    unsafe fn download(&self, _: &mut [u8], _: u64) -> Result<()> {
        no_driver()
    }
}
