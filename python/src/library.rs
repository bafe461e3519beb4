//! The declarations of `dwell.h`. Linking `dwell` itself would give the process a second runtime.

use std::ffi::{c_char, c_void};

pub type Handle = usize;
pub type Status = u32;

pub const OK: Status = 0;
pub const BUSY: Status = 3;
pub const HANDLER: Status = 8;

#[repr(C)]
pub struct Setting(pub u32, pub u64);

#[repr(C)]
pub struct Argument {
    pub data: *const u8,
    pub bytes: usize,
    pub buffer: Handle,
}

unsafe extern "C" {
    pub safe fn dwell_last_error() -> *const c_char;
    pub fn dwell_watch(goes_on: Option<unsafe extern "C" fn(*mut c_void) -> bool>, data: *mut c_void);
    pub fn dwell_open(name: *const c_char, device: &mut Handle) -> Status;
    pub safe fn dwell_describe(device: Handle, name: &mut *const c_char, is_simulator: &mut bool) -> Status;
    pub fn dwell_await_stream(device: Handle, stream: usize) -> Status;
    pub safe fn dwell_allocate(device: Handle, bytes: usize, buffer: &mut Handle) -> Status;
    pub safe fn dwell_allocate_mapped(device: Handle, bytes: usize, buffer: &mut Handle) -> Status;
    pub fn dwell_wrap(device: Handle, address: usize, bytes: usize, buffer: &mut Handle) -> Status;
    pub safe fn dwell_locate(buffer: Handle, address: &mut usize, bytes: &mut usize) -> Status;
    pub fn dwell_write(buffer: Handle, offset: usize, from: *const c_void, bytes: usize) -> Status;
    pub fn dwell_read(buffer: Handle, offset: usize, to: *mut c_void, bytes: usize) -> Status;
    pub safe fn dwell_free(buffer: Handle) -> Status;
    pub fn dwell_start(
        device: Handle,
        library: *const c_char,
        name: *const c_char,
        settings: *const Setting,
        count: usize,
        service: &mut Handle,
    ) -> Status;
    pub safe fn dwell_manifest(service: Handle, text: &mut *const c_char) -> Status;
    pub fn dwell_call(
        service: Handle,
        method: *const c_char,
        arguments: *const Argument,
        count: usize,
        reply: *mut u8,
        reply_bytes: usize,
    ) -> Status;
    pub safe fn dwell_stop(service: Handle) -> Status;
}
