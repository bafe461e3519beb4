//! `dwell._native`: Python's way into `libdwell.so`, which the package loads first.

mod functions;
mod library;
mod shortcut;
mod waiting;

/// The functions of `dwell.h`. Handles are numbers, and a failure raises what `dwell._errors.make` gives.
#[pyo3::pymodule]
mod _native {
    #[pymodule_export]
    use crate::functions::{allocate, await_stream, call, free, locate, open, read, start, stop, wrap, write};
    #[pymodule_export]
    use crate::shortcut::Shortcut;
}
