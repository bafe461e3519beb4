//! Binds the driver late, so that one binary starts with or without it.
//!
//! cust links against an empty `libcuda`. The functions here take the driver's names, and forward
//! to the real library once it has been opened. Those names are hidden symbols: a dynamic library that
//! exported them would take over the driver calls of every other library in the process.

use std::cell::Cell;
use std::ffi::{c_char, c_int, c_uint, c_void};
use std::sync::{LazyLock, OnceLock};

use cust::sys::{self, *};
use libloading::Library;

static DRIVER: LazyLock<Result<Library, String>> = LazyLock::new(|| {
    // SAFETY: the driver's initialisers are meant to run at any time.
    unsafe { Library::new("libcuda.so.1") }
        .map_err(|error| format!("the NVIDIA driver is not installed ({})", crate::error::cause(&error)))
});

thread_local! {
    static LAST_CODE: Cell<u32> = const { Cell::new(0) };
    static CALLS: Cell<u64> = const { Cell::new(0) };
}

/// Opens the driver, or says why there is none.
pub fn open() -> Result<(), String> {
    DRIVER.as_ref().map(drop).map_err(Clone::clone)
}

/// What this thread's last call really returned.
pub fn last_code() -> u32 {
    LAST_CODE.get()
}

/// For tests: how many driver calls this thread has made through dwell.
pub fn driver_calls_on_this_thread() -> u64 {
    CALLS.get()
}

/// cust's `CUresult` is an enum from CUDA 11.4, so a newer code in it would be undefined behaviour.
fn known(code: u32) -> CUresult {
    LAST_CODE.set(code);
    CALLS.set(CALLS.get() + 1);
    match code {
        0..=8 | 34 | 100..=102 | 200..=202 | 205..=224 | 300..=304 | 400 | 401 | 500 | 600 | 700..=705
        // SAFETY: these are the enum's values.
        | 708..=720 | 800..=809 | 900..=911 => unsafe { std::mem::transmute::<u32, CUresult>(code) },
        _ => CUresult::CUDA_ERROR_UNKNOWN,
    }
}

#[cfg(target_arch = "x86_64")]
macro_rules! jump {
    () => {
        "jmp {}"
    };
}

#[cfg(target_arch = "aarch64")]
macro_rules! jump {
    () => {
        "b {}"
    };
}

macro_rules! forward {
    ($($name:ident($($argument:ident: $ty:ty),*);)*) => {$(
        // Rust cannot hide a symbol that it does not mangle.
        std::arch::global_asm!(
            concat!(".pushsection .text.", stringify!($name), ",\"ax\"\n.balign 4"),
            concat!(".globl ", stringify!($name), "\n.hidden ", stringify!($name)),
            concat!(".type ", stringify!($name), ",@function\n", stringify!($name), ":"),
            jump!(),
            ".popsection",
            sym $name,
        );

        #[allow(non_snake_case)]
        unsafe extern "C" fn $name($($argument: $ty),*) -> CUresult {
            type Real = unsafe extern "C" fn($($ty),*) -> u32;
            const _: unsafe extern "C" fn($($ty),*) -> CUresult = sys::$name;
            static REAL: OnceLock<Option<Real>> = OnceLock::new();
            // SAFETY: the signature is cust's, as the constant checks, and the library is never closed.
            let real = REAL.get_or_init(|| unsafe { Some(*DRIVER.as_ref().ok()?.get(stringify!($name)).ok()?) });
            // SAFETY: this function stands in for the driver's own, and has the same contract.
            known(real.map_or(CUresult::CUDA_ERROR_SHARED_OBJECT_SYMBOL_NOT_FOUND as u32, |real| unsafe { real($($argument),*) }))
        }
    )*};
}

forward! {
    cuInit(flags: c_uint);
    cuDriverGetVersion(version: *mut c_int);
    cuDeviceGetCount(count: *mut c_int);
    cuDeviceGet(device: *mut CUdevice, ordinal: c_int);
    cuDeviceGetName(name: *mut c_char, len: c_int, device: CUdevice);
    cuDeviceGetAttribute(value: *mut c_int, attribute: CUdevice_attribute, device: CUdevice);
    cuDevicePrimaryCtxRetain(context: *mut CUcontext, device: CUdevice);
    cuCtxCreate_v2(context: *mut CUcontext, flags: c_uint, device: CUdevice);
    cuCtxDestroy_v2(context: CUcontext);
    cuCtxPushCurrent_v2(context: CUcontext);
    cuCtxPopCurrent_v2(context: *mut CUcontext);
    cuCtxGetLimit(value: *mut usize, limit: CUlimit);
    cuCtxSetLimit(limit: CUlimit, value: usize);
    cuCtxGetStreamPriorityRange(least: *mut c_int, greatest: *mut c_int);
    cuThreadExchangeStreamCaptureMode(mode: *mut CUstreamCaptureMode);
    cuStreamCreateWithPriority(stream: *mut CUstream, flags: c_uint, priority: c_int);
    cuStreamQuery(stream: CUstream);
    cuStreamSynchronize(stream: CUstream);
    cuMemAlloc_v2(address: *mut CUdeviceptr, bytes: usize);
    cuMemFree_v2(address: CUdeviceptr);
    cuMemHostAlloc(address: *mut *mut c_void, bytes: usize, flags: c_uint);
    cuMemFreeHost(address: *mut c_void);
    cuMemHostRegister_v2(address: *mut c_void, bytes: usize, flags: c_uint);
    cuMemHostGetDevicePointer_v2(on_device: *mut CUdeviceptr, address: *mut c_void, flags: c_uint);
    cuMemHostUnregister(address: *mut c_void);
    cuMemsetD8Async(to: CUdeviceptr, value: u8, bytes: usize, stream: CUstream);
    cuMemcpyHtoDAsync_v2(to: CUdeviceptr, from: *const c_void, bytes: usize, stream: CUstream);
    cuMemcpyDtoHAsync_v2(to: *mut c_void, from: CUdeviceptr, bytes: usize, stream: CUstream);
    cuPointerGetAttributes(count: c_uint, asked: *mut CUpointer_attribute, answers: *mut *mut c_void, address: CUdeviceptr);
    cuLinkCreate_v2(count: c_uint, options: *mut CUjit_option, values: *mut *mut c_void, link: *mut CUlinkState);
    cuLinkAddData_v2(
        link: CUlinkState, kind: CUjitInputType, data: *mut c_void, bytes: usize, name: *const c_char,
        count: c_uint, options: *mut CUjit_option, values: *mut *mut c_void
    );
    cuLinkComplete(link: CUlinkState, cubin: *mut *mut c_void, bytes: *mut usize);
    cuLinkDestroy(link: CUlinkState);
    cuModuleLoadData(module: *mut CUmodule, image: *const c_void);
    cuModuleGetGlobal_v2(address: *mut CUdeviceptr, bytes: *mut usize, module: CUmodule, name: *const c_char);
    cuModuleUnload(module: CUmodule);
    cuModuleGetFunction(function: *mut CUfunction, module: CUmodule, name: *const c_char);
    cuFuncGetAttribute(value: *mut c_int, attribute: CUfunction_attribute, function: CUfunction);
    cuFuncSetAttribute(function: CUfunction, attribute: CUfunction_attribute, value: c_int);
    cuLaunchKernel(
        function: CUfunction, grid_x: c_uint, grid_y: c_uint, grid_z: c_uint, x: c_uint, y: c_uint, z: c_uint,
        on_chip: c_uint, stream: CUstream, arguments: *mut *mut c_void, extra: *mut *mut c_void
    );
}

// dwell calls none of these. With them a program can use cust's `Context`, `DeviceBuffer`, `Module` and `Stream`, and
// still need no toolkit.
forward! {
    cuCtxSetCurrent(context: CUcontext);
    cuCtxSynchronize();
    cuDevicePrimaryCtxRelease_v2(device: CUdevice);
    cuGetErrorString(code: CUresult, text: *mut *const c_char);
    cuModuleLoadDataEx(
        module: *mut CUmodule, image: *const c_void, count: c_uint, options: *mut CUjit_option, values: *mut *mut c_void
    );
    cuStreamDestroy_v2(stream: CUstream);
    cuMemsetD8_v2(to: CUdeviceptr, value: u8, bytes: usize);
    cuMemcpyHtoD_v2(to: CUdeviceptr, from: *const c_void, bytes: usize);
    cuMemcpyDtoH_v2(to: *mut c_void, from: CUdeviceptr, bytes: usize);
    cuMemcpyDtoD_v2(to: CUdeviceptr, from: CUdeviceptr, bytes: usize);
}

/// The driver's name for a code, which may be newer than cust.
pub fn name_of(code: u32) -> String {
    type GetName = unsafe extern "C" fn(u32, *mut *const c_char) -> u32;
    let mut name = std::ptr::null();
    // SAFETY: that is the function's signature, and on success it gives a static C string.
    unsafe {
        match DRIVER.as_ref().map(|driver| driver.get::<GetName>("cuGetErrorName")) {
            Ok(Ok(get)) if get(code, &mut name) == 0 => std::ffi::CStr::from_ptr(name).to_string_lossy().into(),
            _ => "an unknown error".into(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_code_becomes_a_valid_variant_and_the_real_one_is_kept() {
        for code in 0..2000 {
            let result = known(code);
            assert!(format!("{result:?}").starts_with("CUDA_") && last_code() == code);
            assert!(result as u32 == code || result == CUresult::CUDA_ERROR_UNKNOWN);
        }
    }
}
