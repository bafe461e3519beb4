//! Receiving events.

use pyo3::prelude::*;
use smallvec::smallvec;

use crate::form::{Form, Scratch};
use crate::library::*;
use crate::waiting::{check, free_handle, microseconds, quickly};

#[pyfunction]
pub fn listen(py: Python<'_>, service: Handle, handler_waits: bool) -> PyResult<Handle> {
    let mut receiver = 0;
    check(py, dwell_listen(service, handler_waits, &mut receiver)).map(|()| receiver)
}

/// Gives the next event's sequence number and its value.
#[pyfunction]
pub fn receive(py: Python<'_>, receiver: Handle, form: &Form, timeout: Option<f64>) -> PyResult<(u64, Py<PyAny>)> {
    let timeout = microseconds(timeout)?;
    let mut event: Scratch = smallvec![0; form.size];
    let mut sequence = 0;
    // SAFETY: the event has that many bytes, and is no Python object.
    unsafe { quickly(py, || dwell_receive(receiver, timeout, event.as_mut_ptr(), form.size, &mut sequence)) }?;
    Ok((sequence, form.read(py, &event)?))
}

#[pyfunction]
pub fn events_lost(py: Python<'_>, receiver: Handle) -> PyResult<u64> {
    let mut lost = 0;
    check(py, dwell_events_lost(receiver, &mut lost)).map(|()| lost)
}

#[pyfunction]
pub fn unlisten(py: Python<'_>, receiver: Handle) {
    free_handle(py, dwell_unlisten, receiver);
}
