//! The base of `dwell.Method`, which makes the calls.

use std::ffi::CString;
use std::time::Duration;

use pyo3::buffer::PyBuffer;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyString, PyTuple};
use smallvec::smallvec;

use crate::buffers::place;
use crate::form::{Form, Scratch};
use crate::library::{Argument, DEFAULT, HANDLER, Handle, Status, dwell_call, dwell_map};
use crate::packing::{Packed, Parameter};
use crate::ticket::{Request, Ticket};
use crate::waiting::{GilPolicy, check, microseconds, slowly};

/// A method of one running service.
///
/// The subclass has `_convert`, for arguments that are not exactly right, `_fetch`, for a buffer that is returned, and
/// `_failure`, which makes the exception for an `Err`.
#[pyclass(frozen, subclass, module = "dwell._native")]
pub struct Method {
    pub service: Handle,
    pub name: CString,
    parameters: Vec<Parameter>,
    /// The place of its `Sender` among its arguments. The caller passes nothing for that.
    sender: Option<usize>,
    /// It is `None` if the method returns a buffer.
    reply: Option<Py<Form>>,
    error: Option<Py<Form>>,
    /// In microseconds, or [`DEFAULT`].
    pub timeout: u64,
    pub expire_after: Option<Duration>,
    pub gil: GilPolicy,
}

#[pymethods]
impl Method {
    /// The times are in seconds: the timeout, the expiry, and how long a wait keeps the GIL.
    #[new]
    fn new(
        service: Handle,
        name: CString,
        parameters: Vec<(Py<PyString>, String, Py<Form>)>,
        reply: Option<Py<Form>>,
        error: Option<Py<Form>>,
        times: (Option<f64>, Option<f64>, f64),
    ) -> PyResult<Self> {
        let (timeout, expire_after, hold_gil) = times;
        let duration = |seconds| microseconds(Some(seconds)).map(Duration::from_micros);
        Ok(Self {
            service,
            name,
            sender: parameters.iter().position(|(_, kind, _)| kind == "stream"),
            parameters: parameters
                .into_iter()
                .filter(|(_, kind, _)| kind != "stream")
                .map(|(name, kind, form)| Parameter::new(name, &kind, form))
                .collect(),
            reply,
            error,
            timeout: microseconds(timeout)?,
            expire_after: expire_after.map(duration).transpose()?,
            gil: GilPolicy::holding_for(duration(hold_gil)?),
        })
    }

    /// Calls the method, and waits for its reply.
    #[pyo3(signature = (*values, **named))]
    fn __call__(
        own: &Bound<'_, Self>,
        values: &Bound<'_, PyTuple>,
        named: Option<&Bound<'_, PyDict>>,
    ) -> PyResult<Py<PyAny>> {
        let py = own.py();
        let method = own.get();
        let mut packed = Packed::default();
        Self::pack(own, values, named, &mut packed)?;
        if packed.conversation.is_some() || method.timeout != DEFAULT || method.expire_after.is_some() {
            return Request::new(own, packed).send(py)?.wait(py, None);
        }
        let mut reply = method.reply_room();
        let call = |arguments: &[Argument]| {
            let name = method.name.as_ptr();
            // SAFETY: the arguments are copies, and the reply has that much room.
            unsafe {
                dwell_call(method.service, name, arguments.as_ptr(), arguments.len(), reply.as_mut_ptr(), reply.len())
            }
        };
        // SAFETY: the call uses no Python object.
        let status = unsafe { method.gil.run(py, || packed.with_arguments(call)) }?;
        Self::finish(own, status, &reply, &packed)
    }

    /// Sends a request, and gives a `Ticket` for its reply. If the ring is full it waits for room.
    ///
    /// One thread's requests start in the order in which it sends them.
    #[pyo3(signature = (*values, **named))]
    fn submit(
        own: &Bound<'_, Self>,
        values: &Bound<'_, PyTuple>,
        named: Option<&Bound<'_, PyDict>>,
    ) -> PyResult<Ticket> {
        Self::_prepare(own, values, named)?.send(own.py())
    }

    /// As `submit`, but it gives `None` if the ring is full.
    #[pyo3(signature = (*values, **named))]
    fn try_submit(
        own: &Bound<'_, Self>,
        values: &Bound<'_, PyTuple>,
        named: Option<&Bound<'_, PyDict>>,
    ) -> PyResult<Option<Ticket>> {
        Self::_prepare(own, values, named)?.try_send(own.py())
    }

    #[pyo3(signature = (*values, **named))]
    fn _prepare(
        own: &Bound<'_, Self>,
        values: &Bound<'_, PyTuple>,
        named: Option<&Bound<'_, PyDict>>,
    ) -> PyResult<Request> {
        let mut packed = Packed::default();
        Self::pack(own, values, named, &mut packed).map(|()| Request::new(own, packed))
    }

    fn _map(&self, py: Python<'_>, columns: Vec<PyBuffer<u8>>, items: usize, replies: PyBuffer<u8>) -> PyResult<()> {
        let column =
            |column| place(column, false).map(|(data, bytes)| Argument { data: data.cast(), bytes, buffer: 0 });
        let arguments = columns.iter().map(column).collect::<PyResult<Vec<_>>>()?;
        let (to, bytes) = place(&replies, true)?;
        let name = self.name.as_ptr();
        // SAFETY: the arrays cannot move while they are exported.
        unsafe {
            slowly(py, || {
                dwell_map(self.service, name, arguments.as_ptr(), arguments.len(), items, self.timeout, to, bytes)
            })
        }
    }
}

impl Method {
    #[inline]
    fn pack(
        own: &Bound<'_, Self>,
        values: &Bound<'_, PyTuple>,
        named: Option<&Bound<'_, PyDict>>,
        packed: &mut Packed,
    ) -> PyResult<()> {
        if packed.add_exact(&own.get().parameters, values, named).is_none() {
            let (arguments, copy_back) = own.call_method("_convert", values, named)?.extract()?;
            *packed = Packed::of_converted(arguments, copy_back);
        }
        own.get().sender.into_iter().for_each(|place| packed.insert_blank(place));
        Ok(())
    }

    #[inline]
    pub fn reply_room(&self) -> Scratch {
        let size = |form: &Py<Form>| form.get().size;
        smallvec![0; self.reply.as_ref().map_or(size_of::<Handle>(), size).max(self.error.as_ref().map_or(0, size))]
    }

    /// The value of a call that has ended with this status, or its exception.
    #[inline]
    pub fn finish(own: &Bound<'_, Self>, status: Status, reply: &[u8], packed: &Packed) -> PyResult<Py<PyAny>> {
        let py = own.py();
        let method = own.get();
        let error = method.error.as_ref().filter(|_| status == HANDLER);
        if error.is_none() {
            check(py, status)?;
        }
        if let Some(copy_back) = &packed.copy_back {
            copy_back.call0(py)?;
        }
        let read = |form: &Py<Form>| form.get().read(py, &reply[..form.get().size]);
        match (error, &method.reply) {
            (Some(error), _) => Err(PyErr::from_value(own.call_method1("_failure", (read(error)?,))?)),
            (_, Some(form)) => read(form),
            (_, None) => Ok(own.call_method1("_fetch", (reply,))?.unbind()),
        }
    }
}
