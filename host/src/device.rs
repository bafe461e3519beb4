//! Choosing and opening a device.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use dwell_gpu::Service;
use parking_lot::Mutex;

use crate::backend::{Backend, Berth, Function, Loader, sim::Simulator};
use crate::buffer::pinned::Pool;
use crate::janitor::Janitor;
use crate::roster::Roster;
use crate::{Client, Error, Handle, Options, Result};

/// A GPU, or the simulator. Clones are cheap, and any thread can use one.
#[derive(Clone)]
pub struct Device(pub(crate) Arc<Parts>);

pub(crate) struct Parts {
    pub backend: Arc<dyn Backend>,
    pub roster: Arc<Roster>,
    pub spare_berths: Mutex<Vec<Arc<dyn Berth>>>,
    pub pinned: Pool,
    /// Last, so that the janitor's thread is what drops the back end, which can block.
    pub janitor: Janitor,
}

impl Drop for Parts {
    fn drop(&mut self) {
        // SAFETY: every buffer holds its device.
        unsafe { self.pinned.release(&self.janitor) }
    }
}

impl Device {
    /// The device that `DWELL_DEVICE` names (`sim`, `strict:SEED`, `cuda` or `cuda:N`). Without that variable, the
    /// first GPU if there is one, and otherwise the simulator.
    pub fn best() -> Result<Self> {
        match std::env::var_os("DWELL_DEVICE").filter(|name| !name.is_empty()) {
            Some(name) => name.to_string_lossy().parse(),
            None => match Self::cuda(0) {
                Err(Error::NoDevice { .. }) => Self::simulator(),
                other => other,
            },
        }
    }

    /// A GPU, through the primary context that CUDA libraries share. It never falls back.
    pub fn cuda(ordinal: u32) -> Result<Self> {
        // One for each GPU, since an operation must know of every service that it could wait for.
        static OPEN: Mutex<Vec<(u32, Device)>> = Mutex::new(Vec::new());
        let mut open = OPEN.lock();
        if let Some((_, device)) = open.iter().find(|(known, _)| *known == ordinal) {
            return Ok(device.clone());
        }
        let device = Self::new(cuda(ordinal, false)?)?;
        open.push((ordinal, device.clone()));
        Ok(device)
    }

    /// A GPU, through a context of its own. Other libraries cannot stall its services by holding the
    /// driver's lock, but the GPU is time-sliced between the contexts, and buffers are not shared.
    pub fn cuda_private(ordinal: u32) -> Result<Self> {
        Self::new(cuda(ordinal, true)?)
    }

    /// A new simulated device. It runs the same code as a GPU, on the CPU and far slower.
    pub fn simulator() -> Result<Self> {
        Self::new(Arc::new(Simulator::new(None)))
    }

    /// A simulator that looks for bugs. From `seed` it shuffles the lanes' turns, and delays and reorders
    /// words on its bus. Diverged collectives and conflicting accesses end a service as a panic does.
    pub fn strict_simulator(seed: u64) -> Result<Self> {
        Self::new(Arc::new(Simulator::new(Some(seed))))
    }

    fn new(backend: Arc<dyn Backend>) -> Result<Self> {
        let roster = Arc::new(Roster::default());
        let janitor = Janitor::spawn(backend.clone(), roster.clone())?;
        Ok(Self(Arc::new(Parts { backend, roster, spare_berths: Mutex::default(), pinned: Pool::default(), janitor })))
    }

    /// Whether this is the simulator.
    pub fn is_simulator(&self) -> bool {
        self.0.backend.facts().simulated
    }

    /// The most that [`Options::spare_on_chip`] can grant `S` on this device.
    pub fn spare_on_chip<S: Service>(&self) -> usize {
        self.0.backend.facts().on_chip.saturating_sub(S::MANIFEST.on_chip)
    }

    /// The most workers that a service could be started with now.
    pub fn spare_workers(&self) -> usize {
        self.0.roster.free_blocks(self.0.backend.facts()).saturating_sub(1).min(dwell_shared::hub::MAX_SHARES)
    }

    /// Starts a service with the default options, and waits for its `init`.
    pub fn start<S: Service>(&self) -> Result<Client<S>> {
        self.start_with::<S>(Options::new())
    }

    /// Starts a service, and waits for its `init`. Other services keep answering meanwhile.
    pub fn start_with<S: Service>(&self, options: Options) -> Result<Client<S>> {
        Handle::<S>::start(self, options)
    }

    pub(crate) fn load(&self, loader: Loader) -> Result<Arc<Loaded>> {
        let device = self.clone();
        self.0
            .janitor
            .run("loading a module", true, move |_| Ok(Arc::new(Loaded { function: Some(loader()?), device })))
    }

    /// A berth whose saved state can be `bytes` long.
    pub(crate) fn berth(&self, bytes: usize) -> Result<Arc<dyn Berth>> {
        let mut spare = self.0.spare_berths.lock();
        if let Some(i) = spare.iter().position(|berth| berth.addresses().saved_bytes >= bytes) {
            return Ok(spare.swap_remove(i));
        }
        drop(spare);
        // Few sizes make a spare berth likely to fit.
        self.0.janitor.run("pinning a mailbox", true, move |backend| backend.berth(bytes.next_multiple_of(1 << 20)))
    }
}

#[cfg(feature = "cuda")]
fn cuda(ordinal: u32, private: bool) -> Result<Arc<dyn Backend>> {
    Ok(Arc::new(crate::backend::cuda::Cuda::open(ordinal, private)?))
}

#[cfg(not(feature = "cuda"))]
fn cuda(_ordinal: u32, _private: bool) -> Result<Arc<dyn Backend>> {
    Err(Error::NoDevice { reason: "dwell was built without its `cuda` feature".into() })
}

/// Opens `sim`, `strict`, `strict:SEED`, `cuda` or `cuda:N`.
impl FromStr for Device {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let unknown = || Error::DeviceName { name: name.into() };
        match name.split_once(':').unwrap_or((name, "0")) {
            _ if name == "sim" => Self::simulator(),
            ("strict", seed) => Self::strict_simulator(seed.parse().map_err(|_| unknown())?),
            ("cuda", ordinal) => Self::cuda(ordinal.parse().map_err(|_| unknown())?),
            _ => Err(unknown()),
        }
    }
}

/// Equal devices can share buffers.
impl PartialEq for Device {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Device {}

/// The GPU's name, or "the simulator".
impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0.backend.facts().name)
    }
}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Device").field(&self.0.backend.facts().name).finish()
    }
}

/// Loaded code, which the janitor unloads.
pub(crate) struct Loaded {
    function: Option<Function>,
    pub device: Device,
}

impl Loaded {
    pub fn function(&self) -> &Function {
        self.function.as_ref().expect("only `drop` takes it")
    }
}

impl Drop for Loaded {
    fn drop(&mut self) {
        let function = self.function.take();
        self.device.0.janitor.defer(|_| drop(function));
    }
}
