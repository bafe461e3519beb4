//! The simulator: a thread for each service, running the same supervisor as a GPU does.

use std::alloc::{self, Layout};
use std::ffi::c_void;
use std::ptr::{self, NonNull};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock, mpsc};

use dwell_gpu::__private::Linked;
use dwell_shared::mailbox::{Lease, Mailbox};
use dwell_shared::manifest::MAX_ALIGN;
use dwell_shared::module::Listing;

use super::{Addresses, Backend, Berth, Facts, Function, Loader, Owner, Shape, Space};
use crate::{Error, Module, Result};

pub struct Simulator {
    facts: Facts,
    seed: Option<u64>,
}

/// The GPUs that it can imitate: the names of each kind, and the KiB on chip that a block can have.
const GPUS: [(&[&str], usize); 8] = [
    (&["sm_70", "v100"], 96),
    (&["sm_75", "t4"], 64),
    (&["sm_80", "a100"], 163),
    (&["sm_86", "a10", "rtx3090"], 99),
    (&["sm_89", "l4", "l40", "rtx4090"], 99),
    (&["sm_90", "h100", "h200"], HOPPER_KIB),
    (&["sm_100", "b200"], 227),
    (&["sm_120", "rtx5090"], 99),
];
const HOPPER_KIB: usize = 227;

/// Their names, for a message.
pub fn known_gpus() -> String {
    GPUS.map(|(names, _)| names).concat().join(", ")
}

impl Simulator {
    /// With a seed it is strict. It has Hopper's on-chip memory.
    pub fn new(seed: Option<u64>) -> Self {
        let facts = Facts {
            name: seed.map_or("the simulator".into(), |seed| format!("the strict simulator, with seed {seed}")),
            simulated: true,
            launches_block: false,
            sanitized: false,
            on_chip: HOPPER_KIB << 10,
            blocks: 4,
            services: 4,
            queues: usize::MAX,
        };
        Self { facts, seed }
    }

    /// Gives it the on-chip memory of a GPU, if it knows that name.
    pub fn imitating(mut self, gpu: &str) -> Option<Self> {
        let (names, kib) = GPUS.iter().find(|(names, _)| names.iter().any(|name| name.eq_ignore_ascii_case(gpu)))?;
        self.facts.name += &format!(" (as {})", names[0]);
        self.facts.on_chip = kib << 10;
        Some(self)
    }
}

/// With no more alignment than this, the system zeroes large allocations lazily.
fn layout(bytes: usize) -> Result<Layout> {
    Layout::from_size_align(bytes, MAX_ALIGN).map_err(|_| Error::OutOfMemory { bytes: bytes as u128 })
}

impl Backend for Simulator {
    fn facts(&self) -> &Facts {
        &self.facts
    }

    fn compile_service(&self, module: &Module, service: &Listing, _stack: usize) -> Result<Loader> {
        let reason = "the simulator cannot run PTX, and this build of the service is not compiled into the program";
        let linked = module.linked(service).ok_or_else(|| module.refuse(reason))?;
        Ok(Box::new(move || Ok(Box::new(linked))))
    }

    fn compile_kernel(&self, module: &Module, _name: &str) -> Result<Loader> {
        Err(module.refuse("the simulator cannot run plain PTX or a cubin"))
    }

    unsafe fn launch(&self, _: &Function, _: Shape, _: &[Vec<u8>]) -> Result<()> {
        unreachable!("the simulator loads no plain kernels")
    }

    fn await_launches(&self) -> Result<()> {
        Ok(())
    }

    fn berth(&self, saved_bytes: usize) -> Result<Arc<dyn Berth>> {
        let (queue, leases) = mpsc::channel();
        let (seed, progress) = (self.seed, Arc::new(Progress::default()));
        let thread = std::thread::Builder::new().name("dwell-simulator".into());
        let shared = progress.clone();
        thread.spawn(move || serve(&leases, seed, &shared)).map_err(Error::system("start the simulator's thread"))?;
        let saved =
            Box::leak(bytemuck::zeroed_slice_box::<Line>(saved_bytes.div_ceil(size_of::<Line>()))).as_ptr() as u64;
        let mailbox = NonNull::from(Box::leak(bytemuck::zeroed_box::<Mailbox>()));
        let addresses = Addresses { mailbox, saved, saved_bytes };
        Ok(Arc::new(Thread { addresses, queue, progress }))
    }

    fn alloc(&self, _: Space, bytes: usize) -> Result<u64> {
        // SAFETY: the size is not 0.
        match unsafe { alloc::alloc_zeroed(layout(bytes)?) } as u64 {
            0 => Err(Error::OutOfMemory { bytes: bytes as u128 }),
            address => Ok(address),
        }
    }

    unsafe fn free(&self, _: Space, address: u64, bytes: usize) {
        // SAFETY: `alloc` used the same layout, and the caller says that nothing uses the allocation.
        unsafe { alloc::dealloc(address as *mut u8, layout(bytes).expect("it was allocated")) }
    }

    unsafe fn clear(&self, address: u64, bytes: usize) -> Result<()> {
        // SAFETY: the caller vouches for the memory.
        unsafe { (address as *mut u8).write_bytes(0, bytes) };
        Ok(())
    }

    fn extent(&self, address: u64) -> Result<Option<usize>> {
        Ok((address != 0).then_some(usize::MAX))
    }

    fn release(&self, owner: Owner) {
        drop(owner);
    }

    unsafe fn is_stream_idle(&self, _stream: usize) -> Result<bool> {
        Ok(true)
    }

    unsafe fn upload(&self, to: u64, from: &[u8]) -> Result<()> {
        // SAFETY: the caller vouches for `to`.
        unsafe { ptr::copy_nonoverlapping(from.as_ptr(), to as *mut u8, from.len()) };
        Ok(())
    }

    unsafe fn download(&self, to: &mut [u8], from: u64) -> Result<()> {
        // SAFETY: the caller vouches for `from`.
        unsafe { ptr::copy_nonoverlapping(from as *const u8, to.as_mut_ptr(), to.len()) };
        Ok(())
    }
}

/// The unit of a berth's device memory, which is aligned as the hub needs.
#[derive(Clone, Copy, bytemuck::Zeroable)]
#[repr(C, align(128))]
struct Line([u8; 128]);

#[derive(Default)]
struct Progress {
    unfinished: AtomicUsize,
    failure: OnceLock<Error>,
}

struct Thread {
    addresses: Addresses,
    queue: mpsc::Sender<(Linked, Lease)>,
    progress: Arc<Progress>,
}

/// The simulated blocks of one service, which the code that built them frees.
struct Machine(NonNull<c_void>, Linked);

impl Machine {
    fn build(service: Linked, workers: usize, seed: Option<u64>) -> Result<Self> {
        let built = NonNull::new((service.build)(workers, seed.as_ref())).map(|built| Self(built, service));
        let reason = "the system has no memory or mappings left";
        built.ok_or_else(|| Error::System { what: "make stacks for the lanes", reason: reason.into() })
    }

    /// `service` must have this machine's shape, and `lease` be as the supervisor requires.
    unsafe fn run(self, service: Linked, lease: &Lease) -> Result<Self> {
        // SAFETY: the caller's promise.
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

impl Drop for Machine {
    fn drop(&mut self) {
        // SAFETY: the same code built it.
        unsafe { (self.1.scrap)(self.0.as_ptr()) }
    }
}

fn serve(leases: &mpsc::Receiver<(Linked, Lease)>, seed: Option<u64>, progress: &Progress) {
    let unless_failed = |machine: Result<Machine>| machine.map_err(|error| drop(progress.failure.set(error))).ok();
    let mut machine = None;
    for (service, lease) in leases {
        if lease.number == 0 {
            machine = unless_failed(Machine::build(service, lease.workers as usize, seed));
        }
        // SAFETY: the caller of `launch` vouched for the lease, and an upgrade keeps the shape.
        machine = machine.and_then(|machine| unless_failed(unsafe { machine.run(service, &lease) }));
        progress.unfinished.fetch_sub(1, Ordering::Release);
    }
}

impl Berth for Thread {
    fn addresses(&self) -> Addresses {
        self.addresses
    }

    unsafe fn launch(&self, service: &Function, lease: Lease) -> Result<()> {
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

impl Drop for Thread {
    fn drop(&mut self) {
        // SAFETY: a keeper holds its berth until the last lease has ended.
        unsafe {
            drop(Box::from_raw(self.addresses.mailbox.as_ptr()));
            let lines = self.addresses.saved_bytes.div_ceil(size_of::<Line>());
            drop(Box::from_raw(ptr::slice_from_raw_parts_mut(self.addresses.saved as *mut Line, lines)));
        }
    }
}
