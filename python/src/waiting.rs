//! Waiting as Python expects: other threads run, and signals are handled.
//!
//! A short wait keeps the GIL. Taking it back from a busy thread takes 5 ms, which is 2,000 calls.

use std::cell::Cell;
use std::ffi::{CStr, c_void};
use std::ptr;
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};
use std::time::{Duration, Instant};

use pyo3::exceptions::PyValueError;
use pyo3::ffi::{self, PyErr_CheckSignals, PyEval_RestoreThread, PyEval_SaveThread, PyThreadState};
use pyo3::prelude::*;

use crate::gil_queue;
use crate::library::{DEFAULT, Handle, OK, Status, dwell_last_error, dwell_never_ran, dwell_watch};

const BETWEEN_SIGNALS: Duration = Duration::from_millis(20);
/// After this many waits in a row that have outlasted the hold, the next is expected to do so too.
const LONG_STREAK: u8 = 4;

/// When the waits of one kind give up the GIL.
pub struct GilPolicy {
    /// How long a wait keeps it, once it has left its fast path.
    pub hold: Duration,
    /// How many waits in a row have taken longer.
    long_waits: AtomicU8,
}

impl GilPolicy {
    pub fn holding_for(hold: Duration) -> Self {
        Self { hold, long_waits: AtomicU8::new(0) }
    }

    /// Keeps the GIL until the function has blocked for `hold`. Even with no hold, one that does not block keeps it.
    pub fn once_blocked_for(hold: Duration) -> Self {
        Self::holding_for(hold.max(Duration::from_nanos(1)))
    }

    /// Whether the GIL should go at once. Keeping it through the start of a long wait would only hold other threads up.
    pub fn expects_long_wait(&self) -> bool {
        self.hold.is_zero() || self.long_waits.load(Relaxed) >= LONG_STREAK
    }

    /// Runs a function of the library. It fails only if a signal's handler raises an exception.
    ///
    /// `function` must use no Python object.
    #[inline]
    pub unsafe fn run(&self, py: Python<'_>, function: impl FnOnce() -> Status) -> PyResult<Status> {
        let mut wait = Wait { hold: self.hold, slow_since: None, released: None, interrupted: false };
        // SAFETY: `function` uses no Python object, so the GIL can be released, and the watcher is removed before `wait` goes.
        let status = unsafe {
            if self.expects_long_wait() {
                wait.release();
            }
            // A callback, a logger or a signal's handler can make a call inside another.
            let outer = watch(&raw mut wait);
            let status = function();
            watch(outer);
            status
        };
        let was_long = wait.slow_since.is_some_and(|since| since.elapsed() >= self.hold);
        let streak = self.long_waits.load(Relaxed);
        self.long_waits.store(if was_long { streak.saturating_add(1) } else { 0 }, Relaxed);
        wait.acquire();
        if wait.interrupted { Err(PyErr::fetch(py)) } else { Ok(status) }
    }
}

/// Runs a function that is likely to block, without the GIL, and raises its failure. It must use no Python object.
pub unsafe fn slowly(py: Python<'_>, function: impl FnOnce() -> Status) -> PyResult<()> {
    // SAFETY: `function` uses no Python object.
    check(py, unsafe { GilPolicy::holding_for(Duration::ZERO).run(py, function) }?)
}

/// As `slowly`, for a function that seldom blocks. The GIL goes only if it does.
pub unsafe fn quickly(py: Python<'_>, function: impl FnOnce() -> Status) -> PyResult<()> {
    // SAFETY: `function` uses no Python object.
    check(py, unsafe { GilPolicy::once_blocked_for(Duration::ZERO).run(py, function) }?)
}

/// Frees a handle that may be the last of its service. The service then waits for its log reader, which needs the GIL.
pub fn free_handle(py: Python<'_>, free: extern "C" fn(Handle) -> Status, handle: Handle) {
    // SAFETY: the library uses no Python object.
    if let Err(interruption) = unsafe { GilPolicy::once_blocked_for(Duration::ZERO).run(py, || free(handle)) } {
        interruption.write_unraisable(py, None);
    }
}

struct Wait {
    hold: Duration,
    /// When it left its fast path.
    slow_since: Option<Instant>,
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
        gil_queue::end_turn();
    }

    fn acquire(&mut self) {
        if let Some((state, _)) = self.released.take() {
            gil_queue::await_turn();
            // SAFETY: it is this thread's own state.
            unsafe { PyEval_RestoreThread(state) };
        }
    }
}

/// Makes `wait` the watcher of this thread, or none if it is null, and returns the one before. It must stay valid meanwhile.
#[inline]
unsafe fn watch(wait: *mut Wait) -> *mut Wait {
    thread_local! {
        static CURRENT: Cell<*mut Wait> = const { Cell::new(ptr::null_mut()) };
    }
    // SAFETY: `goes_on` needs a valid `Wait`, as `watch` does.
    unsafe { dwell_watch((!wait.is_null()).then_some(goes_on), wait.cast()) };
    CURRENT.replace(wait)
}

unsafe extern "C" fn goes_on(data: *mut c_void) -> bool {
    // SAFETY: `run` set the watcher with its `Wait`, and uses no Python object until it is over.
    unsafe {
        let wait = &mut *data.cast::<Wait>();
        let now = Instant::now();
        let waited = now - *wait.slow_since.get_or_insert(now);
        match wait.released {
            _ if wait.interrupted => {}
            None if waited < wait.hold => {}
            None => wait.release(),
            Some((_, since)) if now - since < BETWEEN_SIGNALS => {}
            Some(_) => {
                wait.acquire();
                wait.interrupted = PyErr_CheckSignals() != 0;
                wait.release();
            }
        }
        !wait.interrupted
    }
}

/// Runs Python code for the library, on a thread that may or may not have the GIL.
///
/// `Python::attach` will not do, since PyO3 does not know that a wait has released the GIL.
pub fn from_library<T>(body: impl FnOnce(Python<'_>) -> T) -> T {
    // SAFETY: the library calls back only while the interpreter runs, and the two calls are a pair.
    unsafe {
        let state = ffi::PyGILState_Ensure();
        let result = Python::attach(body);
        ffi::PyGILState_Release(state);
        result
    }
}

/// Raises the exception for a status.
#[inline]
pub fn check(py: Python<'_>, status: Status) -> PyResult<()> {
    if status == OK {
        return Ok(());
    }
    // SAFETY: the message is a string that lasts until this thread's next failure.
    let message = unsafe { CStr::from_ptr(dwell_last_error()) }.to_string_lossy().into_owned();
    let failure = (status, message, dwell_never_ran());
    Err(PyErr::from_value(py.import("dwell._errors")?.call_method1("make", failure)?))
}

/// A time in seconds as the library takes it. `math.inf` is longer than any wait, and `None` is the default.
pub fn microseconds(seconds: Option<f64>) -> PyResult<u64> {
    match seconds {
        None => Ok(DEFAULT),
        Some(seconds @ 0.0..) => Ok(((seconds * 1e6).ceil() as u64).min(DEFAULT - 1)),
        Some(other) => Err(PyValueError::new_err(format!("a time must be 0 or more, not {other}"))),
    }
}
