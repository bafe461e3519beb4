//! What NVIDIA's driver says of this machine. It makes no context, so it disturbs no running program.

use std::ffi::{CStr, c_char, c_int};

use anyhow::{Context, Result, ensure};
use libloading::Library;

/// Numbers of the driver's device attributes.
const WATCHDOG: c_int = 17;
const COMPUTE_MODE: c_int = 20;
const MAJOR: c_int = 75;
const MINOR: c_int = 76;
/// The compute mode in which no process may use the GPU.
const PROHIBITED: c_int = 2;

pub struct Driver(Library);

pub struct Gpu {
    pub name: String,
    pub sm: c_int,
    pub has_watchdog: bool,
    pub is_prohibited: bool,
}

/// Calls a function of the driver, whose parameters must have these types.
macro_rules! call {
    ($driver:expr, $name:ident($($argument:expr => $ty:ty),*)) => {{
        let function = $driver.0.get::<unsafe extern "C" fn($($ty),*) -> c_int>(stringify!($name));
        let code = function.context(concat!("the driver lacks ", stringify!($name)))?($($argument),*);
        ensure!(code == 0, "{} failed with code {code}", stringify!($name));
    }};
}

impl Driver {
    pub fn open() -> Option<Self> {
        // SAFETY: the driver's initialisers are meant to run at any time.
        unsafe { Library::new("libcuda.so.1") }.ok().map(Self)
    }

    /// The newest CUDA that it runs, such as `(13, 0)`.
    pub fn version(&self) -> Result<(c_int, c_int)> {
        let mut version = 0;
        // SAFETY: that is its signature.
        unsafe { call!(self, cuDriverGetVersion(&mut version => &mut c_int)) };
        Ok((version / 1000, version % 1000 / 10))
    }

    pub fn gpus(&self) -> Result<Vec<Gpu>> {
        let mut count = 0;
        // SAFETY: those are their signatures.
        unsafe {
            call!(self, cuInit(0 => c_int));
            call!(self, cuDeviceGetCount(&mut count => &mut c_int));
        }
        (0..count).map(|ordinal| self.gpu(ordinal)).collect()
    }

    fn gpu(&self, ordinal: c_int) -> Result<Gpu> {
        let mut device = 0;
        let mut name = [0u8; 256];
        // SAFETY: those are their signatures, and the name's last byte stays zero.
        unsafe {
            call!(self, cuDeviceGet(&mut device => &mut c_int, ordinal => c_int));
            call!(self, cuDeviceGetName(name.as_mut_ptr().cast() => *mut c_char, 255 => c_int, device => c_int));
        }
        let get = |attribute| {
            let mut value = 0;
            // SAFETY: that is its signature.
            unsafe { call!(self, cuDeviceGetAttribute(&mut value => &mut c_int, attribute => c_int, device => c_int)) };
            Ok(value)
        };
        Ok(Gpu {
            name: CStr::from_bytes_until_nul(&name)?.to_string_lossy().into(),
            sm: get(MAJOR)? * 10 + get(MINOR)?,
            has_watchdog: get(WATCHDOG)? != 0,
            is_prohibited: get(COMPUTE_MODE)? == PROHIBITED,
        })
    }
}
