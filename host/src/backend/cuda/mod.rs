//! The CUDA back end. Every driver call is in this module.

mod binding;
mod code;
mod context;
mod device_runtime;
mod stack;

use std::ptr::{self, NonNull};
use std::sync::Arc;
use std::time::Duration;

pub use binding::driver_calls_on_this_thread;
use bytemuck::Zeroable;
use cust::sys::{self, CUstream};
use dwell_shared::mailbox::{LeaseParams, ServiceMailbox};
use dwell_shared::module::Listing;
use dwell_shared::module::ptx::STACK_BYTES_SYMBOL;

use self::code::LoadedKernel;
use self::context::{CudaContext, RawHandle, driver, lacking};
use self::stack::StackDemand;
use super::{
    Addresses, Backend, ForeignOwner, Function, LaunchShape, Loader, MAX_STACK, MemorySpace, Properties,
    ServiceResources,
};
use crate::{Error, Module, Result, exit};

#[derive(Clone)]
pub struct Cuda {
    context: Arc<CudaContext>,
    /// For copies.
    copies: RawHandle<CUstream>,
    /// For plain kernels and first launches, which may take long.
    launches: RawHandle<CUstream>,
}

impl Cuda {
    pub fn open(ordinal: u32, private: bool) -> Result<Self> {
        binding::open().map_err(|reason| Error::NoDevice { reason })?;
        let context = Arc::new(exit::set_up(|| CudaContext::open(ordinal, private))?);
        if context.properties.launches_block {
            eprintln!(
                "dwell: warning: CUDA_LAUNCH_BLOCKING=1 keeps leases from being queued, so hand-offs are slow, \
                 services take turns, and none is exclusive"
            );
        }
        Ok(Self { copies: context.stream()?, launches: context.stream()?, context })
    }

    /// Makes a call that queues work on `stream`, and waits for that work.
    fn finish(&self, stream: RawHandle<CUstream>, call: impl FnOnce() -> Result<()>) -> Result<()> {
        // SAFETY: the stream is of this context.
        self.context.with(|| call().and_then(|()| unsafe { driver!(cuStreamSynchronize(stream.0)) }))
    }

    /// Makes the context's stack deep enough for a service, and tells a recursive one where to report an overflow. It
    /// blocks.
    fn provide_stack(&self, loaded: &LoadedKernel, service: &str, demand: StackDemand, room: usize) -> Result<()> {
        let needed = demand.total(room);
        self.context.ensure_stack(needed).map_err(|error| {
            let reason = match error {
                Error::Driver { .. } if needed > MAX_STACK => format!("a lane can have {MAX_STACK} at most"),
                Error::Driver { name, .. } => format!("the GPU cannot give that to every thread it holds ({name})"),
                other => return other,
            };
            Error::StackTooLarge { service: service.into(), needed, reason }
        })?;
        let Some(bytes) = demand.checked_bytes(room) else { return Ok(()) };
        // SAFETY: the variable is a `u32` of a module that no kernel has run from yet.
        unsafe { self.upload(loaded.variable(STACK_BYTES_SYMBOL)?, &(bytes as u32).to_le_bytes()) }
    }

    fn reserve(&self, bytes: usize) -> Result<u64> {
        let mut address = 0;
        // SAFETY: the pointer is to a local.
        self.context.with(|| unsafe { driver!(cuMemAlloc_v2(&mut address, bytes)) }).map_err(lacking(bytes))?;
        Ok(address)
    }

    fn allocate_pinned(&self, bytes: usize) -> Result<u64> {
        let mut address = ptr::null_mut();
        // SAFETY: the pointer is to a local. Addressing is unified on every GPU that dwell supports.
        let pinned = self
            .context
            .with(|| unsafe { driver!(cuMemHostAlloc(&mut address, bytes, sys::CU_MEMHOSTALLOC_DEVICEMAP)) });
        pinned.map(|()| address as u64).map_err(lacking(bytes))
    }
}

fn loaded(function: &Function) -> &LoadedKernel {
    function.downcast_ref().expect("the CUDA back end loaded it")
}

/// `lease` must be as the supervisor requires, and `stream` be of the service's context.
unsafe fn launch_lease(
    service: &LoadedKernel,
    stream: RawHandle<CUstream>,
    mut lease: LeaseParams,
    landing: usize,
) -> Result<()> {
    let shape = LaunchShape {
        grid: [1 + lease.workers as u32, 1, 1],
        block: [service.lanes, 1, 1],
        on_chip: lease.on_chip as u32 + landing as u32,
    };
    // SAFETY: a service's entry point takes one `LeaseParams`.
    unsafe { service.launch(stream, shape, &mut [(&raw mut lease).cast()]) }
}

impl Backend for Cuda {
    fn properties(&self) -> &Properties {
        &self.context.properties
    }

    fn compile_service(&self, module: &Module, service: &Listing, stack: usize) -> Result<Loader> {
        if !module.file()?.services.contains(service) {
            return Err(module.refuse(format!(
                "it has no GPU code for this `{}`. A service belongs in a library whose build.rs calls \
                 `dwell_builder::build()`, with the same state and methods on every target",
                service.name
            )));
        }
        let code = code::compile_service(&self.context, module, service)?;
        let cuda = self.clone();
        let module = module.clone();
        let service = service.clone();
        Ok(Box::new(move || {
            let loaded = LoadedKernel::new(cuda.context.clone(), &module, &code.cubin, &service.entry, service.lanes)?;
            cuda.provide_stack(&loaded, &service.name, code.stack, stack)?;
            // A kernel's first launch can block, so it must not be the keeper's.
            // SAFETY: with no mailbox the kernel returns at once.
            let launch = || unsafe { launch_lease(&loaded, cuda.launches, LeaseParams::zeroed(), 0) };
            cuda.finish(cuda.launches, launch).map_err(lacking(code.cubin.len()))?;
            Ok(Box::new(loaded))
        }))
    }

    fn compile_kernel(&self, module: &Module, name: &str) -> Result<Loader> {
        let code = code::compile_kernel(&self.context, module, name)?;
        let context = self.context.clone();
        let module = module.clone();
        let name = name.to_owned();
        Ok(Box::new(move || Ok(Box::new(LoadedKernel::new(context, &module, &code.cubin, &name, 0)?))))
    }

    unsafe fn launch(&self, kernel: &Function, shape: LaunchShape, arguments: &[Vec<u8>]) -> Result<()> {
        let mut pointers: Vec<_> = arguments.iter().map(|bytes| bytes.as_ptr().cast_mut().cast()).collect();
        // SAFETY: `Backend::launch` requires the kernel's own arguments, which the driver only reads.
        unsafe { loaded(kernel).launch(self.launches, shape, &mut pointers) }
    }

    fn await_launches(&self) -> Result<()> {
        self.finish(self.launches, || Ok(()))
    }

    fn service_resources(&self, saved_bytes: usize) -> Result<Arc<dyn ServiceResources>> {
        let saved = self.reserve(saved_bytes)?;
        // SAFETY: the memory is new, and nothing has its address.
        let free_saved = |_: &Error| unsafe { self.free(MemorySpace::Device, saved, saved_bytes) };
        let mailbox = self.allocate_pinned(size_of::<ServiceMailbox>()).inspect_err(free_saved)?;
        // SAFETY: the memory is new, and nothing has its address.
        let free_mailbox = |_: &Error| unsafe { self.free(MemorySpace::Pinned, mailbox, size_of::<ServiceMailbox>()) };
        let stream =
            self.context.stream().map_err(lacking(saved_bytes)).inspect_err(free_saved).inspect_err(free_mailbox)?;
        let mailbox = NonNull::new(mailbox as *mut ServiceMailbox).expect("an allocation is not null");
        Ok(Arc::new(CudaResources {
            context: self.context.clone(),
            stream,
            addresses: Addresses { mailbox, saved, saved_bytes },
        }))
    }

    fn alloc(&self, space: MemorySpace, bytes: usize) -> Result<u64> {
        match space {
            MemorySpace::Pinned => self.allocate_pinned(bytes),
            MemorySpace::Device => {
                let address = self.reserve(bytes)?;
                // SAFETY: the memory is new, and that long. Clearing fails only if the context has died, with its memory.
                unsafe { self.clear(address, bytes) }.map(|()| address)
            }
        }
    }

    unsafe fn free(&self, space: MemorySpace, address: u64, _bytes: usize) {
        // SAFETY: `Backend::free` requires that nothing uses the allocation. A dead context has no memory to free.
        let _ = self.context.with(|| unsafe {
            match space {
                MemorySpace::Device => driver!(cuMemFree_v2(address)),
                MemorySpace::Pinned => driver!(cuMemFreeHost(address as *mut _)),
            }
        });
    }

    unsafe fn pin(&self, address: u64, bytes: usize) -> Result<()> {
        let start = address as *mut _;
        let mut on_device = 0;
        // SAFETY: `Backend::pin` requires that the pages stay mapped, and the other pointer is to a local.
        let pinned = self.context.with(|| unsafe {
            driver!(cuMemHostRegister_v2(start, bytes, sys::CU_MEMHOSTREGISTER_DEVICEMAP))?;
            driver!(cuMemHostGetDevicePointer_v2(&mut on_device, start, 0))
        });
        pinned.map_err(lacking(bytes))?;
        if on_device != address {
            // SAFETY: the device has not been told of the memory.
            unsafe { self.unpin(address) };
            let reason = "this system's GPU cannot reach it at the host's address".into();
            return Err(Error::System { what: "pin shared memory", reason });
        }
        Ok(())
    }

    unsafe fn unpin(&self, address: u64) {
        // SAFETY: `Backend::unpin` requires that the device has finished with the memory. A dead context has none pinned.
        let _ = self.context.with(|| unsafe { driver!(cuMemHostUnregister(address as *mut _)) });
    }

    unsafe fn clear(&self, address: u64, bytes: usize) -> Result<()> {
        // SAFETY: `Backend::clear` requires sole use of these bytes, and the stream is of this context.
        self.finish(self.copies, || unsafe { driver!(cuMemsetD8Async(address, 0, bytes, self.copies.0)) })
    }

    fn extent(&self, address: u64) -> Result<Option<usize>> {
        self.context.extent(address)
    }

    fn release(&self, owner: ForeignOwner) {
        let _ = self.context.with(|| {
            drop(owner);
            Ok(())
        });
    }

    unsafe fn is_stream_idle(&self, stream: usize) -> Result<bool> {
        // SAFETY: `Backend::is_stream_idle` requires a live stream of this context.
        unsafe { self.context.is_idle(RawHandle(stream as CUstream)) }
    }

    unsafe fn upload(&self, to: u64, from: &[u8]) -> Result<()> {
        // SAFETY: `Backend::upload` requires sole use of the bytes at `to`, and `from` outlives the wait.
        self.finish(self.copies, || unsafe {
            driver!(cuMemcpyHtoDAsync_v2(to, from.as_ptr().cast(), from.len(), self.copies.0))
        })
    }

    unsafe fn download(&self, to: &mut [u8], from: u64) -> Result<()> {
        // SAFETY: `Backend::download` requires that nothing writes the bytes at `from`, and `to` outlives the wait.
        self.finish(self.copies, || unsafe {
            driver!(cuMemcpyDtoHAsync_v2(to.as_mut_ptr().cast(), from, to.len(), self.copies.0))
        })
    }
}

/// One service's memory and stream, which are freed with the context.
struct CudaResources {
    context: Arc<CudaContext>,
    stream: RawHandle<CUstream>,
    addresses: Addresses,
}

impl ServiceResources for CudaResources {
    fn addresses(&self) -> Addresses {
        self.addresses
    }

    unsafe fn launch(&self, service: &Function, lease: LeaseParams, landing: usize) -> Result<()> {
        // SAFETY: `ServiceResources::launch` requires a valid lease and this back end's code, whose context has the stream.
        unsafe { launch_lease(loaded(service), self.stream, lease, landing) }?;
        if self.context.properties.launches_block {
            // The driver's lock is not fair, and the keeper would take it straight back.
            std::thread::sleep(Duration::from_micros(200));
        }
        Ok(())
    }

    fn is_idle(&self) -> Result<bool> {
        // SAFETY: the stream is of this context.
        unsafe { self.context.is_idle(self.stream) }
    }
}
