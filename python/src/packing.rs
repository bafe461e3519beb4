//! A call's arguments, copied out of their Python objects. Another thread could resize an array once the GIL has gone.

use std::ptr;
use std::sync::Arc;

use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyDict, PyString, PyTuple};
use smallvec::SmallVec;

use crate::buffers::Memory;
use crate::callback::{Answerer, BoundAnswerer, Conversation};
use crate::form::{Form, Scratch};
use crate::library::{Argument, Callback};

/// A parameter's name, the manifest's word for how it travels, and its value's or element's type.
pub struct Parameter {
    name: Py<PyString>,
    passing: Passing,
    form: Py<Form>,
}

#[derive(Clone, Copy, PartialEq)]
enum Passing {
    Value,
    Slice,
    ReadBuffer,
    WrittenBuffer,
    /// A kept buffer or a callback, which the Python half prepares.
    Other,
}

impl Parameter {
    pub fn new(name: Py<PyString>, kind: &str, form: Py<Form>) -> Self {
        let passing = match kind {
            "value" => Passing::Value,
            "slice" => Passing::Slice,
            "read" => Passing::ReadBuffer,
            "write" | "share" => Passing::WrittenBuffer,
            _ => Passing::Other,
        };
        Self { name, passing, form }
    }
}

/// An argument that the Python half has converted.
#[derive(FromPyObject)]
pub enum Converted<'py> {
    Inline(Bound<'py, PyBytes>),
    Buffer(Py<Memory>),
    Callback(Answerer),
}

enum Part {
    /// So many of the next bytes.
    Inline(usize),
    Buffer(Py<Memory>),
    Callback(Box<BoundAnswerer>),
}

#[derive(Default)]
pub struct Packed {
    bytes: Scratch,
    parts: SmallVec<[Part; 6]>,
    /// There is one if it has callbacks.
    pub conversation: Option<Arc<Conversation>>,
    /// What copies results back into the caller's arrays.
    pub copy_back: Option<Py<PyAny>>,
}

impl Packed {
    /// Adds all the arguments, if they are exactly right. The keywords that name no parameter can be the last one's fields.
    #[inline]
    pub fn add_exact(
        &mut self,
        parameters: &[Parameter],
        values: &Bound<'_, PyTuple>,
        named: Option<&Bound<'_, PyDict>>,
    ) -> Option<()> {
        let (by_place, by_name) = parameters.split_at_checked(values.len())?;
        by_place.iter().zip(values.iter_borrowed()).try_for_each(|(parameter, value)| self.add(parameter, &value))?;
        let Some(named) = named else { return by_name.is_empty().then_some(()) };
        for (earlier, parameter) in by_name.iter().enumerate() {
            let Some(value) = named.get_item(&parameter.name).ok()? else {
                let form = parameter.form.get();
                let has_fields = |other: &Parameter| form.has_field(other.name.bind(named.py()));
                let is_last = earlier + 1 == by_name.len() && parameter.passing == Passing::Value;
                let is_clear = is_last && !by_name[..earlier].iter().any(has_fields);
                return is_clear.then(|| form.write_keywords(named, earlier, self.room_for(form.size)))?;
            };
            self.add(parameter, &value)?;
        }
        (named.len() == by_name.len()).then_some(())
    }

    #[inline]
    fn add(&mut self, Parameter { passing, form, .. }: &Parameter, value: &Bound<'_, PyAny>) -> Option<()> {
        let form = form.get();
        match passing {
            Passing::Value => return form.write(value, self.room_for(form.size)),
            Passing::Slice => {
                let start = self.bytes.len();
                form.write_many(value, &mut self.bytes)?;
                self.parts.push(Part::Inline(self.bytes.len() - start));
            }
            Passing::ReadBuffer | Passing::WrittenBuffer => {
                let buffer = value.cast::<Memory>().ok()?;
                let Memory { dtype, shape, is_writable, .. } = buffer.get();
                let fits =
                    form.holds_many(dtype.bind(value.py()), shape) && (*is_writable || *passing == Passing::ReadBuffer);
                self.parts.push(Part::Buffer(fits.then(|| buffer.clone().unbind())?));
            }
            Passing::Other => return None,
        }
        Some(())
    }

    /// Adds an inline argument of zeros.
    #[inline]
    fn room_for(&mut self, size: usize) -> &mut [u8] {
        let start = self.bytes.len();
        self.bytes.resize(start + size, 0);
        self.parts.push(Part::Inline(size));
        &mut self.bytes[start..]
    }

    /// Puts an argument with no bytes among the others.
    pub fn insert_blank(&mut self, place: usize) {
        self.parts.insert(place.min(self.parts.len()), Part::Inline(0));
    }

    pub fn of_converted(arguments: Vec<Converted<'_>>, copy_back: Option<Py<PyAny>>) -> Self {
        let mut packed = Self { copy_back, ..Self::default() };
        for argument in arguments {
            match argument {
                Converted::Inline(bytes) => packed.room_for(bytes.as_bytes().len()).copy_from_slice(bytes.as_bytes()),
                Converted::Buffer(buffer) => packed.parts.push(Part::Buffer(buffer)),
                Converted::Callback(answerer) => {
                    let conversation = packed.conversation.get_or_insert_default().clone();
                    packed.parts.push(Part::Callback(BoundAnswerer::new(answerer, conversation)));
                }
            }
        }
        packed
    }

    /// Calls `send` with the arguments as the library takes them. This uses no Python object.
    #[inline]
    pub fn with_arguments<T>(&self, send: impl FnOnce(&[Argument]) -> T) -> T {
        let answerers = self.parts.iter().filter_map(|part| match part {
            Part::Callback(answerer) => Some(answerer.for_library()),
            _ => None,
        });
        let callbacks = Vec::from_iter(answerers);
        let mut next_callback = callbacks.as_ptr().cast::<u8>();
        let mut next_value = self.bytes.as_ptr();
        let take = |next: &mut *const u8, bytes| Argument {
            data: std::mem::replace(next, next.wrapping_add(bytes)),
            bytes,
            buffer: 0,
        };
        let arguments = self.parts.iter().map(|part| match part {
            Part::Inline(bytes) => take(&mut next_value, *bytes),
            Part::Callback(_) => take(&mut next_callback, size_of::<Callback>()),
            Part::Buffer(buffer) => Argument { data: ptr::null(), bytes: 0, buffer: buffer.get().handle },
        });
        send(&SmallVec::<[_; 6]>::from_iter(arguments))
    }
}
