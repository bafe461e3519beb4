//! A call's arguments, checked against the manifest.

use std::ffi::c_void;
use std::panic::resume_unwind;
use std::sync::Arc;

use dwell_shared::control_block::MAX_MESSAGE;
use dwell_shared::manifest::{Field, Kind, Method};
use dwell_shared::transport::Argument;
use runtime::__private::{Memory, Untyped, UntypedCallback, UntypedStream};
use smallvec::SmallVec;

use crate::buffers::{Bytes, DwellBuffer, Hold};
use crate::handles;
use crate::pointers::items;
use crate::status::{Failure, Result, invalid};

/// One argument of a call. Leave the fields that do not apply zero, which for a `Sender` is all of them.
#[repr(C)]
pub struct DwellArgument {
    /// The bytes of a value or an inline slice, or a `DwellCallback`.
    pub data: *const c_void,
    /// Their number.
    pub bytes: usize,
    /// The buffer of a `Slice`, `SliceMut`, `Cells` or `Kept`.
    pub buffer: *mut DwellBuffer,
}

/// What a flow's `Callback` calls. It runs only while a thread waits for the reply or polls for it, and on that thread.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct DwellCallback {
    /// Writes the answer and returns 0. The flow gets any other 32-bit code as `CallbackError::Failed`, and a negative number
    /// as `CallbackError::Panicked`. Both pointers are aligned for any type that travels.
    pub function: Option<unsafe extern "C" fn(data: *mut c_void, question: *const c_void, answer: *mut c_void) -> i64>,
    /// The function's own. It must stay valid until the call has returned, or its ticket has been freed.
    pub data: *mut c_void,
    /// The size of a question.
    pub question_bytes: usize,
    /// The size of an answer.
    pub answer_bytes: usize,
}

// SAFETY: dwell.h says that the function runs on whichever thread waits.
unsafe impl Send for DwellCallback {}

/// Room for a question or an answer.
#[repr(align(16))]
struct Message([u8; MAX_MESSAGE]);

impl DwellCallback {
    /// Turns the question at the start of `message` into its answer.
    fn answer(&self, message: &mut [u8]) -> std::result::Result<(), u32> {
        let mut question = Message([0; _]);
        let mut answer = Message([0; _]);
        question.0.copy_from_slice(message);
        // SAFETY: dwell.h requires a function that can be called with its data, and both messages have the greatest size.
        let call = |function: unsafe extern "C" fn(_, _, _) -> _| unsafe {
            function(self.data, question.0.as_ptr().cast(), answer.0.as_mut_ptr().cast())
        };
        match self.function.map(call).and_then(|code| u32::try_from(code).ok()) {
            Some(0) => message.copy_from_slice(&answer.0),
            Some(code) => return Err(code),
            // The runtime catches this, and tells the flow that its closure has panicked.
            None => resume_unwind(Box::new(())),
        }
        Ok(())
    }
}

/// A buffer that a call has to itself, as far as its kind needs.
struct Held {
    handle: *mut DwellBuffer,
    field: &'static Field,
    bytes: Arc<Bytes>,
    hold: Hold,
    elements: Memory,
}

/// Arguments that fit their method, with their buffers held.
pub struct Checked<'a> {
    method: &'static Method,
    given: &'a [DwellArgument],
    buffers: Vec<Held>,
    pub callbacks: Vec<UntypedCallback>,
    pub stream: Option<UntypedStream>,
}

impl<'a> Checked<'a> {
    /// Each argument's `data` must have its `bytes`, for as long as the result lives.
    #[inline]
    pub unsafe fn new(client: &Untyped, method: &'static Method, given: &'a [DwellArgument]) -> Result<Self> {
        check_count(method, given.len())?;
        let mut checked = Self { method, given, buffers: Vec::new(), callbacks: Vec::new(), stream: None };
        for (given, field) in given.iter().zip(method.arguments) {
            match field.kind {
                Kind::Value | Kind::Slice => check_inline(given, field),
                // SAFETY: `new` requires valid data.
                Kind::Callback => unsafe { prepare(client, given, field) }.map(|ready| checked.callbacks.push(ready)),
                Kind::Stream if given.bytes > 0 || !given.buffer.is_null() => {
                    Err(invalid("it is the flow's end of a stream, so it must be all zeros; read with `dwell_next`"))
                }
                Kind::Stream => {
                    client.stream(field.size).map(|ready| checked.stream = Some(ready)).map_err(Failure::from)
                }
                _ => hold(given, field, &checked.buffers).map(|held| checked.buffers.push(held)),
            }
            .map_err(|failure| naming(method, field, failure))?;
        }
        Ok(checked)
    }

    /// The arguments as the runtime takes them.
    #[inline]
    pub fn list(&self) -> Result<SmallVec<[Argument<'_, Memory>; 8]>> {
        let mut buffers = self.buffers.iter().map(|held| &held.elements);
        let mut callbacks = self.callbacks.iter().map(AsRef::as_ref);
        let mut list = SmallVec::new();
        for (given, field) in self.given.iter().zip(self.method.arguments) {
            let memory = match field.kind {
                Kind::Value | Kind::Slice => None,
                Kind::Callback => callbacks.next(),
                Kind::Stream => self.stream.as_ref().map(AsRef::as_ref),
                _ => buffers.next(),
            };
            list.push(match memory {
                Some(memory) => Argument::Buffer(memory),
                // SAFETY: `new` requires valid data.
                None => Argument::Inline(unsafe { items(given.data.cast(), given.bytes, field.name) }?),
            });
        }
        Ok(list)
    }

    /// Frees the handles of the buffers that the service now keeps.
    #[inline]
    pub fn give_up_kept(&mut self) {
        for held in self.buffers.drain(..).filter(|held| held.field.kind == Kind::Keep) {
            if let Hold::Sole(mut contents) = held.hold {
                *contents = None;
            }
            // Another thread may have freed it meanwhile.
            drop(handles::remove(held.handle));
        }
    }
}

#[inline]
pub fn check_count(method: &Method, count: usize) -> Result<()> {
    match method.arguments.len() {
        needed if needed == count => Ok(()),
        needed => Err(invalid(format!("`{}` takes {needed} arguments, and was given {count}", method.name))),
    }
}

/// Says which argument a failure is about.
#[cold]
pub fn naming(method: &Method, field: &Field, failure: Failure) -> Failure {
    Failure { message: format!("argument `{}` of `{}`: {}", field.name, method.name, failure.message), ..failure }
}

#[inline]
fn check_inline(given: &DwellArgument, field: &Field) -> Result<()> {
    let Field { ty, size, kind, .. } = *field;
    match kind {
        _ if !given.buffer.is_null() => Err(invalid("it travels inline, not in a buffer")),
        Kind::Slice => count_elements(given.bytes, field).map(drop),
        _ if given.bytes == size => Ok(()),
        _ => Err(invalid(format!("`{ty}` has {size} bytes, and {} were given", given.bytes))),
    }
}

fn count_elements(bytes: usize, &Field { ty, size, .. }: &Field) -> Result<usize> {
    match bytes.is_multiple_of(size) {
        true => Ok(bytes / size),
        false => Err(invalid(format!("{bytes} bytes are no whole number of `{ty}`, which has {size}"))),
    }
}

/// Checks a callback, and makes it ready for the flow. The argument's `data` must have its `bytes`.
unsafe fn prepare(client: &Untyped, given: &DwellArgument, field: &Field) -> Result<UntypedCallback> {
    if given.bytes != size_of::<DwellCallback>() || given.data.is_null() {
        return Err(invalid("it is a callback, so its data must be a `DwellCallback`"));
    }
    // SAFETY: the data has that many bytes, and any bits are a `DwellCallback`.
    let callback = unsafe { given.data.cast::<DwellCallback>().read_unaligned() };
    let Some([question, answer]) = client.listing.callback_sizes(field) else {
        return Err(invalid("the library does not list its callbacks' types; build it again with this dwell"));
    };
    let DwellCallback { function, question_bytes, answer_bytes, .. } = callback;
    if function.is_none() {
        return Err(invalid("its function is null"));
    }
    if [question_bytes, answer_bytes] != [question, answer] {
        let sizes = format!("{question} and {answer} bytes, and {question_bytes} and {answer_bytes} were given");
        return Err(invalid(format!("its question and answer `{}` have {sizes}", field.ty)));
    }
    Ok(client.callback(question, answer, move |message| callback.answer(message))?)
}

/// Checks a buffer, and takes hold of it.
fn hold(given: &DwellArgument, field: &'static Field, others: &[Held]) -> Result<Held> {
    let Field { ty, align, kind, .. } = *field;
    let bytes = handles::get(given.buffer)?;
    let len = count_elements(bytes.len(), field)?;
    let own = &bytes.addresses;
    if !own.start.is_multiple_of(align as u64) {
        return Err(invalid(format!("its address is not aligned to {align} bytes, as `{ty}` needs")));
    }
    if kind == Kind::Keep && bytes.is_wrapped {
        return Err(invalid("the service keeps it, so it cannot be another library's memory"));
    }
    let writes = matches!(kind, Kind::Write | Kind::Keep);
    let meets = |other: &Held| {
        let theirs = &other.bytes.addresses;
        other.handle == given.buffer || own.start.max(theirs.start) < own.end.min(theirs.end)
    };
    if let Some(other) = others.iter().find(|other| meets(other) && (writes || other.field.kind != kind)) {
        return Err(invalid(format!("it overlaps `{}`, and one of them is written", other.field.name)));
    }
    let hold = bytes.hold(writes)?;
    // SAFETY: the length and the alignment have been checked.
    let elements = unsafe { hold.buffer()?.as_ref().view(len) };
    Ok(Held { handle: given.buffer, field, bytes, hold, elements })
}
