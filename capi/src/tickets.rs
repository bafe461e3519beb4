//! Requests in flight.

use std::ffi::{c_char, c_void};
use std::time::Duration;

use dwell_shared::manifest::{Field, Kind, Method};
use dwell_shared::transport::Route;
use runtime::__private::{Patience, Untyped, UntypedReply, UntypedTicket};

use crate::arguments::{Checked, DwellArgument};
use crate::handles::{self, Handle};
use crate::pointers::{items, output, room, string};
use crate::replies::{check_room, deliver_buffer, deliver_bytes};
use crate::services::{DwellService, given_time};
use crate::status::{DwellStatus, Failure, Result, guard, invalid};

/// The claim to one reply.
pub struct DwellTicket;

pub struct Pending {
    pub ticket: UntypedTicket,
    method: &'static Method,
    /// The service's own.
    timeout: Duration,
}

impl Handle for DwellTicket {
    type Target = Pending;
    const NAME: &str = "ticket";
}

impl Pending {
    pub fn submit(client: &Untyped, route: Route, mut checked: Checked<'_>, patience: Patience) -> Result<Self> {
        let Route(_, method) = route;
        // SAFETY: everything has been checked against the manifest, and the buffers are held until they are on loan.
        let Some(mut ticket) = unsafe { client.submit(route, &checked.list()?, patience) }? else {
            let message = format!("`{}` finds no room until earlier requests or flows have finished", method.name);
            return Err(Failure { status: DwellStatus::DWELL_ERROR_FULL, message, never_ran: true });
        };
        checked.give_up_kept();
        ticket.attach(checked.callbacks, checked.stream);
        Ok(Self { ticket, method, timeout: client.timeout() })
    }

    /// Writes the reply, for which the ticket must have waited.
    pub fn deliver(&self, reply: &mut [u8]) -> Result<()> {
        match self.ticket.outcome()? {
            UntypedReply::Buffer(memory) => deliver_buffer(self.method, memory, reply),
            UntypedReply::Bytes(raw) => deliver_bytes(self.method, &raw, reply)?,
        }
        Ok(())
    }
}

/// Sends a request, and gives a ticket for its reply. One thread's requests start in the order in which it sends them.
///
/// If the ring is full it waits up to `timeout_us` for room, and with 0 gives `DWELL_ERROR_FULL` at once. Unless the request
/// starts within `expire_after_us` it never runs, and its ticket gives `DWELL_ERROR_EXPIRED`. With `DWELL_DEFAULT` it does not
/// expire.
///
/// The values are copied, and the buffers are on loan until the reply has come. A `Kept` argument's handle is freed if the
/// status is `DWELL_OK`. Free the ticket with `dwell_wait` or `dwell_discard`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn dwell_submit(
    service: *mut DwellService,
    method: *const c_char,
    arguments: *const DwellArgument,
    count: usize,
    timeout_us: u64,
    expire_after_us: u64,
    ticket: *mut *mut DwellTicket,
) -> DwellStatus {
    guard(|| {
        let service = handles::get(service)?;
        // SAFETY: dwell.h requires that the name is a C string, `arguments` has `count` items, and `ticket` can be written.
        let (name, given, out) =
            unsafe { (string(method, "method")?, items(arguments, count, "arguments")?, output(ticket, "ticket")?) };
        let route = service.route(name)?;
        let client = service.client()?;
        // SAFETY: dwell.h requires that an argument's `data` has its `bytes`.
        let checked = unsafe { Checked::new(client, route.1, given) }?;
        let patience = Patience { for_room: service.timeout(timeout_us), for_start: given_time(expire_after_us) };
        out.write(handles::insert(Pending::submit(client, route, checked, patience)?));
        Ok(())
    })
}

/// Waits for a ticket's reply, which is as for `dwell_call`. It frees the ticket, unless the status says that nothing was done.
///
/// After a timeout a flow is cancelled, and any other request may still run. To wait and then decide, use `dwell_is_ready`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn dwell_wait(
    ticket: *mut DwellTicket,
    timeout_us: u64,
    reply: *mut c_void,
    reply_bytes: usize,
) -> DwellStatus {
    guard(|| {
        // SAFETY: dwell.h requires that `reply` has `reply_bytes`.
        let reply = unsafe { room(reply.cast(), reply_bytes, "reply") }?;
        let pending = handles::get(ticket)?;
        check_room(pending.method, reply.len())?;
        let decided = pending.ticket.wait(given_time(timeout_us).unwrap_or(pending.timeout));
        // The handle lasts through the wait, so that another thread can cancel. Of two that wait, one gets the reply.
        handles::remove(ticket)?;
        decided?;
        pending.deliver(reply)
    })
}

/// Waits up to `timeout_us`, which may be 0, for the next item that a flow sends through its `Sender`. A timeout leaves the flow as
/// it is. `has_item` is false once the flow has ended, and `dwell_wait` then gives its reply.
///
/// The flow runs up to 64 items ahead. `dwell_wait` and `dwell_call` drop those that have not been read.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn dwell_next(
    ticket: *mut DwellTicket,
    timeout_us: u64,
    item: *mut c_void,
    item_bytes: usize,
    has_item: *mut bool,
) -> DwellStatus {
    guard(|| {
        // SAFETY: dwell.h requires that `item` has `item_bytes`, and that `has_item` is null or can be written.
        let (item, out) = unsafe { (room(item.cast(), item_bytes, "item")?, output(has_item, "has_item")?) };
        let pending = handles::get(ticket)?;
        let Method { name, arguments, .. } = pending.method;
        let Some(&Field { ty, size, .. }) = arguments.iter().find(|field| field.kind == Kind::Stream) else {
            return Err(invalid(format!("`{name}` has no `Sender`, and so no stream")));
        };
        if item.len() != size {
            return Err(invalid(format!(
                "an item of `{name}` is a `{ty}` of {size} bytes, and {item_bytes} were given"
            )));
        }
        let busy = || Failure::new(DwellStatus::DWELL_ERROR_BUSY, "another thread is reading the stream");
        out.write(pending.ticket.next(item, given_time(timeout_us).unwrap_or(pending.timeout)).ok_or_else(busy)??);
        Ok(())
    })
}

/// Says whether `dwell_wait` would return at once, with the reply or with an error. It waits up to `timeout_us` for that, which
/// may be 0, and leaves the request as it is.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn dwell_is_ready(ticket: *mut DwellTicket, timeout_us: u64, is_ready: *mut bool) -> DwellStatus {
    guard(|| {
        // SAFETY: dwell.h requires that `is_ready` is null or can be written.
        let out = unsafe { output(is_ready, "is_ready") }?;
        let pending = handles::get(ticket)?;
        out.write(pending.ticket.is_ready(given_time(timeout_us).unwrap_or(pending.timeout)));
        Ok(())
    })
}

/// Cancels a flow or a keyed request, also while another thread waits for it. The ticket then gives `DWELL_ERROR_CANCELLED`, or
/// the reply if that came first. A handler cannot be cancelled.
#[unsafe(no_mangle)]
pub extern "C" fn dwell_cancel(ticket: *mut DwellTicket) -> DwellStatus {
    guard(|| handles::get(ticket).map(|pending| pending.ticket.cancel()))
}

/// Frees a ticket. Its request still runs, and the reply is discarded. Only a flow with a stream is cancelled.
#[unsafe(no_mangle)]
pub extern "C" fn dwell_discard(ticket: *mut DwellTicket) -> DwellStatus {
    guard(|| handles::remove(ticket).map(drop))
}
