//! One function for each of the library's that the package needs. The package answers for the addresses
//! and streams that it passes.

use std::ffi::{CStr, CString, c_char, c_void};
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;
use std::ptr;

use pyo3::buffer::PyBuffer;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyBytes;

use crate::library::*;
use crate::waiting::{Length, check, run};

/// `function` must use no Python object.
unsafe fn slowly(py: Python<'_>, function: impl FnOnce() -> Status) -> PyResult<()> {
    // SAFETY: `function` uses no Python object, so it can run without the GIL.
    check(py, unsafe { run(py, Length::Long, function) }?)
}

/// Runs a function that gives a string, which must outlast this call.
fn text(py: Python<'_>, function: impl FnOnce(&mut *const c_char) -> Status) -> PyResult<String> {
    let mut text = ptr::null();
    check(py, function(&mut text))?;
    // SAFETY: the library gave it.
    Ok(unsafe { CStr::from_ptr(text) }.to_string_lossy().into_owned())
}

fn or_null(text: &Option<CString>) -> *const c_char {
    text.as_ref().map_or(ptr::null(), |text| text.as_ptr())
}

/// Gives a device's handle, its name, and whether it is the simulator.
#[pyfunction]
pub fn open(py: Python<'_>, name: Option<CString>) -> PyResult<(Handle, String, bool)> {
    let mut device = 0;
    let mut is_simulator = false;
    // SAFETY: the name outlives the call.
    unsafe { slowly(py, || dwell_open(or_null(&name), &mut device)) }?;
    Ok((device, text(py, |name| dwell_describe(device, name, &mut is_simulator))?, is_simulator))
}

/// Gives a service's handle and its manifest.
#[pyfunction]
pub fn start(
    py: Python<'_>,
    device: Handle,
    library: PathBuf,
    name: Option<CString>,
    settings: Vec<(u32, u64)>,
) -> PyResult<(Handle, String)> {
    let library = CString::new(library.into_os_string().into_vec())?;
    let mut service = 0;
    let settings = Vec::from_iter(settings.into_iter().map(|(key, value)| Setting(key, value)));
    // SAFETY: everything outlives the call.
    let started = unsafe {
        slowly(py, || {
            dwell_start(device, library.as_ptr(), or_null(&name), settings.as_ptr(), settings.len(), &mut service)
        })
    };
    // A signal can come just as the service has started.
    started.inspect_err(|_| _ = dwell_stop(service))?;
    Ok((service, text(py, |manifest| dwell_manifest(service, manifest))?))
}

/// Stops a service. Without `waits` it neither waits for the running handler nor fails.
#[pyfunction]
pub fn stop(py: Python<'_>, service: Handle, waits: bool) -> PyResult<()> {
    extern "C" fn never(_: *mut c_void) -> bool {
        false
    }
    // SAFETY: neither uses a Python object, and the watcher needs no data.
    unsafe {
        if waits {
            return slowly(py, || dwell_stop(service));
        }
        dwell_watch(Some(never), ptr::null_mut());
        dwell_stop(service);
        dwell_watch(None, ptr::null_mut());
    }
    Ok(())
}

#[derive(FromPyObject)]
pub enum Given<'py> {
    Inline(Bound<'py, PyBytes>),
    Buffer(Handle),
}

/// Gives the reply's bytes, and whether they are the method's own error.
#[pyfunction]
pub fn call(
    py: Python<'_>,
    service: Handle,
    method: CString,
    given: Vec<Given<'_>>,
    reply_bytes: usize,
) -> PyResult<(Vec<u8>, bool)> {
    let arguments = Vec::from_iter(given.iter().map(|given| match given {
        Given::Inline(data) => Argument { data: data.as_bytes().as_ptr(), bytes: data.as_bytes().len(), buffer: 0 },
        &Given::Buffer(buffer) => Argument { data: ptr::null(), bytes: 0, buffer },
    }));
    let mut reply = vec![0; reply_bytes];
    // SAFETY: `bytes` objects never change, and these outlive the call.
    let status = unsafe {
        run(py, Length::Short, || {
            dwell_call(service, method.as_ptr(), arguments.as_ptr(), arguments.len(), reply.as_mut_ptr(), reply_bytes)
        })
    }?;
    check(py, if status == HANDLER { OK } else { status }).map(|()| (reply, status == HANDLER))
}

#[pyfunction]
pub fn allocate(py: Python<'_>, device: Handle, bytes: usize, mapped: bool) -> PyResult<Handle> {
    let allocate = if mapped { dwell_allocate_mapped } else { dwell_allocate };
    let mut buffer = 0;
    // SAFETY: it uses no Python object.
    let allocated = unsafe { slowly(py, || allocate(device, bytes, &mut buffer)) };
    allocated.inspect_err(|_| _ = dwell_free(buffer)).map(|()| buffer)
}

#[pyfunction]
pub fn wrap(py: Python<'_>, device: Handle, address: usize, bytes: usize) -> PyResult<Handle> {
    let mut buffer = 0;
    // SAFETY: the package keeps the memory until `free` has worked.
    check(py, unsafe { run(py, Length::Short, || dwell_wrap(device, address, bytes, &mut buffer)) }?).map(|()| buffer)
}

#[pyfunction]
pub fn await_stream(py: Python<'_>, device: Handle, stream: usize) -> PyResult<()> {
    // SAFETY: the stream is that of an array that the package holds.
    check(py, unsafe { run(py, Length::Short, || dwell_await_stream(device, stream)) }?)
}

/// Gives a buffer's length.
#[pyfunction]
pub fn locate(py: Python<'_>, buffer: Handle) -> PyResult<usize> {
    let mut bytes = 0;
    check(py, dwell_locate(buffer, &mut 0, &mut bytes)).map(|()| bytes)
}

fn place(array: &PyBuffer<u8>, writes: bool) -> PyResult<(*mut c_void, usize)> {
    match array.is_c_contiguous() && !(writes && array.readonly()) {
        true => Ok((array.buf_ptr(), array.len_bytes())),
        false => Err(PyValueError::new_err("the array is not contiguous, or cannot be written")),
    }
}

#[pyfunction]
pub fn write(py: Python<'_>, buffer: Handle, source: PyBuffer<u8>) -> PyResult<()> {
    let (from, bytes) = place(&source, false)?;
    // SAFETY: the array cannot move while it is exported.
    unsafe { slowly(py, || dwell_write(buffer, 0, from, bytes)) }
}

#[pyfunction]
pub fn read(py: Python<'_>, buffer: Handle, target: PyBuffer<u8>) -> PyResult<()> {
    let (to, bytes) = place(&target, true)?;
    // SAFETY: the function writes only the target's bytes, which its buffer keeps in place without the GIL.
    unsafe { slowly(py, || dwell_read(buffer, 0, to, bytes)) }
}

/// Says whether the buffer has gone, which a wrapped one does not while a request has it.
#[pyfunction]
pub fn free(buffer: Handle) -> bool {
    dwell_free(buffer) != BUSY
}
