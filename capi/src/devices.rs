//! Opening devices.

use std::ffi::{CStr, CString, c_char, c_void};

use parking_lot::Mutex;
use runtime::__private::Interner;
use runtime::Device;

use crate::handles::{self, Handle};
use crate::pointers::{optional, output};
use crate::status::{DwellStatus, guard};

/// A GPU, or the simulator.
pub struct DwellDevice;

/// A device, and its name, which lasts for good.
#[derive(Clone)]
pub struct Open(pub Device, &'static CStr);

impl Open {
    /// It keeps each different name once, however often a process attaches.
    pub fn new(device: Device) -> Self {
        static NAMES: Interner<&CStr> = Interner::new();
        let name = CString::new(device.to_string()).unwrap_or_default();
        Self(device, NAMES.intern(|known| *known == *name, || Box::leak(name.as_c_str().into())))
    }
}

impl Handle for DwellDevice {
    type Target = Open;
    const NAME: &str = "device";
}

/// Opens `cuda:N`, `sim`, `sim:GPU` or `strict:SEED`. With a null name it opens the one in `DWELL_DEVICE`, or else the first
/// GPU, or else the simulator.
///
/// Libraries that open the same device share it. A GPU is used through its primary context, and no function
/// changes a thread's current one.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn dwell_open(name: *const c_char, device: *mut *mut DwellDevice) -> DwellStatus {
    // Like its context, each stays open for good.
    static OPEN: Mutex<Vec<Open>> = Mutex::new(Vec::new());
    guard(|| {
        // SAFETY: dwell.h requires that `name` is null or a C string, and that `device` can be written.
        let (name, out) = unsafe { (optional(name, "name")?, output(device, "device")?) };
        let device: Device = name.map_or_else(Device::best, str::parse)?;
        let name = device.to_string();
        // Rust gives a new simulator each time, and one GPU for each ordinal.
        let is_same =
            |open: &&Open| if device.is_simulator() { open.1.to_bytes() == name.as_bytes() } else { open.0 == device };
        let mut known = OPEN.lock();
        let open = known.iter().find(is_same).cloned().unwrap_or_else(|| known.push_mut(Open::new(device)).clone());
        out.write(handles::insert(open));
        Ok(())
    })
}

/// Frees a device's handle. Its buffers and services go on.
#[unsafe(no_mangle)]
pub extern "C" fn dwell_close(device: *mut DwellDevice) -> DwellStatus {
    guard(|| handles::remove(device).map(drop))
}

/// Gives a device's name, which lasts for good, and whether it is the simulator.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn dwell_describe(
    device: *mut DwellDevice,
    name: *mut *const c_char,
    is_simulator: *mut bool,
) -> DwellStatus {
    guard(|| {
        // SAFETY: dwell.h requires that each output is null or can be written.
        let (name, is_simulator) = unsafe { (output(name, "name")?, output(is_simulator, "is_simulator")?) };
        let open = handles::get(device)?;
        name.write(open.1.as_ptr());
        is_simulator.write(open.0.is_simulator());
        Ok(())
    })
}

/// Gives CUDA's number for a GPU, or -1 for the simulator and in an attached process.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn dwell_ordinal(device: *mut DwellDevice, ordinal: *mut i32) -> DwellStatus {
    guard(|| {
        // SAFETY: dwell.h requires that `ordinal` is null or can be written.
        let out = unsafe { output(ordinal, "ordinal") }?;
        out.write(runtime::__private::ordinal(&handles::get(device)?.0).map_or(-1, u32::cast_signed));
        Ok(())
    })
}

/// Waits, for a minute at most, until a `cudaStream_t` or `CUstream` has finished its work. Calls after that see
/// what the work wrote. Null is the default stream. The simulator returns at once.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn dwell_await_stream(device: *mut DwellDevice, stream: *mut c_void) -> DwellStatus {
    // SAFETY: dwell.h requires that the stream is null, or live and of this device.
    guard(|| Ok(unsafe { handles::get(device)?.0.await_stream(stream as usize) }?))
}
