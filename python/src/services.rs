//! Opening devices, and starting and controlling services.

use std::ffi::{CStr, CString, c_char, c_void};
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;
use std::ptr;

use pyo3::prelude::*;

use crate::library::*;
use crate::waiting::{check, slowly};

/// Copies a string that the library has just given.
unsafe fn copied(text: *const c_char) -> String {
    // SAFETY: the library gave it.
    unsafe { CStr::from_ptr(text) }.to_string_lossy().into_owned()
}

fn or_null(text: &Option<CString>) -> *const c_char {
    text.as_ref().map_or(ptr::null(), |text| text.as_ptr())
}

fn c_path(path: PathBuf) -> PyResult<CString> {
    Ok(CString::new(path.into_os_string().into_vec())?)
}

/// Gives a device's handle, its name, and CUDA's number for it, which is -1 for the simulator.
#[pyfunction]
pub fn open(py: Python<'_>, name: Option<CString>) -> PyResult<(Handle, String, i32)> {
    let mut device = 0;
    // SAFETY: the name outlives the call.
    unsafe { slowly(py, || dwell_open(or_null(&name), &mut device)) }?;
    describe(py, device)
}

/// As `open`, for the device of a service. The handle needs `close`.
#[pyfunction]
pub fn device_of(py: Python<'_>, service: Handle) -> PyResult<(Handle, String, i32)> {
    let mut device = 0;
    check(py, dwell_device_of(service, &mut device))?;
    describe(py, device)
}

fn describe(py: Python<'_>, device: Handle) -> PyResult<(Handle, String, i32)> {
    let mut name = ptr::null();
    let mut ordinal = 0;
    check(py, dwell_describe(device, &mut name, &mut false))?;
    check(py, dwell_ordinal(device, &mut ordinal))?;
    // SAFETY: the name lasts for good.
    Ok((device, unsafe { copied(name) }, ordinal))
}

/// Frees a device's handle, unless this process has inherited it.
#[pyfunction]
pub fn close(device: Handle) {
    dwell_close(device);
}

/// Gives the manifests of a library's services.
#[pyfunction]
pub fn manifests(py: Python<'_>, library: PathBuf) -> PyResult<String> {
    let library = c_path(library)?;
    let mut text = ptr::null();
    // SAFETY: the path outlives the call, and the text lasts until this thread's next.
    unsafe { slowly(py, || dwell_library_manifests(library.as_ptr(), &mut text)).map(|()| copied(text)) }
}

/// Runs a function that starts a service, and gives that service's handle. It must use no Python object.
unsafe fn starting(py: Python<'_>, function: impl FnOnce(&mut Handle) -> Status) -> PyResult<Handle> {
    let mut service = 0;
    // SAFETY: `function` uses no Python object.
    let started = unsafe { slowly(py, || function(&mut service)) };
    // A signal can come just as the service has started.
    started.inspect_err(|_| _ = dwell_stop(service)).map(|()| service)
}

/// A service's handle and its manifest.
fn with_manifest(py: Python<'_>, service: Handle) -> PyResult<(Handle, String)> {
    let mut manifest = ptr::null();
    // SAFETY: the manifest lasts as long as the service.
    check(py, dwell_manifest(service, &mut manifest)).map(|()| (service, unsafe { copied(manifest) }))
}

/// Gives a service's handle and its manifest. `paths` are the settings whose values are paths.
#[pyfunction]
pub fn start(
    py: Python<'_>,
    device: Handle,
    library: PathBuf,
    name: Option<CString>,
    settings: Vec<(u32, u64)>,
    paths: Vec<(u32, PathBuf)>,
) -> PyResult<(Handle, String)> {
    let library = c_path(library)?;
    let paths = paths.into_iter().map(|(key, path)| Ok((key, c_path(path)?))).collect::<PyResult<Vec<_>>>()?;
    let addresses = paths.iter().map(|(key, path)| (*key, path.as_ptr() as u64));
    let settings = Vec::from_iter(settings.into_iter().chain(addresses).map(|(key, value)| Setting(key, value)));
    // SAFETY: everything outlives the call.
    let service = unsafe {
        starting(py, |service| {
            dwell_start(device, library.as_ptr(), or_null(&name), settings.as_ptr(), settings.len(), service)
        })
    };
    with_manifest(py, service?)
}

/// Gives a service's handle and its manifest.
#[pyfunction]
pub fn attach(py: Python<'_>, socket: PathBuf, settings: Vec<(u32, u64)>) -> PyResult<(Handle, String)> {
    let socket = c_path(socket)?;
    let settings = Vec::from_iter(settings.into_iter().map(|(key, value)| Setting(key, value)));
    // SAFETY: everything outlives the call.
    let service =
        unsafe { starting(py, |service| dwell_attach(socket.as_ptr(), settings.as_ptr(), settings.len(), service)) };
    with_manifest(py, service?)
}

#[pyfunction]
pub fn snapshot(py: Python<'_>, service: Handle, file: PathBuf) -> PyResult<()> {
    let file = c_path(file)?;
    // SAFETY: the path outlives the call.
    unsafe { slowly(py, || dwell_snapshot(service, file.as_ptr())) }
}

#[pyfunction]
pub fn restart(py: Python<'_>, service: Handle, snapshot: Option<PathBuf>) -> PyResult<Handle> {
    let snapshot = snapshot.map(c_path).transpose()?;
    // SAFETY: it uses no Python object, and the path outlives the call.
    unsafe {
        starting(py, |fresh| match &snapshot {
            Some(file) => dwell_restart_from(service, file.as_ptr(), fresh),
            None => dwell_restart(service, fresh),
        })
    }
}

/// Stops a service. Without `waits` it neither waits for the running handler nor fails.
#[pyfunction]
pub fn stop(py: Python<'_>, service: Handle, waits: bool) -> PyResult<()> {
    extern "C" fn never(_: *mut c_void) -> bool {
        false
    }
    // SAFETY: neither uses a Python object, and the watcher needs no data. `slowly` puts the thread's own watcher back.
    unsafe {
        slowly(py, || {
            if waits {
                return dwell_stop(service);
            }
            dwell_watch(Some(never), ptr::null_mut());
            dwell_stop(service);
            OK
        })
    }
}

#[pyfunction]
pub fn pause(py: Python<'_>, service: Handle) -> PyResult<()> {
    // SAFETY: it uses no Python object.
    unsafe { slowly(py, || dwell_pause(service)) }
}

#[pyfunction]
pub fn resume(py: Python<'_>, service: Handle) -> PyResult<()> {
    check(py, dwell_resume(service))
}

/// `file` is a module file if `is_module`, and otherwise a library.
#[pyfunction]
pub fn upgrade(py: Python<'_>, service: Handle, file: PathBuf, is_module: bool, name: Option<CString>) -> PyResult<()> {
    let file = c_path(file)?;
    // SAFETY: the strings outlive the call.
    unsafe {
        slowly(py, || match is_module {
            true => dwell_upgrade_from_module(service, file.as_ptr()),
            false => dwell_upgrade(service, file.as_ptr(), or_null(&name)),
        })
    }
}

#[pyfunction]
pub fn stats(py: Python<'_>, service: Handle) -> PyResult<Stats> {
    let mut stats = Stats::default();
    // SAFETY: that is its size.
    check(py, unsafe { dwell_stats(service, &mut stats, size_of::<Stats>()) }).map(|()| stats)
}

/// Gives a method's requests, and their nanoseconds.
#[pyfunction]
pub fn method_time(py: Python<'_>, service: Handle, method: CString) -> PyResult<(u64, u64)> {
    let mut requests = 0;
    let mut time = 0;
    // SAFETY: the name outlives the call.
    check(py, unsafe { dwell_method_time(service, method.as_ptr(), &mut requests, &mut time) })
        .map(|()| (requests, time))
}

#[pyfunction]
pub fn write_timeline(py: Python<'_>, service: Handle, file: PathBuf) -> PyResult<()> {
    let file = c_path(file)?;
    // SAFETY: the path outlives the call.
    unsafe { slowly(py, || dwell_write_timeline(service, file.as_ptr())) }
}
