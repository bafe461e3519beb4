//! Handing a method's reply to C.

use dwell_shared::manifest::{Field, Kind, Method};
use runtime::__private::Memory;

use crate::buffers::Bytes;
use crate::status::{DwellStatus, Failure, Result, invalid};

/// Fails unless a reply of `room` bytes suits the method.
#[inline]
pub fn check_room(method: &Method, room: usize) -> Result<()> {
    let Method { name, reply: Field { ty, size, kind, .. }, .. } = *method;
    let (ty, needed) = match method.error {
        Some(error) => (ty, error.size.max(size - error.size - 1).max(room)),
        None if kind == Kind::Keep => ("DwellBuffer *", size_of::<usize>()),
        None => (ty, size),
    };
    match room == needed {
        true => Ok(()),
        false => Err(invalid(format!("the reply of `{name}` is a `{ty}` of {needed} bytes, and {room} were given"))),
    }
}

/// Writes the handle of a buffer that the method has returned.
pub fn deliver_buffer(method: &Method, memory: Memory, reply: &mut [u8]) {
    // SAFETY: the manifest gives the elements' size.
    let handle = Bytes::register(unsafe { runtime::__private::into_bytes(memory, method.reply.size) }, false);
    reply.copy_from_slice(&handle.addr().to_ne_bytes());
}

/// Writes a value, or one side of a `Result`, from the bytes that have travelled.
#[inline]
pub fn deliver_bytes(method: &Method, raw: &[u8], reply: &mut [u8]) -> Result<()> {
    let (Some(Field { size, ty, .. }), Some((&failed, sides))) = (method.error, raw.split_last()) else {
        reply.copy_from_slice(raw);
        return Ok(());
    };
    let (value, error) = sides.split_at(sides.len() - size);
    let side = if failed == 0 { value } else { error };
    reply[..side.len()].copy_from_slice(side);
    match failed {
        0 => Ok(()),
        _ => Err(Failure::new(
            DwellStatus::DWELL_ERROR_HANDLER,
            format!("`{}` returned an error of type `{ty}`", method.name),
        )),
    }
}
