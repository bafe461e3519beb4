//! The fast path of a method that takes only numbers and arrays.
//!
//! It serves arguments that are already exactly right. Anything else goes to the method in Python, which
//! converts it or says what is wrong. It reads arrays through NumPy's own interface, since the buffer protocol
//! takes a third of a microsecond for each.

use std::ffi::CString;
use std::ptr;

use numpy::npyffi::{_PyArray_GET_ITEM_DATA, PY_ARRAY_API, npy_intp};
use numpy::{PyArrayDescr, PyArrayDescrMethods, PyUntypedArray, PyUntypedArrayMethods};
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyFloat, PyInt, PyTuple};
use smallvec::SmallVec;

use crate::library::{Argument, Handle, dwell_call};
use crate::waiting::{Length, check, run};

/// A type: an array of this shape, or a number if that is empty.
struct Form {
    dtype: Py<PyArrayDescr>,
    /// NumPy's letter for the element's kind, and its size.
    kind: u8,
    size: usize,
    shape: Vec<usize>,
}

type Given<'py> = (Bound<'py, PyArrayDescr>, Vec<usize>);

impl Form {
    fn new((dtype, shape): Given<'_>) -> Self {
        Self { kind: dtype.kind(), size: dtype.itemsize(), shape, dtype: dtype.unbind() }
    }

    /// The bits of a word that a number leaves unused.
    fn spare(&self) -> u32 {
        64 - 8 * self.size as u32
    }

    /// A number's bits.
    fn number(&self, value: &Bound<'_, PyAny>) -> Option<u64> {
        let spare = self.spare();
        let integer = || value.cast_exact::<PyInt>().ok();
        match self.kind {
            b'f' => {
                let value = value.cast_exact::<PyFloat>().ok()?.value();
                let single = Some(value as f32).filter(|single| single.is_finite() == value.is_finite());
                if spare == 0 { Some(value.to_bits()) } else { Some(single?.to_bits().into()) }
            }
            b'i' => integer()?.extract().ok().filter(|&n: &i64| n << spare >> spare == n).map(|n| n as u64),
            _ => integer()?.extract().ok().filter(|&n: &u64| n << spare >> spare == n),
        }
    }

    /// The bytes of an array of this form, or of any number of it.
    fn array<'a>(&self, value: &'a Bound<'_, PyAny>, is_slice: bool) -> Option<&'a [u8]> {
        let array = value.cast::<PyUntypedArray>().ok()?;
        let fits = array.dtype().is(&self.dtype) && array.shape().get(usize::from(is_slice)..) == Some(&self.shape);
        // SAFETY: a contiguous array has that many bytes, and they are copied before the GIL is given up.
        (fits && array.is_c_contiguous())
            .then(|| unsafe { std::slice::from_raw_parts(data(array), array.len() * self.size) })
    }

    fn to_number(&self, py: Python<'_>, bits: u64) -> PyResult<Py<PyAny>> {
        match (self.kind, self.spare()) {
            (b'f', 0) => f64::from_bits(bits).into_py_any(py),
            (b'f', _) => f32::from_bits(bits as u32).into_py_any(py),
            (b'i', spare) => ((bits as i64) << spare >> spare).into_py_any(py),
            _ => bits.into_py_any(py),
        }
    }

    fn empty<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyUntypedArray>> {
        let axes = self.shape.len() as i32;
        let lengths = self.shape.as_ptr().cast::<npy_intp>().cast_mut();
        // SAFETY: the function only reads the lengths, takes over the reference to the type, and gives an array.
        unsafe {
            let array = PY_ARRAY_API.PyArray_Empty(py, axes, lengths, self.dtype.bind(py).clone().into_dtype_ptr(), 0);
            Ok(Bound::from_owned_ptr_or_err(py, array)?.cast_into_unchecked())
        }
    }
}

fn data(array: &Bound<'_, PyUntypedArray>) -> *mut u8 {
    // SAFETY: the object is an array.
    unsafe { (*_PyArray_GET_ITEM_DATA(array.as_array_ptr())).data.cast() }
}

/// A method, called without Python's help where that is possible.
#[pyclass(frozen, module = "dwell._native")]
pub struct Shortcut {
    method: Py<PyAny>,
    service: Handle,
    name: CString,
    /// Each with whether it is a slice.
    parameters: Vec<(Form, bool)>,
    reply: Option<Form>,
}

#[pymethods]
impl Shortcut {
    /// Each type is a dtype and a shape. A number has up to 8 bytes, and 4 or 8 if it is a float.
    #[new]
    fn new(
        method: Py<PyAny>,
        service: Handle,
        name: CString,
        parameters: Vec<(Given<'_>, bool)>,
        reply: Option<Given<'_>>,
    ) -> Self {
        let parameters = parameters.into_iter().map(|(form, is_slice)| (Form::new(form), is_slice)).collect();
        Self { method, service, name, parameters, reply: reply.map(Form::new) }
    }

    #[pyo3(signature = (*values, **named))]
    fn __call__(&self, values: &Bound<'_, PyTuple>, named: Option<&Bound<'_, PyDict>>) -> PyResult<Py<PyAny>> {
        // A copy, since another thread could resize an array once the GIL has gone.
        let py = values.py();
        let mut bytes = SmallVec::<[u8; 256]>::new();
        let mut arguments = SmallVec::<[Argument; 6]>::new();
        for (value, (form, is_slice)) in values.iter_borrowed().zip(&self.parameters) {
            let start = bytes.len();
            let copied = match form.shape.is_empty() && !is_slice {
                true => form.number(&value).map(|bits| bytes.extend_from_slice(&bits.to_le_bytes()[..form.size])),
                false => form.array(&value, *is_slice).map(|array| bytes.extend_from_slice(array)),
            };
            arguments.extend(copied.map(|()| Argument { data: ptr::null(), bytes: bytes.len() - start, buffer: 0 }));
        }
        if named.is_some() || values.len() != self.parameters.len() || arguments.len() != values.len() {
            return self.method.call(py, values, named);
        }
        let mut next = bytes.as_ptr();
        for argument in &mut arguments {
            argument.data = next;
            next = next.wrapping_add(argument.bytes);
        }
        // SAFETY: the arguments are copies, and each use below passes a reply with that much room.
        let call = |reply, room| unsafe {
            let name = self.name.as_ptr();
            let count = arguments.len();
            check(
                py,
                run(py, Length::Short, || dwell_call(self.service, name, arguments.as_ptr(), count, reply, room))?,
            )
        };
        match &self.reply {
            None => call(ptr::null_mut(), 0).map(|()| py.None()),
            Some(form) if form.shape.is_empty() => {
                let mut bits = [0; 8];
                call(bits.as_mut_ptr(), form.size).and_then(|()| form.to_number(py, u64::from_le_bytes(bits)))
            }
            Some(form) => {
                let array = form.empty(py)?;
                call(data(&array), array.len() * form.size).map(|()| array.into_any().unbind())
            }
        }
    }

    fn __repr__(&self, py: Python<'_>) -> PyResult<String> {
        self.method.bind(py).repr()?.extract()
    }
}
