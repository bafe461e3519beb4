//! What the rest of the host needs from a device, on CUDA and on the simulator.

#[cfg(feature = "cuda")]
pub mod cuda;
pub mod sim;

use std::any::Any;
use std::ptr::NonNull;
use std::sync::Arc;

use dwell_shared::mailbox::{LeaseParams, ServiceMailbox};
use dwell_shared::module::Listing;

use crate::{Module, Result};

/// The most bytes of stack that CUDA gives a thread.
pub const MAX_STACK: usize = 512 << 10;

/// A device's fixed properties.
#[derive(Clone, Default)]
pub struct Properties {
    pub name: String,
    pub simulated: bool,
    /// Whether another process owns it, and this one is attached to a service there.
    pub is_attached: bool,
    /// CUDA's number for a GPU.
    pub ordinal: Option<u32>,
    /// Whether a launch waits for its kernel and shuts out all other driver calls meanwhile.
    pub launches_block: bool,
    /// Whether `compute-sanitizer` is watching. It lets a kernel reach only the memory that was there at
    /// its launch, so every service must leave the device for an allocation.
    pub sanitized: bool,
    /// Whether asynchronous copies are known to see the host's writes, so that polls can overlap.
    pub overlaps_polls: bool,
    /// On-chip bytes that a block may have.
    pub on_chip: usize,
    /// How many blocks all services may have between them.
    pub blocks: usize,
    /// How many services run at once.
    pub services: usize,
    /// How many can have work queued before two share a hardware queue, and wait for each other.
    pub queues: usize,
}

/// A kind of memory.
#[derive(Clone, Copy)]
pub enum MemorySpace {
    Device,
    /// Host memory that the device reaches at the same address.
    Pinned,
}

/// Code that one back end has loaded. Dropping it blocks.
pub type Function = Box<dyn Any + Send + Sync>;

/// Loads code that is already compiled. It blocks.
pub type Loader = Box<dyn FnOnce() -> Result<Function> + Send>;

/// What frees another library's memory when it is dropped.
pub type ForeignOwner = Box<dyn Send + Sync>;

/// The shape of a plain kernel's launch.
#[cfg_attr(not(feature = "cuda"), expect(dead_code, reason = "the simulator runs no plain kernels"))]
#[derive(Clone, Copy)]
pub struct LaunchShape {
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub on_chip: u32,
}

/// An operation that "blocks" may wait for every kernel on the device, so it belongs on the driver thread for
/// blocking calls, with all services off the device.
pub trait Backend: Send + Sync {
    fn properties(&self) -> &Properties;

    /// Compiles a service, which disturbs no running one. `stack` is the bytes that a lane gets for recursion.
    fn compile_service(&self, module: &Module, service: &Listing, stack: usize) -> Result<Loader>;

    /// Compiles a plain kernel, which disturbs no running service.
    fn compile_kernel(&self, module: &Module, name: &str) -> Result<Loader>;

    /// Launches a plain kernel. Its first launch blocks.
    ///
    /// # Safety
    ///
    /// `arguments` must be those that the kernel declares, and stay valid until it has ended.
    unsafe fn launch(&self, kernel: &Function, shape: LaunchShape, arguments: &[Vec<u8>]) -> Result<()>;

    /// Waits for the plain kernels that have been launched.
    fn await_launches(&self) -> Result<()>;

    /// Makes what a service needs, with `saved_bytes` to keep its state in. It blocks.
    fn service_resources(&self, saved_bytes: usize) -> Result<Arc<dyn ServiceResources>>;

    /// Allocates memory that is aligned to 16 bytes or more, and zeroed if it is the device's. `bytes` is not 0.
    fn alloc(&self, space: MemorySpace, bytes: usize) -> Result<u64>;

    /// Frees memory. It blocks.
    ///
    /// # Safety
    ///
    /// The arguments must be those of a call of `alloc`, whose memory nothing uses any more.
    unsafe fn free(&self, space: MemorySpace, address: u64, bytes: usize);

    /// Where the device reaches memory that `alloc` gave. Only in an attached process is that another address.
    fn device_address(&self, address: u64) -> u64 {
        address
    }

    /// Makes whole pages of the caller's own reachable from the device, at the same address.
    ///
    /// # Safety
    ///
    /// They must stay mapped until `unpin` has returned.
    unsafe fn pin(&self, address: u64, bytes: usize) -> Result<()>;

    /// Undoes `pin`. It blocks.
    ///
    /// # Safety
    ///
    /// The device must have finished with the memory.
    unsafe fn unpin(&self, address: u64);

    /// Zeroes device memory.
    ///
    /// # Safety
    ///
    /// The memory must be that long, and in use by nothing else.
    unsafe fn clear(&self, address: u64, bytes: usize) -> Result<()>;

    /// The bytes from `address` to the end of another library's allocation, if this device can reach it.
    fn extent(&self, address: u64) -> Result<Option<usize>>;

    /// Drops what owns such an allocation. It blocks.
    fn release(&self, owner: ForeignOwner);

    /// Whether another library's stream has finished its work.
    ///
    /// # Safety
    ///
    /// The stream must be live, and of this context.
    unsafe fn is_stream_idle(&self, stream: usize) -> Result<bool>;

    /// Copies to device memory.
    ///
    /// # Safety
    ///
    /// `to` must have room, and be in use by nothing else.
    unsafe fn upload(&self, to: u64, from: &[u8]) -> Result<()>;

    /// Copies from device memory.
    ///
    /// # Safety
    ///
    /// `from` must be long enough, and nothing may be writing it.
    unsafe fn download(&self, to: &mut [u8], from: u64) -> Result<()>;
}

/// One service's mailbox, saved state and queue of launches. They are reused, because making or
/// freeing them stalls the device's other services.
pub trait ServiceResources: Send + Sync {
    fn addresses(&self) -> Addresses;

    /// Queues a lease behind those already launched.
    ///
    /// # Safety
    ///
    /// `service` must come from this back end, and stay loaded until the lease has ended. `lease` must be the next in
    /// order, with addresses and sizes that lie within these resources. `landing` must be the bytes of its landing area.
    unsafe fn launch(&self, service: &Function, lease: LeaseParams, landing: usize) -> Result<()>;

    /// Whether every lease has ended. It fails if the context has died.
    fn is_idle(&self) -> Result<bool>;
}

/// Where a service's memory lies.
#[derive(Clone, Copy)]
pub struct Addresses {
    /// The same for host and device.
    pub mailbox: NonNull<ServiceMailbox>,
    pub saved: u64,
    pub saved_bytes: usize,
}

// SAFETY: these are only addresses; whoever follows one answers for that.
unsafe impl Send for Addresses {}
// SAFETY: sharing an address gives no access to what it points at.
unsafe impl Sync for Addresses {}
