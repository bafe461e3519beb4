//! The declarations of `dwell.h`. Linking `dwell` itself would give the process a second runtime.

use std::ffi::{c_char, c_void};

pub type Handle = usize;
pub type Status = u32;

pub const OK: Status = 0;
pub const BUSY: Status = 3;
pub const TIMEOUT: Status = 7;
pub const HANDLER: Status = 8;
pub const FULL: Status = 14;

/// The service's own timeout, or no expiry.
pub const DEFAULT: u64 = u64::MAX;

#[repr(C)]
pub struct Setting(pub u32, pub u64);

#[repr(C)]
pub struct Argument {
    pub data: *const u8,
    pub bytes: usize,
    pub buffer: Handle,
}

#[repr(C)]
pub struct Callback {
    pub function: unsafe extern "C" fn(data: *mut c_void, question: *const u8, answer: *mut u8) -> i64,
    pub data: *mut c_void,
    pub question_bytes: usize,
    pub answer_bytes: usize,
}

#[repr(C)]
pub struct LogLine {
    pub level: u32,
    pub message: *const c_char,
    pub service: *const c_char,
    pub file: *const c_char,
    pub line: u32,
    pub block: u32,
    pub lane: u32,
}

/// The fields of `DwellStats`, in their order.
pub type Stats = [u64; 8];

unsafe extern "C" {
    pub safe fn dwell_last_error() -> *const c_char;
    pub safe fn dwell_never_ran() -> bool;
    pub fn dwell_watch(goes_on: Option<unsafe extern "C" fn(*mut c_void) -> bool>, data: *mut c_void);
    pub fn dwell_set_logger(logger: Option<unsafe extern "C" fn(*mut c_void, &LogLine)>, data: *mut c_void) -> Status;
    pub safe fn dwell_set_log_level(level: u32) -> Status;

    pub fn dwell_open(name: *const c_char, device: &mut Handle) -> Status;
    pub safe fn dwell_close(device: Handle) -> Status;
    pub safe fn dwell_describe(device: Handle, name: &mut *const c_char, is_simulator: &mut bool) -> Status;
    pub safe fn dwell_ordinal(device: Handle, ordinal: &mut i32) -> Status;
    pub fn dwell_await_stream(device: Handle, stream: usize) -> Status;

    pub safe fn dwell_allocate(device: Handle, bytes: usize, buffer: &mut Handle) -> Status;
    pub safe fn dwell_allocate_mapped(device: Handle, bytes: usize, buffer: &mut Handle) -> Status;
    pub fn dwell_wrap(device: Handle, address: usize, bytes: usize, buffer: &mut Handle) -> Status;
    pub safe fn dwell_locate(buffer: Handle, address: &mut usize, bytes: &mut usize) -> Status;
    pub fn dwell_write(buffer: Handle, offset: usize, from: *const c_void, bytes: usize) -> Status;
    pub fn dwell_read(buffer: Handle, offset: usize, to: *mut c_void, bytes: usize) -> Status;
    pub safe fn dwell_free(buffer: Handle) -> Status;

    pub fn dwell_library_manifests(library: *const c_char, text: &mut *const c_char) -> Status;
    pub fn dwell_start(
        device: Handle,
        library: *const c_char,
        name: *const c_char,
        settings: *const Setting,
        count: usize,
        service: &mut Handle,
    ) -> Status;
    pub fn dwell_attach(socket: *const c_char, settings: *const Setting, count: usize, service: &mut Handle) -> Status;
    pub safe fn dwell_device_of(service: Handle, device: &mut Handle) -> Status;
    pub safe fn dwell_manifest(service: Handle, text: &mut *const c_char) -> Status;
    pub safe fn dwell_pause(service: Handle) -> Status;
    pub safe fn dwell_resume(service: Handle) -> Status;
    pub safe fn dwell_restart(service: Handle, fresh: &mut Handle) -> Status;
    pub fn dwell_snapshot(service: Handle, file: *const c_char) -> Status;
    pub fn dwell_restart_from(service: Handle, file: *const c_char, fresh: &mut Handle) -> Status;
    pub fn dwell_upgrade(service: Handle, library: *const c_char, name: *const c_char) -> Status;
    pub fn dwell_upgrade_from_module(service: Handle, file: *const c_char) -> Status;
    pub fn dwell_stats(service: Handle, stats: &mut Stats, bytes: usize) -> Status;
    pub fn dwell_method_time(service: Handle, method: *const c_char, requests: &mut u64, time: &mut u64) -> Status;
    pub fn dwell_write_timeline(service: Handle, file: *const c_char) -> Status;
    pub safe fn dwell_stop(service: Handle) -> Status;

    pub fn dwell_call(
        service: Handle,
        method: *const c_char,
        arguments: *const Argument,
        count: usize,
        reply: *mut u8,
        reply_bytes: usize,
    ) -> Status;
    pub fn dwell_map(
        service: Handle,
        method: *const c_char,
        arguments: *const Argument,
        count: usize,
        items: usize,
        timeout_us: u64,
        replies: *mut c_void,
        replies_bytes: usize,
    ) -> Status;
    pub fn dwell_submit(
        service: Handle,
        method: *const c_char,
        arguments: *const Argument,
        count: usize,
        timeout_us: u64,
        expire_after_us: u64,
        ticket: &mut Handle,
    ) -> Status;
    pub fn dwell_wait(ticket: Handle, timeout_us: u64, reply: *mut u8, reply_bytes: usize) -> Status;
    pub fn dwell_next(ticket: Handle, timeout_us: u64, item: *mut u8, bytes: usize, has_item: &mut bool) -> Status;
    pub safe fn dwell_is_ready(ticket: Handle, timeout_us: u64, is_ready: &mut bool) -> Status;
    pub safe fn dwell_cancel(ticket: Handle) -> Status;
    pub safe fn dwell_discard(ticket: Handle) -> Status;

    pub safe fn dwell_listen(service: Handle, handler_waits: bool, receiver: &mut Handle) -> Status;
    pub fn dwell_receive(receiver: Handle, timeout_us: u64, event: *mut u8, bytes: usize, sequence: &mut u64)
    -> Status;
    pub safe fn dwell_events_lost(receiver: Handle, lost: &mut u64) -> Status;
    pub safe fn dwell_unlisten(receiver: Handle) -> Status;
}
