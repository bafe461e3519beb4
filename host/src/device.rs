//! Choosing and opening a device.

use std::fmt;
use std::str::FromStr;
use std::sync::{Arc, Once};

use dwell_gpu::Service;
use parking_lot::Mutex;

use crate::backend::{Backend, Berth, Function, Loader, sim::Simulator};
use crate::buffer::Pools;
use crate::clearance::{Holder, Scope};
use crate::driver_thread::{DriverThread, PATIENCE};
use crate::fork::{self, OpenDevice};
use crate::roster::Roster;
use crate::{Client, Error, Handle, Options, Result};

/// A GPU, or the simulator. Clones are cheap, and any thread can use one.
#[derive(Clone)]
pub struct Device(pub(crate) Arc<Parts>);

pub(crate) struct Parts {
    pub backend: Arc<dyn Backend>,
    pub roster: Arc<Roster>,
    pub spare_berths: Mutex<Vec<Arc<dyn Berth>>>,
    pub pools: Pools,
    /// These come after the back end, so that one of their threads is what drops it, which can block.
    pub copier: DriverThread,
    pub janitor: DriverThread,
    _open: OpenDevice,
}

impl Drop for Parts {
    fn drop(&mut self) {
        // Every buffer holds its device, so all the pieces are idle.
        self.empty_pools();
    }
}

impl Drop for Device {
    fn drop(&mut self) {
        if fork::is_child() {
            std::mem::forget(self.0.clone());
        }
    }
}

impl Device {
    /// The device that `DWELL_DEVICE` names, as [`from_str`](Self::from_str) reads it. Without that variable it is the
    /// first GPU. If that cannot be used it is the simulator, and the reason goes to standard error, once.
    pub fn best() -> Result<Self> {
        static SAY_WHY: Once = Once::new();
        match std::env::var_os("DWELL_DEVICE").filter(|name| !name.is_empty()) {
            Some(name) => name.to_string_lossy().parse(),
            None => match Self::cuda(0) {
                Err(Error::NoDevice { reason }) => {
                    SAY_WHY.call_once(|| {
                        eprintln!("dwell: using the simulator, since {reason}. DWELL_DEVICE=sim chooses it")
                    });
                    Self::simulator()
                }
                other => other,
            },
        }
    }

    /// A GPU, through the primary context that CUDA libraries share. It never falls back.
    pub fn cuda(ordinal: u32) -> Result<Self> {
        // One for each GPU, since an operation must know of every service that it could wait for.
        static OPEN: Mutex<Vec<(u32, Device)>> = Mutex::new(Vec::new());
        // A fork from here on could leave the lock held in the child.
        let _opening = OpenDevice::new()?;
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
        let _opening = OpenDevice::new()?;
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
        let _open = OpenDevice::new()?;
        let roster = Arc::new(Roster::default());
        let janitor = DriverThread::spawn(Holder::Janitor, backend.clone(), roster.clone())?;
        let copier = DriverThread::spawn(Holder::Copier, backend.clone(), roster.clone())?;
        let (spare_berths, pools) = Default::default();
        Ok(Self(Arc::new(Parts { backend, roster, spare_berths, pools, copier, janitor, _open })))
    }

    /// Whether this is the simulator.
    pub fn is_simulator(&self) -> bool {
        self.0.backend.facts().simulated
    }

    /// The most that [`Options::spare_on_chip`] can grant `S` on this device. It is 0 if `S` itself does not fit.
    pub fn spare_on_chip<S: Service>(&self) -> usize {
        self.0.backend.facts().on_chip.saturating_sub(S::MANIFEST.on_chip)
    }

    /// The most workers that a service could be started with now.
    pub fn spare_workers(&self) -> usize {
        if fork::is_child() {
            return 0;
        }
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

    /// Compiles code, on this thread, and has the janitor load it.
    pub(crate) fn load(&self, compile: impl Fn(&dyn Backend) -> Result<Loader>) -> Result<Arc<Loaded>> {
        fork::check()?;
        self.0.with_room(PATIENCE, || {
            let (loader, device) = (compile(&*self.0.backend)?, self.clone());
            let load = move |_: &dyn Backend| Ok(Arc::new(Loaded { function: Some(loader()?), device }));
            self.0.janitor.submit(Scope::All, load).wait("loading a module", PATIENCE)
        })
    }

    /// A berth whose saved state can be `bytes` long. The caller must put it back among the spare ones.
    pub(crate) fn berth(&self, bytes: usize) -> Result<Arc<dyn Berth>> {
        loop {
            let mut spare = self.0.spare_berths.lock();
            if let Some(i) = spare.iter().position(|berth| berth.addresses().saved_bytes >= bytes) {
                return Ok(spare.swap_remove(i));
            }
            drop(spare);
            self.0.with_room(PATIENCE, || {
                let device = self.clone();
                // It becomes a spare one, so that it is not lost if this wait ends first. Few sizes make those likely to fit.
                let make = move |backend: &dyn Backend| {
                    backend.berth(bytes.next_multiple_of(1 << 20)).map(|berth| device.0.spare_berths.lock().push(berth))
                };
                self.0.janitor.submit(Scope::All, make).wait("pinning a mailbox", PATIENCE)
            })?;
        }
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

/// Opens `cuda`, `cuda:N`, `sim`, `strict` or `strict:SEED`.
///
/// `sim:GPU` and `strict:SEED:GPU` give a simulator the on-chip memory of a GPU such as `t4`, `a100` or `sm_86`.
impl FromStr for Device {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let unknown = || Error::DeviceName { name: name.into() };
        let strict = |seed: &str| seed.parse().ok().map(|seed| Simulator::new(Some(seed)));
        let simulator = match name.split(':').collect::<Vec<_>>()[..] {
            ["cuda"] => return Self::cuda(0),
            ["cuda", ordinal] => return Self::cuda(ordinal.parse().map_err(|_| unknown())?),
            ["sim"] => Some(Simulator::new(None)),
            ["sim", gpu] => Simulator::new(None).imitating(gpu),
            ["strict"] => strict("0"),
            ["strict", seed] => strict(seed),
            ["strict", seed, gpu] => strict(seed).and_then(|simulator| simulator.imitating(gpu)),
            _ => None,
        };
        Self::new(Arc::new(simulator.ok_or_else(unknown)?))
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
        if fork::is_child() {
            return std::mem::forget(function);
        }
        self.device.0.janitor.defer(Scope::All, |_| drop(function));
    }
}
