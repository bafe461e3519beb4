//! Requests that are ready to send, and those in flight.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use pyo3::prelude::*;
use smallvec::smallvec;

use crate::callback::Conversation;
use crate::form::{Form, Scratch};
use crate::library::*;
use crate::method::Method;
use crate::packing::Packed;
use crate::waiting::{GilPolicy, check, free_handle, microseconds};

/// Takes what a request holds. Only one caller gets it.
fn take(py: Python<'_>, packed: &Mutex<Option<Packed>>) -> PyResult<Packed> {
    match packed.lock().ok().and_then(|mut packed| packed.take()) {
        Some(packed) => Ok(packed),
        None => {
            let class = py.import("dwell._errors")?.getattr("Error")?;
            Err(PyErr::from_value(class.call1(("a ticket gives its reply once, and this one has been waited for",))?))
        }
    }
}

/// A call's arguments, ready to send.
#[pyclass(frozen, module = "dwell._native")]
pub struct Request {
    method: Py<Method>,
    packed: Mutex<Option<Packed>>,
    expires_at: Option<Instant>,
}

impl Request {
    pub fn new(method: &Bound<'_, Method>, packed: Packed) -> Self {
        let expires_at = method.get().expire_after.and_then(|time| Instant::now().checked_add(time));
        Self { method: method.clone().unbind(), packed: Mutex::new(Some(packed)), expires_at }
    }

    fn send_within(&self, py: Python<'_>, timeout: u64) -> PyResult<Option<Ticket>> {
        let method = self.method.get();
        let packed = take(py, &self.packed)?;
        let time_left = |at: Instant| at.saturating_duration_since(Instant::now()).as_micros() as u64;
        let expire_after = self.expires_at.map_or(DEFAULT, time_left);
        let mut handle = 0;
        let submit = |arguments: &[Argument]| {
            let name = method.name.as_ptr();
            // SAFETY: the values are copies, and the ticket keeps the callbacks.
            unsafe {
                dwell_submit(
                    method.service,
                    name,
                    arguments.as_ptr(),
                    arguments.len(),
                    timeout,
                    expire_after,
                    &mut handle,
                )
            }
        };
        // This wait is for room, so the method's history says nothing of it.
        let gil = GilPolicy::once_blocked_for(method.gil.hold);
        // SAFETY: the call uses no Python object.
        let status = unsafe { gil.run(py, || packed.with_arguments(submit)) };
        if let (Ok(FULL), Ok(mut own)) = (&status, self.packed.lock()) {
            *own = Some(packed);
            return Ok(None);
        }
        status.and_then(|status| check(py, status)).inspect_err(|_| _ = dwell_discard(handle))?;
        let conversation = packed.conversation.clone().inspect(|conversation| _ = conversation.ticket.set(handle));
        Ok(Some(Ticket { handle, method: self.method.clone_ref(py), packed: Mutex::new(Some(packed)), conversation }))
    }
}

#[pymethods]
impl Request {
    /// Sends it, and waits for room if it must.
    pub fn send(&self, py: Python<'_>) -> PyResult<Ticket> {
        // With no time at all, the library would say only that the ring is full.
        let sent = self.send_within(py, self.method.get().timeout.max(1))?;
        Ok(sent.expect("only a timeout of 0 finds the ring full"))
    }

    /// Sends it, or gives `None` if the ring is full.
    pub fn try_send(&self, py: Python<'_>) -> PyResult<Option<Ticket>> {
        self.send_within(py, 0)
    }
}

/// The claim to one reply, which `Method.submit` gives. `wait` for it, or `await` it.
///
/// Tickets can be collected in any order and on any thread. Dropping one discards the reply, and the request still runs.
#[pyclass(frozen, generic, module = "dwell")]
pub struct Ticket {
    handle: Handle,
    #[pyo3(get, name = "_method")]
    method: Py<Method>,
    /// What the request has on loan, until somebody waits.
    packed: Mutex<Option<Packed>>,
    conversation: Option<Arc<Conversation>>,
}

#[pymethods]
impl Ticket {
    /// Waits for the reply, and gives it or raises its error, as the call itself would. It can be done once.
    ///
    /// `timeout` is in seconds, and by default that of the call. When it runs out a flow is cancelled, and any other request
    /// may still run. To wait and then decide, use `is_ready`.
    #[pyo3(signature = (timeout = None))]
    pub fn wait(&self, py: Python<'_>, timeout: Option<f64>) -> PyResult<Py<PyAny>> {
        let method = self.method.get();
        let timeout = if timeout.is_some() { microseconds(timeout)? } else { method.timeout };
        let packed = take(py, &self.packed)?;
        let mut reply = method.reply_room();
        // A reply that has come is taken with the GIL kept, whatever the method's history.
        let at_once = GilPolicy::once_blocked_for(Duration::ZERO);
        let gil = if self.poll() { &at_once } else { &method.gil };
        // SAFETY: the reply has that much room, and is no Python object.
        let status = unsafe { gil.run(py, || dwell_wait(self.handle, timeout, reply.as_mut_ptr(), reply.len())) }?;
        match self.conversation.as_ref().and_then(|conversation| conversation.exception.get()) {
            Some(exception) => Err(exception.clone_ref(py)),
            None => Method::finish(self.method.bind(py), status, &reply, &packed),
        }
    }

    /// Whether `wait` would return at once. It waits up to `timeout` seconds for that, and leaves the request as it is.
    #[pyo3(signature = (timeout = 0.0))]
    fn is_ready(&self, py: Python<'_>, timeout: f64) -> PyResult<bool> {
        let timeout = microseconds(Some(timeout))?;
        let mut is_ready = self.poll();
        if !is_ready && timeout > 0 {
            is_ready = true;
            // SAFETY: it uses no Python object.
            unsafe { self.method.get().gil.run(py, || dwell_is_ready(self.handle, timeout, &mut is_ready)) }?;
        }
        Ok(is_ready)
    }

    /// Cancels a flow or a keyed request, from any thread. `wait` then raises `dwell.CancelledError`, or gives the reply if
    /// that came first. A handler cannot be cancelled.
    fn cancel(&self) {
        dwell_cancel(self.handle);
    }

    fn __await__<'py>(own: &Bound<'py, Self>) -> PyResult<Bound<'py, PyAny>> {
        own.get().method.bind(own.py()).call_method1("_await", (own,))
    }

    /// Polls for as long as a wait keeps the GIL, and says whether the reply has come.
    fn _spin(&self) -> bool {
        let start = Instant::now();
        let hold = self.method.get().gil.hold;
        loop {
            match self.poll() {
                false if start.elapsed() < hold => {}
                is_ready => return is_ready,
            }
        }
    }

    /// The next item of its stream in a list, which is empty once the flow has ended. It gives `None` after the timeout.
    fn _next(&self, py: Python<'_>, form: &Form, timeout: f64) -> PyResult<Option<Vec<Py<PyAny>>>> {
        let timeout = microseconds(Some(timeout))?;
        let mut item: Scratch = smallvec![0; form.size];
        let mut has_item = false;
        let gil = GilPolicy::once_blocked_for(self.method.get().gil.hold);
        // SAFETY: the item has that much room, and is no Python object.
        match unsafe { gil.run(py, || dwell_next(self.handle, timeout, item.as_mut_ptr(), form.size, &mut has_item)) }?
        {
            TIMEOUT => Ok(None),
            status => {
                check(py, status).and_then(|()| has_item.then(|| form.read(py, &item)).into_iter().collect()).map(Some)
            }
        }
    }

    /// How many questions its callbacks have had.
    #[getter]
    fn _questions(&self) -> usize {
        self.conversation.as_ref().map_or(0, |conversation| conversation.questions.load(Relaxed))
    }
}

impl Ticket {
    /// Whether `wait` would return at once, as it does if the ticket has been used.
    fn poll(&self) -> bool {
        let mut is_ready = true;
        dwell_is_ready(self.handle, 0, &mut is_ready);
        is_ready
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        if self.packed.get_mut().is_ok_and(|packed| packed.is_some()) {
            Python::attach(|py| free_handle(py, dwell_discard, self.handle));
        }
    }
}
