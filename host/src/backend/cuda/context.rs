//! Opening a GPU, and binding its context to whichever thread needs it.

use std::ptr;
use std::sync::OnceLock;

use cust::device::{Device, DeviceAttribute};
use cust::sys::{self, CUcontext, CUresult, CUstream, CUstreamCaptureMode};

use super::binding;
use crate::backend::Properties;
use crate::{Error, Result, exit};

/// Calls the driver, and turns a failure into an error that names the call.
macro_rules! driver {
    ($name:ident($($argument:expr),* $(,)?)) => {
        match cust::sys::$name($($argument),*) {
            cust::sys::CUresult::CUDA_SUCCESS => Ok(()),
            _ => Err($crate::backend::cuda::context::failure(stringify!($name))),
        }
    };
}
pub(super) use driver;

/// The error of the driver call that this thread has just made.
pub fn failure(call: &'static str) -> Error {
    let code = binding::last_code();
    Error::Driver { call, code, name: binding::name_of(code) }
}

/// A driver handle. The driver lets any thread use one.
#[derive(Clone, Copy)]
pub struct RawHandle<T>(pub T);

// SAFETY: the driver lets any thread use its handles.
unsafe impl<T> Send for RawHandle<*mut T> {}
// SAFETY: the driver serialises concurrent uses of a handle itself.
unsafe impl<T> Sync for RawHandle<*mut T> {}

const MOST_QUEUES: usize = 32;

/// The hardware queues that a context has with this value of `CUDA_DEVICE_MAX_CONNECTIONS`.
fn hardware_queues(setting: Option<&str>) -> usize {
    setting.and_then(|text| text.parse().ok()).filter(|&count| count > 0).unwrap_or(8).min(MOST_QUEUES)
}

pub struct CudaContext {
    raw: RawHandle<CUcontext>,
    ordinal: u32,
    private: bool,
    /// Any of its streams.
    probe: OnceLock<RawHandle<CUstream>>,
    pub properties: Properties,
    /// The compute capability, such as 90.
    pub sm: u32,
}

impl CudaContext {
    pub fn open(ordinal: u32, private: bool) -> Result<Self> {
        let absent = |reason: String| match std::env::var_os("CUDA_VISIBLE_DEVICES") {
            Some(visible) => Error::NoDevice { reason: format!("{reason}, with CUDA_VISIBLE_DEVICES={visible:?}") },
            None => Error::NoDevice { reason },
        };
        cust::init(cust::CudaFlags::empty()).map_err(|_| absent(failure("cuInit").to_string()))?;
        let count = Device::num_devices().map_err(|_| failure("cuDeviceGetCount"))?;
        if ordinal >= count {
            return Err(absent(format!("cuda:{ordinal} was asked for, and the driver shows {count} GPUs")));
        }
        let device = Device::get_device(ordinal).map_err(|_| failure("cuDeviceGet"))?;
        let name = device.name().map_err(|_| failure("cuDeviceGetName"))?;
        let get = |attribute| device.get_attribute(attribute).map_err(|_| failure("cuDeviceGetAttribute"));
        let sm =
            (get(DeviceAttribute::ComputeCapabilityMajor)? * 10 + get(DeviceAttribute::ComputeCapabilityMinor)?) as u32;
        if sm < 70 {
            return Err(absent(format!("{name} is sm_{sm}, and dwell needs sm_70 or newer")));
        }
        let blocks = get(DeviceAttribute::MultiprocessorCount)? as usize;
        let services = blocks.min(MOST_QUEUES);
        let queues = hardware_queues(std::env::var("CUDA_DEVICE_MAX_CONNECTIONS").ok().as_deref());

        let mut raw = ptr::null_mut();
        let mut on_chip = 0;
        // SAFETY: the pointers are to locals. cust's own `Context` would change the thread's current one.
        unsafe {
            let opt_in = sys::CUdevice_attribute::CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN;
            driver!(cuDeviceGetAttribute(&mut on_chip, opt_in, device.as_raw()))?;
            if private {
                driver!(cuCtxCreate_v2(&mut raw, 0, device.as_raw()))?;
                driver!(cuCtxPopCurrent_v2(&mut raw))?;
            } else {
                driver!(cuDevicePrimaryCtxRetain(&mut raw, device.as_raw()))?;
            }
        }
        let launches_block = std::env::var("CUDA_LAUNCH_BLOCKING").is_ok_and(|value| value == "1");
        let sanitized = std::fs::read_to_string("/proc/self/maps").is_ok_and(|maps| maps.contains("/libsanitizer-"));
        let on_chip = on_chip as usize;
        let properties = Properties {
            name,
            simulated: false,
            is_attached: false,
            ordinal: Some(ordinal),
            launches_block,
            sanitized,
            overlaps_polls: sm == 90 && std::env::var_os("DWELL_DIRECT_POLLS").is_none_or(|value| value != "1"),
            on_chip,
            blocks,
            services,
            queues,
        };
        Ok(Self { raw: RawHandle(raw), ordinal, private, probe: OnceLock::new(), properties, sm })
    }

    /// Runs driver calls in this context, and leaves the thread as it was. In relaxed mode they do not
    /// spoil a graph that another library is capturing.
    pub fn with<T>(&self, calls: impl FnOnce() -> Result<T>) -> Result<T> {
        let _running = exit::hold_off()?;
        let mut mode = CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED;
        // SAFETY: the context is alive, and the pointers are to locals.
        unsafe {
            driver!(cuCtxPushCurrent_v2(self.raw.0))?;
            sys::cuThreadExchangeStreamCaptureMode(&mut mode);
            let result = calls().map_err(|error| self.loss().unwrap_or(error));
            sys::cuThreadExchangeStreamCaptureMode(&mut mode);
            sys::cuCtxPopCurrent_v2(&mut ptr::null_mut());
            result
        }
    }

    /// The sticky error that has killed the context, if any. Only such an error makes a query fail, so
    /// this knows codes of any age. The context must be current.
    fn loss(&self) -> Option<Error> {
        // SAFETY: the stream is of this context.
        let answer = unsafe { sys::cuStreamQuery(self.probe.get()?.0) };
        let code = binding::last_code();
        let is_alive = matches!(answer, CUresult::CUDA_SUCCESS | CUresult::CUDA_ERROR_NOT_READY);
        (!is_alive).then(|| Error::DeviceLost { code, name: binding::name_of(code) })
    }

    /// The newest CUDA that the driver supports, such as 13000.
    pub fn driver_version(&self) -> Result<u32> {
        let mut version = 0;
        // SAFETY: the pointer is to a local.
        self.with(|| unsafe { driver!(cuDriverGetVersion(&mut version)) })?;
        Ok(version as u32)
    }

    /// Whether a stream has finished its work. It must be of this context.
    pub unsafe fn is_idle(&self, stream: RawHandle<CUstream>) -> Result<bool> {
        // SAFETY: `is_idle` requires a stream of this context, which `with` makes current.
        self.with(|| match unsafe { sys::cuStreamQuery(stream.0) } {
            CUresult::CUDA_SUCCESS => Ok(true),
            CUresult::CUDA_ERROR_NOT_READY => Ok(false),
            _ => Err(failure("cuStreamQuery")),
        })
    }

    /// The bytes from `address` to the end of its allocation, if this context can reach that.
    pub fn extent(&self, address: u64) -> Result<Option<usize>> {
        use sys::CUpointer_attribute::*;
        let mut asked = [
            CU_POINTER_ATTRIBUTE_CONTEXT,
            CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
            CU_POINTER_ATTRIBUTE_RANGE_START_ADDR,
            CU_POINTER_ATTRIBUTE_RANGE_SIZE,
        ];
        let mut context: CUcontext = ptr::null_mut();
        let mut ordinal = 0u32;
        let mut start = 0u64;
        let mut bytes = 0usize;
        let mut answers =
            [(&raw mut context).cast(), (&raw mut ordinal).cast(), (&raw mut start).cast(), (&raw mut bytes).cast()];
        // SAFETY: each answer has its attribute's type. An unknown address is no error, and gets no range.
        self.with(|| unsafe { driver!(cuPointerGetAttributes(4, asked.as_mut_ptr(), answers.as_mut_ptr(), address)) })?;
        // Pooled and virtual memory belongs to no context.
        let is_ours = ordinal == self.ordinal && (context.is_null() || context == self.raw.0);
        let left = address.checked_sub(start).and_then(|offset| bytes.checked_sub(offset as usize));
        Ok(left.filter(|&left| is_ours && left > 0))
    }

    /// Gives every thread of this context at least this many bytes of stack. It blocks if that is more than they have.
    pub fn ensure_stack(&self, bytes: usize) -> Result<()> {
        let mut current = 0;
        // SAFETY: the pointer is to a local.
        self.with(|| unsafe {
            driver!(cuCtxGetLimit(&mut current, sys::CUlimit::CU_LIMIT_STACK_SIZE))?;
            if current < bytes { driver!(cuCtxSetLimit(sys::CUlimit::CU_LIMIT_STACK_SIZE, bytes)) } else { Ok(()) }
        })
    }

    /// A stream that lives as long as the context. It does not wait for the legacy stream, and has the
    /// highest priority so that foreign blocks do not take a service's place at a hand-off.
    pub fn stream(&self) -> Result<RawHandle<CUstream>> {
        let mut stream = ptr::null_mut();
        let mut highest = 0;
        // SAFETY: the pointers are to locals. cust's own `Stream` drops the flag.
        self.with(|| unsafe {
            driver!(cuCtxGetStreamPriorityRange(&mut 0, &mut highest))?;
            driver!(cuStreamCreateWithPriority(
                &mut stream,
                sys::CUstream_flags::CU_STREAM_NON_BLOCKING as u32,
                highest
            ))
        })?;
        self.probe.get_or_init(|| RawHandle(stream));
        Ok(RawHandle(stream))
    }
}

impl Drop for CudaContext {
    fn drop(&mut self) {
        // The primary context is other libraries' too, and is kept for good.
        if let (true, Ok(_running)) = (self.private, exit::hold_off()) {
            // SAFETY: everything that uses the context holds it.
            unsafe { sys::cuCtxDestroy_v2(self.raw.0) };
        }
    }
}

/// Says how much memory was missing, if that was the error.
pub fn lacking(bytes: usize) -> impl Fn(Error) -> Error {
    move |error| match error {
        Error::Driver { code, .. } if code == CUresult::CUDA_ERROR_OUT_OF_MEMORY as u32 => {
            Error::OutOfMemory { bytes: bytes as u128 }
        }
        other => other,
    }
}
