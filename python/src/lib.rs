//! `dwell._native`: Python's way into `libdwell.so`, which the package loads first.
//!
//! It serves arguments that are already exactly right. Anything else goes to the Python half, which converts it or says
//! what is wrong. The package answers for the addresses and streams that it passes.

mod buffers;
mod callback;
mod dlpack;
mod events;
mod form;
mod gil_queue;
mod library;
mod logs;
mod method;
mod packing;
mod services;
mod ticket;
mod waiting;

/// The functions of `dwell.h`. Handles are numbers, and a failure raises what `dwell._errors.make` gives.
#[pyo3::pymodule(gil_used = false)]
mod _native {
    #[pymodule_export]
    use crate::buffers::{Memory, allocate, await_stream, free, locate, read, wrap, write};
    #[pymodule_export]
    use crate::dlpack::{move_to_gpu, read_capsule};
    #[pymodule_export]
    use crate::events::{events_lost, listen, receive, unlisten};
    #[pymodule_export]
    use crate::form::{FieldReader, Form};
    #[pymodule_export]
    use crate::logs::{set_log_level, set_logger};
    #[pymodule_export]
    use crate::method::Method;
    #[pymodule_export]
    use crate::services::{
        attach, close, device_of, manifests, method_time, open, pause, restart, resume, snapshot, start, stats, stop,
        upgrade, write_timeline,
    };
    #[pymodule_export]
    use crate::ticket::{Request, Ticket};
}
