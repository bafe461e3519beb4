//! The fast path of a method that takes only numbers and arrays.
//!
//! It serves arguments that are already exactly right. Anything else goes to the method in Python, which
//! converts it or says what is wrong.

use std::ffi::CString;

use pyo3::buffer::PyUntypedBuffer;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyFloat, PyInt, PyTuple};
use pyo3::{IntoPyObjectExt, intern};
use smallvec::SmallVec;

use crate::library::{Argument, Handle, dwell_call};
use crate::waiting::{Length, check, run};

/// A type, as an array of it shows it.
struct Form {
    /// The element's letter in the notation of `struct`.
    format: CString,
    size: usize,
    shape: Vec<usize>,
}

impl Form {
    fn of(sample: &Bound<'_, PyAny>) -> PyResult<Self> {
        // The first axis lets a number be an array too.
        let sample = PyUntypedBuffer::get(sample)?;
        Ok(Self { format: sample.format().into(), size: sample.item_size(), shape: sample.shape()[1..].into() })
    }

    fn is_float(&self) -> bool {
        matches!(self.format.as_bytes(), b"f" | b"d")
    }

    fn is_signed(&self) -> bool {
        self.format.as_bytes().iter().all(u8::is_ascii_lowercase)
    }

    /// A number's bits.
    fn number(&self, value: &Bound<'_, PyAny>) -> Option<u64> {
        let spare = 64 - 8 * self.size as u32;
        match (self.is_float(), self.is_signed()) {
            (true, _) => {
                let value = value.cast_exact::<PyFloat>().ok()?.value();
                let single = Some(value as f32).filter(|single| single.is_finite() == value.is_finite());
                if spare == 0 { Some(value.to_bits()) } else { Some(single?.to_bits().into()) }
            }
            (_, true) => value
                .cast_exact::<PyInt>()
                .ok()?
                .extract()
                .ok()
                .filter(|&n: &i64| n << spare >> spare == n)
                .map(|n| n as u64),
            _ => value.cast_exact::<PyInt>().ok()?.extract().ok().filter(|&n: &u64| n << spare >> spare == n),
        }
    }

    /// An array of this form, or of any number of it.
    fn array(&self, value: &Bound<'_, PyAny>, is_slice: bool) -> Option<PyUntypedBuffer> {
        let array = PyUntypedBuffer::get(value).ok()?;
        let fits = array.format() == &*self.format && array.shape().get(usize::from(is_slice)..) == Some(&self.shape);
        (fits && array.is_c_contiguous()).then_some(array)
    }

    fn to_number(&self, py: Python<'_>, bits: u64) -> PyResult<Py<PyAny>> {
        let spare = 64 - 8 * self.size as u32;
        match (self.is_float(), self.is_signed()) {
            (true, _) if spare == 0 => f64::from_bits(bits).into_py_any(py),
            (true, _) => f32::from_bits(bits as u32).into_py_any(py),
            (_, true) => ((bits as i64) << spare >> spare).into_py_any(py),
            _ => bits.into_py_any(py),
        }
    }
}

enum Reply {
    Nothing,
    Number(Form),
    /// With what makes an array for it.
    Array(Py<PyAny>),
}

enum Taken {
    Number(u64, usize),
    Array(PyUntypedBuffer),
}

/// A method, called without Python's help where that is possible.
#[pyclass(frozen, module = "dwell._native")]
pub struct Shortcut {
    method: Py<PyAny>,
    service: Handle,
    name: CString,
    /// Each with whether it is a slice.
    parameters: Vec<(Form, bool)>,
    reply: Reply,
}

#[pymethods]
impl Shortcut {
    /// Each type is given as an array that holds one value of it. Numbers have up to 8 bytes, and floats 4 or 8.
    #[new]
    fn new(
        method: Py<PyAny>,
        service: Handle,
        name: CString,
        parameters: Vec<(Bound<'_, PyAny>, bool)>,
        reply: Option<Bound<'_, PyAny>>,
    ) -> PyResult<Self> {
        let parameters = parameters.iter().map(|(sample, is_slice)| Ok((Form::of(sample)?, *is_slice)));
        let reply = match reply.map(|sample| Form::of(&sample).map(|form| (form, sample))).transpose()? {
            None => Reply::Nothing,
            Some((form, _)) if form.shape.is_empty() => Reply::Number(form),
            Some((_, sample)) => Reply::Array(sample.get_item(0)?.getattr(intern!(sample.py(), "copy"))?.unbind()),
        };
        Ok(Self { method, service, name, parameters: parameters.collect::<PyResult<_>>()?, reply })
    }

    #[pyo3(signature = (*values, **named))]
    fn __call__(&self, values: &Bound<'_, PyTuple>, named: Option<&Bound<'_, PyDict>>) -> PyResult<Py<PyAny>> {
        let (py, mut taken) = (values.py(), SmallVec::<[Taken; 6]>::new());
        let take = |(value, (form, is_slice)): (Borrowed<'_, '_, PyAny>, &(Form, bool))| match form.shape.is_empty()
            && !is_slice
        {
            true => Some(Taken::Number(form.number(&value)?, form.size)),
            false => form.array(&value, *is_slice).map(Taken::Array),
        };
        taken.extend(values.iter_borrowed().zip(&self.parameters).map_while(take));
        if named.is_some() || values.len() != self.parameters.len() || taken.len() != values.len() {
            return self.method.call(py, values, named);
        }
        // Both supported processors are little-endian, so a number's low bytes come first.
        let arguments = SmallVec::<[Argument; 6]>::from_iter(taken.iter().map(|taken| match taken {
            Taken::Number(bits, bytes) => Argument { data: std::ptr::from_ref(bits).cast(), bytes: *bytes, buffer: 0 },
            Taken::Array(array) => Argument { data: array.buf_ptr().cast(), bytes: array.len_bytes(), buffer: 0 },
        }));
        // SAFETY: the arrays cannot move while they are exported, and each caller below gives that much room.
        let call = |reply, bytes| unsafe {
            let (name, count) = (self.name.as_ptr(), arguments.len());
            check(
                py,
                run(py, Length::Short, || dwell_call(self.service, name, arguments.as_ptr(), count, reply, bytes))?,
            )
        };
        let mut bits = 0u64;
        match &self.reply {
            Reply::Nothing => call((&raw mut bits).cast(), 0).map(|()| py.None()),
            Reply::Number(form) => call((&raw mut bits).cast(), form.size).and_then(|()| form.to_number(py, bits)),
            Reply::Array(make) => {
                let array = make.call0(py)?;
                let room = PyUntypedBuffer::get(array.bind(py))?;
                call(room.buf_ptr().cast(), room.len_bytes()).map(|()| array)
            }
        }
    }

    fn __repr__(&self, py: Python<'_>) -> PyResult<String> {
        self.method.bind(py).repr()?.extract()
    }
}
