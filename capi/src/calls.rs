//! Calls, whose arguments are checked against the manifest.

use std::ffi::{c_char, c_void};
use std::sync::Arc;

use dwell_shared::manifest::{Field, Kind, Method};
use dwell_shared::transport::{Argument, Route};
use runtime::__private::Memory;
use smallvec::{SmallVec, smallvec};

use crate::buffers::{Bytes, DwellBuffer, Hold};
use crate::handles;
use crate::pointers::{items, room, string};
use crate::services::{DwellService, Running};
use crate::status::{DwellStatus, Failure, Result, guard, invalid};

/// One argument of a call. Leave the fields that do not apply zero.
#[repr(C)]
pub struct DwellArgument {
    /// The bytes of a value or an inline slice.
    pub data: *const c_void,
    /// Their number.
    pub bytes: usize,
    /// The buffer of a `Slice`, `SliceMut`, `Cells` or `Kept`.
    pub buffer: *mut DwellBuffer,
}

/// Calls a method, and waits for its reply. Threads that share a service take turns.
///
/// `reply_bytes` is the size of what the method returns. For a `Result` it is at least the larger of the two
/// types: the reply is the value with `DWELL_OK`, and the error with `DWELL_ERROR_HANDLER`.
///
/// A `Kept` argument's handle is freed, unless the status says that nothing was done. A `Kept` reply is a new
/// `DwellBuffer *`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn dwell_call(
    service: *mut DwellService,
    method: *const c_char,
    arguments: *const DwellArgument,
    count: usize,
    reply: *mut c_void,
    reply_bytes: usize,
) -> DwellStatus {
    // SAFETY: dwell.h requires that the name is a C string, `arguments` has `count` items, and `reply` has `reply_bytes`.
    guard(|| unsafe {
        let service = handles::get(service)?;
        let route = find(&service, string(method, "method")?.to_bytes())?;
        call(&service, route, items(arguments, count, "arguments")?, room(reply.cast(), reply_bytes, "reply")?)
    })
}

fn find(service: &Running, name: &[u8]) -> Result<Route> {
    let listing = service.exported.listing;
    let methods = service.exported.methods;
    let found = (0..).zip(methods).find(|(_, method)| method.name.as_bytes() == name);
    found.map(|(number, method)| Route(number, method)).ok_or_else(|| {
        let names = Vec::from_iter(methods.iter().map(|method| method.name)).join(", ");
        invalid(format!("`{}` has no method `{}`, only: {names}", listing.name, name.escape_ascii()))
    })
}

/// A buffer that a call has to itself, as far as its kind needs.
struct Held {
    handle: *mut DwellBuffer,
    field: &'static Field,
    bytes: Arc<Bytes>,
    hold: Hold,
    elements: Memory,
}

/// The data of `given` must be valid.
unsafe fn call(service: &Running, route: Route, given: &[DwellArgument], reply: &mut [u8]) -> Result<()> {
    let Route(_, method) = route;
    check_counts(method, given.len(), reply.len())?;
    let mut held = Vec::new();
    for (given, field) in given.iter().zip(method.arguments) {
        let taken = check(given, field, &held).map_err(|Failure(status, why)| {
            Failure(status, format!("argument `{}` of `{}`: {why}", field.name, method.name))
        })?;
        held.extend(taken);
    }
    let mut arguments = SmallVec::<[_; 8]>::new();
    let mut buffers = held.iter();
    for (given, field) in given.iter().zip(method.arguments) {
        arguments.push(match (!given.buffer.is_null()).then(|| buffers.next()).flatten() {
            Some(held) => Argument::Buffer(&held.elements),
            // SAFETY: dwell.h requires that an argument's `data` has its `bytes`.
            None => Argument::Inline(unsafe { items(given.data.cast(), given.bytes, field.name) }?),
        });
    }
    let mut raw: SmallVec<[u8; 128]> = smallvec![0; method.reply_bytes()];
    // SAFETY: everything has been checked against the manifest, and the buffers are held.
    let returned = unsafe { service.client.call(route, &arguments, &mut raw) }.map_err(Failure::from);
    drop(arguments);
    if !matches!(returned, Err(Failure(DwellStatus::DWELL_ERROR_ARGUMENT | DwellStatus::DWELL_ERROR_BUSY, _))) {
        held.into_iter().filter(|held| held.field.kind == Kind::Keep).for_each(give_up);
    }
    deliver(method, returned?, &raw, reply)
}

fn check_counts(method: &Method, arguments: usize, reply: usize) -> Result<()> {
    let Method { name, reply: Field { ty, size, kind, .. }, .. } = *method;
    if arguments != method.arguments.len() {
        return Err(invalid(format!("`{name}` takes {} arguments, and was given {arguments}", method.arguments.len())));
    }
    let (ty, needed) = match method.error {
        Some(error) => (ty, error.size.max(size - error.size - 1).max(reply)),
        None if kind == Kind::Keep => ("DwellBuffer *", size_of::<usize>()),
        None => (ty, size),
    };
    match reply == needed {
        true => Ok(()),
        false => Err(invalid(format!("the reply of `{name}` is a `{ty}` of {needed} bytes, and {reply} were given"))),
    }
}

/// Checks an argument, and takes hold of its buffer if it has one.
#[inline]
fn check(given: &DwellArgument, field: &'static Field, others: &[Held]) -> Result<Option<Held>> {
    let Field { ty, size, align, kind, .. } = *field;
    let elements = |bytes: usize| match bytes.is_multiple_of(size) {
        true => Ok(bytes / size),
        false => Err(invalid(format!("{bytes} bytes are no whole number of `{ty}`, which has {size}"))),
    };
    match kind {
        Kind::Callback => return Err(invalid("only Rust can pass a callback")),
        Kind::Value | Kind::Slice if !given.buffer.is_null() => {
            return Err(invalid("it travels inline, not in a buffer"));
        }
        Kind::Value if given.bytes == size => return Ok(None),
        Kind::Value => return Err(invalid(format!("`{ty}` has {size} bytes, and {} were given", given.bytes))),
        Kind::Slice => return elements(given.bytes).map(|_| None),
        Kind::Read | Kind::Write | Kind::Keep | Kind::Share => {}
    }
    let bytes = handles::get(given.buffer)?;
    let len = elements(bytes.len())?;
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
    Ok(Some(Held { handle: given.buffer, field, bytes, hold, elements }))
}

fn give_up(held: Held) {
    if let Hold::Sole(mut contents) = held.hold {
        *contents = None;
    }
    // Another thread may have freed it meanwhile.
    drop(handles::remove(held.handle));
}

fn deliver(method: &Method, returned: Option<Memory>, raw: &[u8], reply: &mut [u8]) -> Result<()> {
    if let Some(memory) = returned {
        // SAFETY: the manifest gives the elements' size.
        let handle = Bytes::register(unsafe { runtime::__private::into_bytes(memory, method.reply.size) }, false);
        reply.copy_from_slice(&handle.addr().to_ne_bytes());
        return Ok(());
    }
    let (Some(Field { size, ty, .. }), Some((&failed, sides))) = (method.error, raw.split_last()) else {
        reply.copy_from_slice(raw);
        return Ok(());
    };
    let (value, error) = sides.split_at(sides.len() - size);
    let side = if failed == 0 { value } else { error };
    reply[..side.len()].copy_from_slice(side);
    match failed {
        0 => Ok(()),
        _ => Err(Failure(
            DwellStatus::DWELL_ERROR_HANDLER,
            format!("`{}` returned an error of type `{ty}`", method.name),
        )),
    }
}
