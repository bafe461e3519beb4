//! Calls that wait for their replies: one, or a batch.

use std::ffi::{c_char, c_void};

use dwell_shared::manifest::{Field, Kind};
use dwell_shared::transport::Route;
use runtime::__private::Patience;
use smallvec::{SmallVec, smallvec};

use crate::arguments::{Checked, DwellArgument, check_count, naming};
use crate::handles;
use crate::pointers::{items, room, string};
use crate::replies::{check_room, deliver_buffer, deliver_bytes};
use crate::services::DwellService;
use crate::status::{DwellStatus, Failure, guard, invalid};
use crate::tickets::Pending;

/// Calls a method, and waits for its reply. Each thread has rings of its own, up to 63 of them.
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
    guard(|| {
        let service = handles::get(service)?;
        // SAFETY: dwell.h requires that the name is a C string, `arguments` has `count` items, and `reply` has `reply_bytes`.
        let (name, given, reply) = unsafe {
            (
                string(method, "method")?,
                items(arguments, count, "arguments")?,
                room(reply.cast(), reply_bytes, "reply")?,
            )
        };
        let route @ Route(_, method) = service.route(name)?;
        let client = service.client()?;
        // SAFETY: dwell.h requires that an argument's `data` has its `bytes`.
        let mut checked = unsafe { Checked::new(client, method, given) }?;
        check_room(method, reply.len())?;
        if !checked.callbacks.is_empty() || checked.stream.is_some() {
            let patience = Patience { for_room: client.timeout(), for_start: None };
            let pending = Pending::submit(client, route, checked, patience)?;
            pending.ticket.wait(client.timeout())?;
            return pending.deliver(reply);
        }
        let mut raw: SmallVec<[u8; 128]> = smallvec![0; method.reply_bytes()];
        // SAFETY: everything has been checked against the manifest, and the buffers are held.
        let returned = unsafe { client.call(route, &checked.list()?, &mut raw) }.map_err(Failure::from);
        if !returned.as_ref().is_err_and(Failure::did_nothing) {
            checked.give_up_kept();
        }
        match returned? {
            Some(memory) => deliver_buffer(method, memory, reply),
            None => deliver_bytes(method, &raw, reply)?,
        }
        Ok(())
    })
}

/// Calls a method that takes and returns only values, once for each of `items`. It is the fastest way to call a lane handler.
///
/// Each argument is an array of `items` values, or one value for them all. `replies` gets one reply for each, in order. A
/// `Result` there is its value, its error and a byte that is 1 on failure, with no padding. `timeout_us` is for each wait, not
/// for the whole. After a failure, some of the items may have run, and have their replies.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn dwell_map(
    service: *mut DwellService,
    method: *const c_char,
    arguments: *const DwellArgument,
    count: usize,
    items: usize,
    timeout_us: u64,
    replies: *mut c_void,
    replies_bytes: usize,
) -> DwellStatus {
    guard(|| {
        let service = handles::get(service)?;
        // SAFETY: dwell.h requires that the name is a C string, `arguments` has `count` items, and `replies` has its bytes.
        let (name, given, replies) = unsafe {
            let given = self::items(arguments, count, "arguments")?;
            (string(method, "method")?, given, room(replies.cast(), replies_bytes, "replies")?)
        };
        let route @ Route(_, method) = service.route(name)?;
        if let Some(field) = method.arguments.iter().chain([&method.reply]).find(|field| field.kind != Kind::Value) {
            let which = if field.name.is_empty() { "its reply".into() } else { format!("`{}`", field.name) };
            return Err(invalid(format!("`{}` cannot be mapped, since {which} is not a plain value", method.name)));
        }
        check_count(method, given.len())?;
        let mismatch = |&Field { ty, size, .. }: &Field, bytes: usize| {
            invalid(format!("{items} of `{ty}` have {} bytes, and {bytes} were given", items as u128 * size as u128))
        };
        let column = |(given, field): (&DwellArgument, &Field)| {
            if given.bytes != field.size && Some(given.bytes) != items.checked_mul(field.size) {
                return Err(naming(method, field, mismatch(field, given.bytes)));
            }
            // SAFETY: dwell.h requires that an argument's `data` has its `bytes`.
            unsafe { self::items(given.data.cast(), given.bytes, field.name) }
        };
        let columns = given.iter().zip(method.arguments).map(column).collect::<Result<Vec<_>, _>>()?;
        if Some(replies.len()) != items.checked_mul(method.reply.size) {
            return Err(mismatch(&method.reply, replies.len()));
        }
        // SAFETY: the method's kinds and all the lengths have been checked.
        Ok(unsafe { service.client()?.map(route, &columns, items, replies, service.timeout(timeout_us)) }?)
    })
}
