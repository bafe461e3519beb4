//! The blocking call. Until it has spun for a while, it allocates nothing and calls neither the driver
//! nor the system.

use std::mem::MaybeUninit;
use std::sync::Arc;

use dwell_shared::manifest::{Field, Kind, Method};
use dwell_shared::packet::{Header, MAX_INLINE, WRITES_HOST};
use dwell_shared::transport::{Argument, Route};

use super::channel::DIRECT;
use super::connection::Connection;
use super::request::Request;
use super::slot::Stage;
use crate::buffer::Memory;
use crate::{Error, Result};

pub type Arguments<'a> = &'a [Argument<'a, Memory>];
pub type Space = [MaybeUninit<u8>; MAX_INLINE];

/// `reply` is as long as the method's.
#[inline(always)]
pub fn call(connection: &Arc<Connection>, route: Route, arguments: Arguments<'_>, reply: &mut [u8]) -> Result<()> {
    let (core, mut space) = (&*connection.core, [MaybeUninit::uninit(); _]);
    let request = pack(connection, route.1, arguments, &mut space)?;
    let mut channel = connection.channel()?;
    if !channel.is_clear() || core.has_ended() || route.1.is_flow && !core.try_enter_flow() {
        drop(channel);
        return queue(connection, route, arguments, reply);
    }
    let id = DIRECT | flags(route.1, arguments);
    channel.write(core, route.0, id, 0, request);
    channel.count(core, 1, 0);

    let ring = core.mailbox.client(connection.client).1;
    for _ in 0..core.spins() {
        if let Some(header) = channel.replies.try_receive(ring, reply) {
            let expected = Header { method: route.0, bytes: reply.len() as u16, id };
            assert!(header == expected, "a reply came that no request awaits");
            if route.1.is_flow {
                core.flows.leave();
            }
            return Ok(());
        }
    }
    channel.count(core, 0, 1);
    channel.expect(DIRECT, request.len(), reply.len()).is_flow = route.1.is_flow;
    drop(channel);
    finish(connection, route.1, arguments, reply)
}

/// Goes behind the channel's other requests.
#[cold]
pub fn queue(connection: &Arc<Connection>, route: Route, arguments: Arguments<'_>, reply: &mut [u8]) -> Result<()> {
    Request::for_bytes(connection, route, arguments).submit()?.wait().map(|bytes| reply.copy_from_slice(&bytes))
}

/// The slow path, which leaves the channel to others between looks.
#[cold]
fn finish(connection: &Connection, method: &Method, arguments: Arguments<'_>, reply: &mut [u8]) -> Result<()> {
    let core = &*connection.core;
    let is_ready = || Ok(connection.channel()?.is_decided(core, DIRECT).then_some(()));
    let waited = connection.wait_patiently(|| connection.describe(method), is_ready);
    let waited = waited.map_err(|error| connection.explain(error, DIRECT));
    let mut channel = connection.channel()?;
    let slot = &mut channel.slots[DIRECT as usize];
    // The keeper marks the service retired before it ends each channel's loans, so it misses none.
    if slot.stage == Stage::Pending && !core.is_retired() {
        slot.loans.extend(buffers(method, arguments).map(|(memory, kind)| memory.lend(kind == Kind::Write)));
    }
    let waited = waited.map(|()| reply.copy_from_slice(&slot.reply));
    channel.release(DIRECT);
    waited
}

/// What a request adds to its id.
#[inline(always)]
pub fn flags(method: &Method, arguments: Arguments<'_>) -> u32 {
    let is_shared_with_host = |(memory, kind): (&Memory, Kind)| kind == Kind::Share && memory.is_mapped();
    if method.is_flow && buffers(method, arguments).any(is_shared_with_host) { WRITES_HOST } else { 0 }
}

/// The buffers among a call's arguments, and how each is used.
pub fn buffers<'a>(method: &'a Method, arguments: Arguments<'a>) -> impl Iterator<Item = (&'a Memory, Kind)> {
    arguments.iter().zip(method.arguments).filter_map(|(argument, Field { kind, .. })| match argument {
        Argument::Buffer(memory) => Some((*memory, *kind)),
        Argument::Inline(_) => None,
    })
}

/// Lays the arguments out as the manifest says, once their buffers are free.
#[inline(always)]
pub fn pack<'a>(
    connection: &Connection,
    method: &Method,
    arguments: Arguments<'_>,
    space: &'a mut Space,
) -> Result<&'a [u8]> {
    let (core, mut end) = (&*connection.core, 0);
    for (argument, field) in arguments.iter().zip(method.arguments) {
        let span;
        let bytes = match argument {
            Argument::Inline(bytes) => bytes,
            Argument::Buffer(memory) => {
                span = memory.claim(&core.device, matches!(field.kind, Kind::Write | Kind::Keep), || {
                    connection.channel().into_iter().for_each(|mut channel| channel.pump(core))
                })?;
                bytemuck::bytes_of(&span)
            }
        };
        let start = field.place(end);
        if start + bytes.len() > MAX_INLINE {
            return Err(Error::TooLarge { method: method.name, bytes: start + bytes.len(), limit: MAX_INLINE });
        }
        space[end..start].fill(MaybeUninit::new(0));
        end = start + bytes.len();
        space[start..end].write_copy_of_slice(bytes);
    }
    // SAFETY: the arguments and the padding between them have been written.
    Ok(unsafe { space[..end].assume_init_ref() })
}
