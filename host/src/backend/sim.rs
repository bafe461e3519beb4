//! The simulator: a thread for each service, running the same supervisor as a GPU does.

use std::alloc::{self, Layout};
use std::ffi::c_void;
use std::ptr::{self, NonNull};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock, mpsc};

use dwell_gpu::__private::Linked;
use dwell_shared::mailbox::{LeaseParams, ServiceMailbox};
use dwell_shared::manifest::MAX_ALIGN;
use dwell_shared::module::Listing;

use super::{
    Addresses, Backend, ForeignOwner, Function, LaunchShape, Loader, MemorySpace, Properties, ServiceResources,
};
use crate::{Error, Module, Result, gpus};

pub struct Simulator {
    properties: Properties,
    seed: Option<u64>,
}

impl Simulator {
    /// With a seed it is strict. It has Hopper's on-chip memory.
    pub fn new(seed: Option<u64>) -> Self {
        let properties = Properties {
            name: seed.map_or("the simulator".into(), |seed| format!("the strict simulator, with seed {seed}")),
            simulated: true,
            is_attached: false,
            ordinal: None,
            launches_block: false,
            sanitized: false,
            // Between them, the two simulators run both pollers.
            overlaps_polls: seed.is_some(),
            on_chip: gpus::HOPPER.on_chip_kib << 10,
            blocks: 4,
            services: 4,
            queues: usize::MAX,
        };
        Self { properties, seed }
    }

    /// Gives it the on-chip memory of a GPU, if it knows that name.
    pub fn imitating(mut self, gpu: &str) -> Option<Self> {
        let model = gpus::find(gpu)?;
        self.properties.name += &format!(" (as {})", model.names[0]);
        self.properties.on_chip = model.on_chip_kib << 10;
        Some(self)
    }
}

/// With no more alignment than this, the system zeroes large allocations lazily.
fn layout(bytes: usize) -> Result<Layout> {
    Layout::from_size_align(bytes, MAX_ALIGN).map_err(|_| Error::OutOfMemory { bytes: bytes as u128 })
}

impl Backend for Simulator {
    fn properties(&self) -> &Properties {
        &self.properties
    }

    fn compile_service(&self, module: &Module, service: &Listing, _stack: usize) -> Result<Loader> {
        let reason = "the simulator cannot run PTX, and this build of the service is not compiled into the program";
        let linked = module.linked(service).ok_or_else(|| module.refuse(reason))?;
        Ok(Box::new(move || Ok(Box::new(linked))))
    }

    fn compile_kernel(&self, module: &Module, _name: &str) -> Result<Loader> {
        Err(module.refuse("the simulator cannot run plain PTX or a cubin"))
    }

    unsafe fn launch(&self, _: &Function, _: LaunchShape, _: &[Vec<u8>]) -> Result<()> {
        unreachable!("the simulator loads no plain kernels")
    }

    fn await_launches(&self) -> Result<()> {
        Ok(())
    }

    fn service_resources(&self, saved_bytes: usize) -> Result<Arc<dyn ServiceResources>> {
        let (queue, leases) = mpsc::channel();
        let seed = self.seed;
        let progress = Arc::new(Progress::default());
        let thread = std::thread::Builder::new().name("dwell-simulator".into());
        let shared = progress.clone();
        thread.spawn(move || serve(&leases, seed, &shared)).map_err(Error::system("start the simulator's thread"))?;
        let saved = Box::leak(bytemuck::zeroed_slice_box::<CacheLine>(saved_bytes.div_ceil(size_of::<CacheLine>())))
            .as_ptr() as u64;
        let mailbox = NonNull::from(Box::leak(bytemuck::zeroed_box::<ServiceMailbox>()));
        let addresses = Addresses { mailbox, saved, saved_bytes };
        Ok(Arc::new(SimulatedResources { addresses, queue, progress }))
    }

    fn alloc(&self, _: MemorySpace, bytes: usize) -> Result<u64> {
        // SAFETY: the size is not 0.
        match unsafe { alloc::alloc_zeroed(layout(bytes)?) } as u64 {
            0 => Err(Error::OutOfMemory { bytes: bytes as u128 }),
            address => Ok(address),
        }
    }

    unsafe fn free(&self, _: MemorySpace, address: u64, bytes: usize) {
        // SAFETY: `alloc` used the same layout, and `Backend::free` requires that nothing uses the allocation.
        unsafe { alloc::dealloc(address as *mut u8, layout(bytes).expect("it was allocated")) }
    }

    unsafe fn pin(&self, _: u64, _: usize) -> Result<()> {
        Ok(())
    }

    unsafe fn unpin(&self, _: u64) {}

    unsafe fn clear(&self, address: u64, bytes: usize) -> Result<()> {
        // SAFETY: simulated device memory is host memory, and `Backend::clear` requires sole use of these bytes.
        unsafe { (address as *mut u8).write_bytes(0, bytes) };
        Ok(())
    }

    fn extent(&self, address: u64) -> Result<Option<usize>> {
        Ok((address != 0).then_some(usize::MAX))
    }

    fn release(&self, owner: ForeignOwner) {
        drop(owner);
    }

    unsafe fn is_stream_idle(&self, _stream: usize) -> Result<bool> {
        Ok(true)
    }

    unsafe fn upload(&self, to: u64, from: &[u8]) -> Result<()> {
        // SAFETY: simulated device memory is host memory, and `Backend::upload` requires sole use of these bytes.
        unsafe { ptr::copy_nonoverlapping(from.as_ptr(), to as *mut u8, from.len()) };
        Ok(())
    }

    unsafe fn download(&self, to: &mut [u8], from: u64) -> Result<()> {
        // SAFETY: simulated device memory is host memory, and `Backend::download` requires that nothing writes it.
        unsafe { ptr::copy_nonoverlapping(from as *const u8, to.as_mut_ptr(), to.len()) };
        Ok(())
    }
}

/// The unit of a service's device memory, which is aligned as the control block needs.
#[derive(Clone, Copy, bytemuck::Zeroable)]
#[repr(C, align(128))]
struct CacheLine([u8; 128]);

#[derive(Default)]
struct Progress {
    unfinished: AtomicUsize,
    failure: OnceLock<Error>,
}

/// One simulated service's memory, and the queue of the thread that runs its leases.
struct SimulatedResources {
    addresses: Addresses,
    queue: mpsc::Sender<(Linked, LeaseParams)>,
    progress: Arc<Progress>,
}

/// The simulated blocks of one service, which the code that built them frees.
struct MachineHandle(NonNull<c_void>, Linked);

impl MachineHandle {
    fn build(service: Linked, workers: usize, seed: Option<u64>) -> Result<Self> {
        let built = NonNull::new((service.build)(workers, seed.as_ref())).map(|built| Self(built, service));
        let reason = "the system has no memory or mappings left";
        built.ok_or_else(|| Error::System { what: "make stacks for the lanes", reason: reason.into() })
    }

    fn is_of_same_library(&self, service: Linked) -> bool {
        ptr::fn_addr_eq(self.1.scrap, service.scrap)
    }

    /// `service` must have this machine's shape, and `lease` be as the supervisor requires.
    unsafe fn run(self, service: Linked, lease: &LeaseParams) -> Result<Self> {
        // SAFETY: `build` made the machine, and `run` requires a service of its shape and a valid lease.
        if unsafe { (service.run)(self.0.as_ptr(), lease) } {
            return Ok(self);
        }
        // Its lanes are still suspended.
        std::mem::forget(self);
        Err(Error::System {
            what: "run a lease",
            reason: "the simulator has panicked, or has no memory for stacks".into(),
        })
    }
}

impl Drop for MachineHandle {
    fn drop(&mut self) {
        // SAFETY: the same code built it.
        unsafe { (self.1.scrap)(self.0.as_ptr()) }
    }
}

fn serve(leases: &mpsc::Receiver<(Linked, LeaseParams)>, seed: Option<u64>, progress: &Progress) {
    let unless_failed =
        |machine: Result<MachineHandle>| machine.map_err(|error| drop(progress.failure.set(error))).ok();
    let mut machine = None::<MachineHandle>;
    for (service, lease) in leases {
        // An upgrade can bring code from another library, which cannot run this one's machine. No state lives in a machine
        // between leases.
        if lease.number == 0 || machine.as_ref().is_some_and(|machine| !machine.is_of_same_library(service)) {
            machine = unless_failed(MachineHandle::build(service, lease.workers as usize, seed));
        }
        // SAFETY: `ServiceResources::launch` requires a valid lease, and an upgrade keeps the shape.
        machine = machine.and_then(|machine| unless_failed(unsafe { machine.run(service, &lease) }));
        progress.unfinished.fetch_sub(1, Ordering::Release);
    }
}

impl ServiceResources for SimulatedResources {
    fn addresses(&self) -> Addresses {
        self.addresses
    }

    unsafe fn launch(&self, service: &Function, lease: LeaseParams, _landing: usize) -> Result<()> {
        self.progress.unfinished.fetch_add(1, Ordering::Relaxed);
        let service = *service.downcast_ref().expect("the simulator loaded it");
        let ended = |_| Error::System { what: "launch a lease", reason: "the simulator's thread has ended".into() };
        self.queue.send((service, lease)).map_err(ended)
    }

    fn is_idle(&self) -> Result<bool> {
        let idle = self.progress.unfinished.load(Ordering::Acquire) == 0;
        self.progress.failure.get().cloned().map_or(Ok(idle), Err)
    }
}

impl Drop for SimulatedResources {
    fn drop(&mut self) {
        let lines = self.addresses.saved_bytes.div_ceil(size_of::<CacheLine>());
        let saved = ptr::slice_from_raw_parts_mut(self.addresses.saved as *mut CacheLine, lines);
        // SAFETY: both were leaked from boxes, and a keeper holds the resources until the last lease has ended.
        unsafe {
            drop(Box::from_raw(self.addresses.mailbox.as_ptr()));
            drop(Box::from_raw(saved));
        }
    }
}
