//! Turning Python's values into a type's bytes, and back.
//!
//! Writing gives `None` for a value that is not exactly right. It reads arrays through NumPy's own interface, since the
//! buffer protocol takes a third of a microsecond for each.

use numpy::npyffi::{_PyArray_GET_ITEM_DATA, PY_ARRAY_API, npy_intp};
use numpy::{PyArrayDescr, PyArrayDescrMethods, PyUntypedArray, PyUntypedArrayMethods};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyBytes, PyDict, PyFloat, PyInt, PyList, PyString, PyTuple, PyType};
use pyo3::{IntoPyObjectExt, intern};
use smallvec::{SmallVec, smallvec};

/// Room for a message, which is on the stack if that is short.
pub type Scratch = SmallVec<[u8; 256]>;

/// A type: one element, or an array of them.
#[pyclass(frozen, module = "dwell._native")]
pub struct Form {
    /// The element's type.
    dtype: Py<PyArrayDescr>,
    element: Element,
    element_size: usize,
    shape: Vec<usize>,
    pub size: usize,
}

enum Element {
    Unsigned,
    Signed,
    Float,
    /// Its class, which is a subclass of `bytes`, and its fields.
    Struct(Py<PyType>, Vec<Field>),
    /// Each variant by its bytes.
    Enum(Py<PyDict>),
    Bytes,
}

/// A struct's field: its name, its offset, its type, and whether it can be left out.
#[derive(FromPyObject)]
struct Field(Py<PyString>, usize, Py<Form>, bool);

#[pymethods]
impl Form {
    #[new]
    fn new(
        dtype: Bound<'_, PyArrayDescr>,
        shape: Vec<usize>,
        record: Option<(Py<PyType>, Vec<Field>)>,
        variants: Option<Py<PyDict>>,
    ) -> PyResult<Self> {
        let element_size = dtype.itemsize();
        let element = match (record, variants, dtype.kind()) {
            (Some((_, fields)), ..)
                if fields.iter().any(|Field(_, at, form, _)| at + form.get().size > element_size) =>
            {
                return Err(PyValueError::new_err("a field lies outside its struct"));
            }
            (Some((class, fields)), ..) => Element::Struct(class, fields),
            (_, Some(variants), _) => Element::Enum(variants),
            (.., b'u') => Element::Unsigned,
            (.., b'i') => Element::Signed,
            (.., b'f') => Element::Float,
            _ => Element::Bytes,
        };
        let size = element_size * shape.iter().product::<usize>();
        Ok(Self { dtype: dtype.unbind(), element, element_size, shape, size })
    }

    /// The bytes of a value, or `None` unless that is exactly right.
    fn encode<'py>(&self, value: &Bound<'py, PyAny>) -> Option<Bound<'py, PyBytes>> {
        let mut bytes: Scratch = smallvec![0; self.size];
        self.write(value, &mut bytes).map(|()| PyBytes::new(value.py(), &bytes))
    }

    /// The value at the start of these bytes.
    fn decode(&self, py: Python<'_>, bytes: &[u8]) -> PyResult<Py<PyAny>> {
        self.read_at(py, bytes, 0)
    }
}

/// Writing.
impl Form {
    /// Writes one value into zeros of its size.
    pub fn write(&self, value: &Bound<'_, PyAny>, to: &mut [u8]) -> Option<()> {
        self.write_axes(&self.shape, value, to)
    }

    /// Adds any number of values.
    pub fn write_many(&self, values: &Bound<'_, PyAny>, to: &mut Scratch) -> Option<()> {
        if let Ok(bytes) = values.cast_exact::<PyBytes>() {
            let is_text = matches!(self.element, Element::Unsigned) && self.size == 1 && self.shape.is_empty();
            return is_text.then(|| to.extend_from_slice(bytes.as_bytes()));
        }
        if let Ok(array) = values.cast::<PyUntypedArray>() {
            return self
                .holds_many(&array.dtype(), array.shape())
                .then(|| bytes_of(array))?
                .map(|all| to.extend_from_slice(all));
        }
        items(values)?.iter().try_for_each(|value| {
            let start = to.len();
            to.resize(start + self.size, 0);
            self.write(&value, &mut to[start..])
        })
    }

    /// Whether an array of this type and shape is a list of values.
    pub fn holds_many(&self, dtype: &Bound<'_, PyArrayDescr>, shape: &[usize]) -> bool {
        self.has_dtype(dtype) && shape.get(1..) == Some(&self.shape)
    }

    fn has_dtype(&self, dtype: &Bound<'_, PyArrayDescr>) -> bool {
        dtype.is(&self.dtype) || dtype.is_equiv_to(self.dtype.bind(dtype.py()))
    }

    /// Writes the part of a value that has these last axes.
    fn write_axes(&self, axes: &[usize], value: &Bound<'_, PyAny>, to: &mut [u8]) -> Option<()> {
        if axes.is_empty() && self.write_element(value, to).is_some() {
            return Some(());
        }
        if let Ok(array) = value.cast::<PyUntypedArray>() {
            let fits = self.has_dtype(&array.dtype()) && array.shape() == axes;
            return fits.then(|| bytes_of(array))?.map(|bytes| to.copy_from_slice(bytes));
        }
        let (&len, inner) = axes.split_first().filter(|_| !to.is_empty())?;
        let parts = items(value).filter(|parts| parts.len() == len)?;
        let part_size = to.len() / len;
        parts.iter().zip(to.chunks_mut(part_size)).try_for_each(|(part, to)| self.write_axes(inner, &part, to))
    }

    fn write_element(&self, value: &Bound<'_, PyAny>, to: &mut [u8]) -> Option<()> {
        let Element::Struct(class, fields) = &self.element else {
            return self.bits(value).map(|bits| to.copy_from_slice(&bits.to_le_bytes()[..to.len()]));
        };
        if let Ok(named) = value.cast_exact::<PyDict>() {
            return write_fields(fields, named, 0, to);
        }
        // An item of a structured array is no array itself.
        let record = match value.get_type().is(class) || value.is_exact_instance_of::<PyBytes>() {
            true => value.clone(),
            false if value.is_instance_of::<PyUntypedArray>() => return None,
            false => {
                let dtype = value.getattr_opt(intern!(value.py(), "dtype")).ok()??;
                self.has_dtype(dtype.cast().ok()?).then(|| value.call_method0(intern!(value.py(), "tobytes")))?.ok()?
            }
        };
        let bytes = record.cast::<PyBytes>().ok()?.as_bytes();
        (bytes.len() == to.len()).then(|| to.copy_from_slice(bytes))
    }

    /// Writes a struct from a call's keywords, `others` of which name something else.
    pub fn write_keywords(&self, named: &Bound<'_, PyDict>, others: usize, to: &mut [u8]) -> Option<()> {
        match &self.element {
            Element::Struct(_, fields) if self.shape.is_empty() => write_fields(fields, named, others, to),
            _ => None,
        }
    }

    /// Whether it is a struct with a field of this name.
    pub fn has_field(&self, name: &Bound<'_, PyString>) -> bool {
        matches!(&self.element, Element::Struct(_, fields) if fields.iter().any(|Field(own, ..)| name.as_any().eq(own).unwrap_or(true)))
    }

    /// The bits of a word that a number leaves unused.
    fn spare(&self) -> u32 {
        64 - 8 * self.element_size as u32
    }

    /// A number's bits.
    fn bits(&self, value: &Bound<'_, PyAny>) -> Option<u64> {
        let integer = || value.cast_exact::<PyInt>().ok();
        let real = || value.cast_exact::<PyFloat>().map(|real| real.value()).ok().or_else(|| integer()?.extract().ok());
        match (&self.element, self.element_size) {
            (Element::Float, 8) => real().map(f64::to_bits),
            (Element::Float, 4) => real()
                .filter(|&real| (real as f32).is_finite() == real.is_finite())
                .map(|real| (real as f32).to_bits().into()),
            (Element::Signed, _) => {
                integer()?.extract().ok().filter(|&n: &i64| n << self.spare() >> self.spare() == n).map(|n| n as u64)
            }
            (Element::Unsigned, _) => {
                integer()?.extract().ok().filter(|&n: &u64| n << self.spare() >> self.spare() == n)
            }
            _ => None,
        }
    }
}

/// Writes a struct from a dictionary, which must have exactly `others` entries that are not its fields.
fn write_fields(fields: &[Field], named: &Bound<'_, PyDict>, others: usize, to: &mut [u8]) -> Option<()> {
    let mut used = others;
    for Field(name, offset, form, is_optional) in fields {
        match named.get_item(name).ok()? {
            Some(value) => form.get().write(&value, &mut to[*offset..][..form.get().size]).map(|()| used += 1)?,
            None => is_optional.then_some(())?,
        }
    }
    (used == named.len()).then_some(())
}

/// The items of a list or a tuple.
fn items<'py>(value: &Bound<'py, PyAny>) -> Option<Bound<'py, PyTuple>> {
    value.cast_exact::<PyList>().map(|list| list.to_tuple()).or_else(|_| value.cast_exact::<PyTuple>().cloned()).ok()
}

fn data(array: &Bound<'_, PyUntypedArray>) -> *mut u8 {
    // SAFETY: the object is an array.
    unsafe { (*_PyArray_GET_ITEM_DATA(array.as_array_ptr())).data.cast() }
}

/// The bytes of a contiguous array, which must be copied before any Python code runs.
fn bytes_of<'a>(array: &'a Bound<'_, PyUntypedArray>) -> Option<&'a [u8]> {
    let bytes = array.len() * array.dtype().itemsize();
    // SAFETY: a contiguous array has that many bytes.
    array.is_c_contiguous().then(|| unsafe { std::slice::from_raw_parts(data(array), bytes) })
}

/// Reading.
impl Form {
    fn read_at(&self, py: Python<'_>, bytes: &[u8], offset: usize) -> PyResult<Py<PyAny>> {
        let own = bytes.get(offset..offset + self.size);
        self.read(py, own.ok_or_else(|| PyValueError::new_err("there are too few bytes for the type"))?)
    }

    /// The value of exactly as many bytes as it has.
    pub fn read(&self, py: Python<'_>, bytes: &[u8]) -> PyResult<Py<PyAny>> {
        static NEW_BYTES: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
        let bits = || {
            let mut word = [0; 8];
            word[..bytes.len()].copy_from_slice(bytes);
            u64::from_le_bytes(word)
        };
        match (&self.element, self.size) {
            (_, 0) => Ok(py.None()),
            _ if !self.shape.is_empty() => self.read_array(py, bytes)?.into_py_any(py),
            (Element::Unsigned, _) => bits().into_py_any(py),
            (Element::Signed, _) => ((bits() as i64) << self.spare() >> self.spare()).into_py_any(py),
            (Element::Float, 8) => f64::from_bits(bits()).into_py_any(py),
            (Element::Float, 4) => f32::from_bits(bits() as u32).into_py_any(py),
            (Element::Float, _) => self.read_array(py, bytes)?.call_method0("item")?.into_py_any(py),
            // The class's own constructor takes fields.
            (Element::Struct(class, _), _) => {
                let new =
                    NEW_BYTES.get_or_try_init(py, || py.get_type::<PyBytes>().getattr("__new__").map(Bound::unbind))?;
                new.call1(py, (class, PyBytes::new(py, bytes)))
            }
            (Element::Enum(variants), _) => {
                let bytes = PyBytes::new(py, bytes);
                variants.bind(py).get_item(&bytes)?.unwrap_or(bytes.into_any()).into_py_any(py)
            }
            (Element::Bytes, _) => PyBytes::new(py, bytes).into_py_any(py),
        }
    }

    fn read_array<'py>(&self, py: Python<'py>, bytes: &[u8]) -> PyResult<Bound<'py, PyUntypedArray>> {
        let axes = self.shape.len() as i32;
        let lengths = self.shape.as_ptr().cast::<npy_intp>().cast_mut();
        // SAFETY: the function only reads the lengths, takes over the reference to the type, and gives an array. That has as
        // many bytes as this form.
        unsafe {
            let array = PY_ARRAY_API.PyArray_Empty(py, axes, lengths, self.dtype.bind(py).clone().into_dtype_ptr(), 0);
            let array = Bound::from_owned_ptr_or_err(py, array)?.cast_into_unchecked();
            std::slice::from_raw_parts_mut(data(&array), self.size).copy_from_slice(bytes);
            Ok(array)
        }
    }
}

/// The getter of a struct's field.
#[pyclass(frozen, module = "dwell._native")]
pub struct FieldReader {
    form: Py<Form>,
    offset: usize,
}

#[pymethods]
impl FieldReader {
    #[new]
    fn new(form: Py<Form>, offset: usize) -> Self {
        Self { form, offset }
    }

    fn __call__(&self, py: Python<'_>, record: &[u8]) -> PyResult<Py<PyAny>> {
        self.form.get().read_at(py, record, self.offset)
    }
}
