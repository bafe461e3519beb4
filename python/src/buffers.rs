//! Buffers: their functions, and the base of `dwell.Buffer`.

use std::ffi::{c_int, c_void};

use numpy::PyArrayDescr;
use pyo3::buffer::PyBuffer;
use pyo3::exceptions::PyValueError;
use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::types::PyTuple;

use crate::library::*;
use crate::waiting::{check, quickly, slowly};

/// What the fast path needs to know of a buffer.
#[pyclass(frozen, subclass, module = "dwell._native")]
pub struct Memory {
    #[pyo3(get, name = "_handle")]
    pub handle: Handle,
    /// The type of an element.
    #[pyo3(get)]
    pub dtype: Py<PyArrayDescr>,
    pub shape: Vec<usize>,
    /// Whether a method may write it.
    #[pyo3(get)]
    pub is_writable: bool,
}

#[pymethods]
impl Memory {
    #[new]
    fn new(handle: Handle, dtype: Py<PyArrayDescr>, shape: Vec<usize>, is_writable: bool) -> Self {
        Self { handle, dtype, shape, is_writable }
    }

    /// The length of each axis.
    #[getter]
    fn shape<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        PyTuple::new(py, &self.shape)
    }

    /// Exports the NumPy array that the subclass gives, which then owns the export. Python 3.11 has no `__buffer__`.
    unsafe fn __getbuffer__(own: Bound<'_, Self>, view: *mut ffi::Py_buffer, flags: c_int) -> PyResult<()> {
        let array = own.call_method0("_on_host")?;
        // SAFETY: the interpreter has given a view to fill.
        match unsafe { ffi::PyObject_GetBuffer(array.as_ptr(), view, flags) } {
            0 => Ok(()),
            _ => Err(PyErr::fetch(own.py())),
        }
    }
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
    unsafe { quickly(py, || dwell_wrap(device, address, bytes, &mut buffer)) }.map(|()| buffer)
}

#[pyfunction]
pub fn await_stream(py: Python<'_>, device: Handle, stream: usize) -> PyResult<()> {
    // SAFETY: the stream is that of an array that the package holds.
    unsafe { quickly(py, || dwell_await_stream(device, stream)) }
}

/// Gives a buffer's address and its length.
#[pyfunction]
pub fn locate(py: Python<'_>, buffer: Handle) -> PyResult<(usize, usize)> {
    let mut address = 0;
    let mut bytes = 0;
    check(py, dwell_locate(buffer, &mut address, &mut bytes)).map(|()| (address, bytes))
}

/// The address and the length of an array's bytes, which stay in place while it is exported.
pub fn place(array: &PyBuffer<u8>, writes: bool) -> PyResult<(*mut c_void, usize)> {
    match array.is_c_contiguous() && !(writes && array.readonly()) {
        true => Ok((array.buf_ptr(), array.len_bytes())),
        false => Err(PyValueError::new_err("the array is not contiguous, or cannot be written")),
    }
}

#[pyfunction]
pub fn write(py: Python<'_>, buffer: Handle, offset: usize, source: PyBuffer<u8>) -> PyResult<()> {
    let (from, bytes) = place(&source, false)?;
    // SAFETY: the array cannot move while it is exported.
    unsafe { slowly(py, || dwell_write(buffer, offset, from, bytes)) }
}

#[pyfunction]
pub fn read(py: Python<'_>, buffer: Handle, offset: usize, target: PyBuffer<u8>) -> PyResult<()> {
    let (to, bytes) = place(&target, true)?;
    // SAFETY: the function writes only the target's bytes, which its buffer keeps in place without the GIL.
    unsafe { slowly(py, || dwell_read(buffer, offset, to, bytes)) }
}

/// Says whether the buffer has gone, which a wrapped one does not while a request has it.
#[pyfunction]
pub fn free(buffer: Handle) -> bool {
    dwell_free(buffer) != BUSY
}
