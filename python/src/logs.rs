//! Handing log lines to `dwell._logs`.

use std::ffi::{CStr, c_void};
use std::ptr;

use pyo3::prelude::*;

use crate::library::{LogLine, dwell_set_log_level, dwell_set_logger};
use crate::waiting::{check, from_library, slowly};

unsafe extern "C" fn log(_: *mut c_void, line: &LogLine) {
    // SAFETY: a line's strings last until this returns.
    let [message, service, file] = [line.message, line.service, line.file].map(|text| unsafe { CStr::from_ptr(text) });
    let fields = (line.level, message, service, file, line.line, line.block, line.lane);
    from_library(|py| {
        if let Err(error) = py.import("dwell._logs").and_then(|logs| logs.call_method1("handle", fields)) {
            error.write_unraisable(py, None);
        }
    });
}

/// Makes Python the library's logger, or removes it, which must be done before the interpreter ends.
#[pyfunction]
pub fn set_logger(py: Python<'_>, is_on: bool) -> PyResult<()> {
    // SAFETY: the logger needs no data. One that is running needs the GIL, which this releases.
    unsafe { slowly(py, || dwell_set_logger(is_on.then_some(log), ptr::null_mut())) }
}

#[pyfunction]
pub fn set_log_level(py: Python<'_>, level: u32) -> PyResult<()> {
    check(py, dwell_set_log_level(level))
}
