//! The blocking call. Until it has spun for a while, it allocates nothing and calls neither the driver nor the system.

use std::mem::MaybeUninit;
use std::sync::Arc;

use dwell_shared::manifest::Method;
use dwell_shared::transport::Route;

use super::connection::Connection;
use super::request::Request;
use crate::Result;
use crate::endpoint::{CallArguments, DIRECT, DirectCall, PackingSpace};

/// Calls a method that is given no buffer to keep. `reply` is as long as the method's.
#[inline(always)]
pub fn call(connection: &Arc<Connection>, route: Route, arguments: CallArguments<'_>, reply: &mut [u8]) -> Result<()> {
    let mut space: PackingSpace = [MaybeUninit::uninit(); _];
    let request = connection.service.endpoint.pack(connection.client, route.1, arguments, &mut space)?;
    let progress = connection.channel()?.call(route, arguments, request, reply, || connection.spins());
    match progress {
        DirectCall::Replied => Ok(()),
        DirectCall::Unanswered => await_reply(connection, route.1, arguments, reply),
        DirectCall::NotSent => queue(connection, route, arguments, reply),
    }
}

/// Goes behind the channel's other requests.
#[cold]
pub fn queue(connection: &Arc<Connection>, route: Route, arguments: CallArguments<'_>, reply: &mut [u8]) -> Result<()> {
    Request::for_bytes(connection, route, arguments).submit()?.wait().map(|bytes| reply.copy_from_slice(&bytes))
}

/// The slow path, which leaves the channel to others between polls.
#[cold]
fn await_reply(connection: &Connection, method: &Method, arguments: CallArguments<'_>, reply: &mut [u8]) -> Result<()> {
    let poll = || Ok(connection.channel()?.is_decided(DIRECT).then_some(()));
    let waited = connection.wait_patiently(connection.timeout(), || connection.describe(method), poll);
    let waited = waited.map_err(|error| connection.explain(error, DIRECT));
    let mut channel = connection.channel()?;
    // A service is marked retired before its channels' loans are ended. So with the lock held, either this sees the mark
    // and takes no loan, or the loan that it takes is ended with the others.
    channel.end_call(method, arguments, reply, !connection.service.is_retired());
    waited
}
