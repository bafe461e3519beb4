//! Running a Python function for a flow.

use std::ffi::c_void;
use std::slice;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use pyo3::prelude::*;
use pyo3::types::PyBytes;

use crate::library::{Callback, Handle, dwell_cancel};
use crate::waiting::from_library;

/// What the callbacks of one request share.
#[derive(Default)]
pub struct Conversation {
    /// The request's ticket, once it has been sent.
    pub ticket: OnceLock<Handle>,
    /// How many questions have come.
    pub questions: AtomicUsize,
    /// The first exception that a function has raised, which the caller gets in place of the reply.
    pub exception: OnceLock<PyErr>,
}

/// A function from a question's bytes to an answer's bytes or an error code, and the sizes of the two.
#[derive(FromPyObject)]
pub struct Answerer(Py<PyAny>, usize, usize);

/// An [`Answerer`] of one request. The library has its address, so it is boxed.
pub struct BoundAnswerer(Answerer, Arc<Conversation>);

impl BoundAnswerer {
    pub fn new(answerer: Answerer, conversation: Arc<Conversation>) -> Box<Self> {
        Box::new(Self(answerer, conversation))
    }

    /// What the library takes. It is valid as long as this is.
    pub fn for_library(&self) -> Callback {
        let Answerer(_, question_bytes, answer_bytes) = self.0;
        Callback { function: answer, data: (&raw const *self).cast_mut().cast(), question_bytes, answer_bytes }
    }
}

unsafe extern "C" fn answer(data: *mut c_void, question: *const u8, answer: *mut u8) -> i64 {
    // SAFETY: `for_library` gave this address, and the ticket keeps the box.
    let BoundAnswerer(Answerer(function, question_bytes, answer_bytes), conversation) = unsafe { &*data.cast() };
    // SAFETY: the library has checked the two sizes.
    let (question, answer) =
        unsafe { (slice::from_raw_parts(question, *question_bytes), slice::from_raw_parts_mut(answer, *answer_bytes)) };
    if conversation.exception.get().is_some() {
        return -1;
    }
    conversation.questions.fetch_add(1, Relaxed);
    from_library(|py| {
        let answered = function.bind(py).call1((PyBytes::new(py, question),)).and_then(|result| {
            match result.cast::<PyBytes>().map(|bytes| bytes.as_bytes()) {
                Ok(bytes) if bytes.len() == answer.len() => answer.copy_from_slice(bytes),
                _ => return result.extract(),
            }
            Ok(0)
        });
        answered.unwrap_or_else(|exception| {
            conversation.exception.get_or_init(|| exception);
            // Otherwise a flow that asks again after an error would keep the exception from its caller.
            conversation.ticket.get().map(|&ticket| dwell_cancel(ticket));
            -1
        })
    })
}
