//! Waiting as Python expects: other threads run, and signals are handled.
//!
//! A short call keeps the GIL. Taking it back from a busy thread takes 5 ms, which is 2,000 calls.

use std::ffi::{CStr, c_void};
use std::ptr;
use std::time::{Duration, Instant};

use pyo3::ffi::{PyErr_CheckSignals, PyEval_RestoreThread, PyEval_SaveThread, PyThreadState};
use pyo3::prelude::*;

use crate::library::{OK, Status, dwell_last_error, dwell_watch};

const BETWEEN_SIGNALS: Duration = Duration::from_millis(20);

/// How long an operation is expected to take.
#[derive(Clone, Copy, PartialEq)]
pub enum Length {
    /// The GIL goes only if the wait leaves its fast path.
    Short,
    Long,
}

#[derive(Default)]
struct Wait {
    /// The thread's state while it does not have the GIL, and when it gave that up.
    released: Option<(*mut PyThreadState, Instant)>,
    /// Whether a signal's handler has raised an exception, which is then pending.
    interrupted: bool,
}

impl Wait {
    /// The thread must have the GIL, and use no Python object until `acquire`.
    unsafe fn release(&mut self) {
        // SAFETY: this thread has the GIL, and uses no Python object until `acquire` takes it back.
        self.released = Some((unsafe { PyEval_SaveThread() }, Instant::now()));
    }

    fn acquire(&mut self) {
        if let Some((state, _)) = self.released.take() {
            // SAFETY: it is this thread's own state.
            unsafe { PyEval_RestoreThread(state) };
        }
    }
}

unsafe extern "C" fn goes_on(data: *mut c_void) -> bool {
    // SAFETY: `run` set the watcher with its `Wait`, and uses no Python object until it is over.
    unsafe {
        let wait = &mut *data.cast::<Wait>();
        match wait.released {
            _ if wait.interrupted => {}
            None => wait.release(),
            Some((_, since)) if since.elapsed() < BETWEEN_SIGNALS => {}
            Some(_) => {
                wait.acquire();
                wait.interrupted = PyErr_CheckSignals() != 0;
                // A signal's handler may have made a call of its own.
                dwell_watch(Some(goes_on), data);
                wait.release();
            }
        }
        !wait.interrupted
    }
}

/// Runs a function of the library. It fails only if a signal's handler raises an exception.
///
/// `function` must use no Python object.
#[inline]
pub unsafe fn run(py: Python<'_>, length: Length, function: impl FnOnce() -> Status) -> PyResult<Status> {
    let mut wait = Wait::default();
    // SAFETY: `function` uses no Python object, so the GIL can be released, and the watcher is removed before `wait` goes.
    let status = unsafe {
        if length == Length::Long {
            wait.release();
        }
        dwell_watch(Some(goes_on), (&raw mut wait).cast());
        let status = function();
        dwell_watch(None, ptr::null_mut());
        status
    };
    wait.acquire();
    if wait.interrupted { Err(PyErr::fetch(py)) } else { Ok(status) }
}

/// Raises the exception for a status.
#[inline]
pub fn check(py: Python<'_>, status: Status) -> PyResult<()> {
    if status == OK {
        return Ok(());
    }
    // SAFETY: the message is a string that lasts until this thread's next failure.
    let message = unsafe { CStr::from_ptr(dwell_last_error()) }.to_string_lossy().into_owned();
    Err(PyErr::from_value(py.import("dwell._errors")?.call_method1("make", (status, message))?))
}
