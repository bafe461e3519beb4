//! Choosing and opening a device.

use std::fmt;
use std::str::FromStr;
use std::sync::{Arc, Once};

use parking_lot::Mutex;

use crate::backend::{Backend, sim::Simulator};
use crate::driver::DeviceRef;
use crate::fork::OpenDevice;
use crate::{Error, Result};

/// A GPU, or the simulator. Clones are cheap, and any thread can use one. Equal devices can share buffers.
#[derive(Clone)]
pub struct Device(pub(crate) DeviceRef);

impl Device {
    /// The device that `DWELL_DEVICE` names, as [`from_str`](Self::from_str) reads it. Without that variable it is the
    /// first GPU. If that cannot be used it is the simulator, and the reason goes to standard error, once.
    ///
    /// ```
    /// let device = dwell::Device::best()?;
    /// println!("running on {device}");
    /// # Ok::<_, dwell::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// [`Error::DeviceName`] if the variable names no device, or the error of opening the one that it names.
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
    ///
    /// # Errors
    ///
    /// [`Error::NoDevice`] if there is no driver or no such GPU, or it is older than sm_70. [`Error::Forked`] in a process
    /// that was forked while a device was open.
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
    ///
    /// # Errors
    ///
    /// As for [`cuda`](Self::cuda).
    pub fn cuda_private(ordinal: u32) -> Result<Self> {
        let _opening = OpenDevice::new()?;
        Self::new(cuda(ordinal, true)?)
    }

    /// A new simulated device. It runs the same code as a GPU, on the CPU and far slower.
    ///
    /// # Errors
    ///
    /// [`Error::System`] if its threads cannot be started, or [`Error::Forked`].
    pub fn simulator() -> Result<Self> {
        Self::new(Arc::new(Simulator::new(None)))
    }

    /// A simulator that looks for bugs. From `seed` it shuffles the lanes' turns, and delays and reorders
    /// words on its bus. Diverged collectives and conflicting accesses end a service as a panic does.
    ///
    /// # Errors
    ///
    /// As for [`simulator`](Self::simulator).
    pub fn strict_simulator(seed: u64) -> Result<Self> {
        Self::new(Arc::new(Simulator::new(Some(seed))))
    }

    fn new(backend: Arc<dyn Backend>) -> Result<Self> {
        DeviceRef::open(backend).map(Self)
    }

    /// Whether this is the simulator.
    pub fn is_simulator(&self) -> bool {
        self.0.properties().simulated
    }
}

/// CUDA's number for a GPU. The simulator has none.
pub fn ordinal(device: &Device) -> Option<u32> {
    device.0.properties().ordinal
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

impl PartialEq for Device {
    fn eq(&self, other: &Self) -> bool {
        self.0 == other.0
    }
}

impl Eq for Device {}

/// The GPU's name, or "the simulator".
impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0.properties().name)
    }
}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
