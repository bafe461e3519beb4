//! Memory that two processes have mapped.

use std::fs::File;
use std::io;
use std::time::Duration;

use memmap2::MmapRaw;
use rustix::fs::MemfdFlags;

use crate::Result;
use crate::backend::Backend;
use crate::driver::{DeviceRef, Scope};

/// Makes a file of zeros that lives in memory and has no name. Another process can map it, given its descriptor.
pub fn memory_file(bytes: usize) -> io::Result<File> {
    let file = File::from(rustix::fs::memfd_create("dwell", MemfdFlags::CLOEXEC)?);
    file.set_len(bytes.next_multiple_of(rustix::param::page_size()) as u64)?;
    Ok(file)
}

/// A mapping that the device reaches at the same address. The device must have finished with it before it is dropped.
pub struct PinnedMapping {
    device: DeviceRef,
    address: u64,
    mapping: Option<MmapRaw>,
}

impl PinnedMapping {
    pub fn pin(device: &DeviceRef, mapping: MmapRaw, timeout: Duration) -> Result<Self> {
        let owner = device.clone();
        let pin = move |backend: &dyn Backend| {
            let address = mapping.as_ptr() as u64;
            // SAFETY: the mapping is dropped only after it has been unpinned.
            unsafe { backend.pin(address, mapping.len()) }?;
            Ok(Self { device: owner, address, mapping: Some(mapping) })
        };
        device.copying_thread.submit(Scope::Exclusive, pin).wait("pinning shared memory", timeout)
    }

    pub fn address(&self) -> u64 {
        self.address
    }
}

impl Drop for PinnedMapping {
    fn drop(&mut self) {
        let mapping = self.mapping.take();
        let address = self.address;
        if self.device.generation.is_past() {
            return std::mem::forget(mapping);
        }
        self.device.blocking_thread.defer(Scope::All, move |backend| {
            // SAFETY: the mapping is pinned, and whoever dropped it has seen to it that the device has finished.
            unsafe { backend.unpin(address) };
            drop(mapping);
        });
    }
}
