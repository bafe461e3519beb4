//! Requests that have not been sent yet.

use std::fmt;
use std::mem::MaybeUninit;
use std::sync::Arc;
use std::task::Poll;
use std::time::{Duration, Instant};

use bytemuck::Pod;
use dwell_shared::fallible::{Failure, Fallible};
use dwell_shared::manifest::Kind;
use dwell_shared::packet::EXPIRES;
use dwell_shared::transport::Route;
use smallvec::SmallVec;

use super::call::{self, Arguments};
use super::connection::Connection;
use super::slot::Slot;
use super::ticket::{Decode, Ticket};
use crate::backend::Space;
use crate::buffer::{Loan, Memory};
use crate::driver_thread::PATIENCE;
use crate::{Buffer, Device, Error, Result};

/// A request's bytes, and the buffers that they name.
pub struct Packed {
    pub route: Route,
    pub bytes: SmallVec<[u8; 32]>,
    /// Boxed, which keeps a request small enough to hand back in an error.
    pub buffers: Option<Box<Buffers>>,
    /// What it adds to its id.
    pub flags: u32,
    /// When it expires on the service's clock, if the flags say that it does.
    pub expiry: u64,
}

#[derive(Default)]
pub struct Buffers {
    pub loans: Vec<Loan>,
    pub kept: Vec<Memory>,
}

impl Packed {
    #[inline]
    pub fn new(route: Route, bytes: &[u8]) -> Self {
        Self { route, bytes: SmallVec::from_slice(bytes), buffers: None, flags: 0, expiry: 0 }
    }
}

/// Reads a handler's own `Result`.
#[inline]
pub fn open<T: Pod, E: Failure>(reply: Fallible<T, E>) -> Result<Result<T, E>> {
    reply.open().ok_or_else(|| Error::InvalidReply { ty: std::any::type_name::<E>() })
}

/// A request that is ready to send. It has its buffers on loan already.
///
/// A client's [`request`](crate::Handle::request) makes one. A client's requests run in the order in
/// which they are submitted.
#[must_use = "nothing happens until it is submitted"]
pub struct Request<R> {
    connection: Arc<Connection>,
    /// A fault in the arguments is reported at submission.
    packed: Result<Packed>,
    decode: Decode<R>,
}

/// Why [`Request::try_submit`] sent nothing.
#[derive(thiserror::Error)]
#[non_exhaustive]
pub enum TrySubmitError<R> {
    /// The ring has no room until some replies have come. Here is the request, unchanged.
    #[error("the ring is full")]
    Full(Request<R>),
    /// It cannot be sent at all.
    #[error(transparent)]
    Failed(Error),
}

impl<R: Pod> Request<R> {
    #[inline]
    pub(super) fn for_value(connection: &Arc<Connection>, route: Route, arguments: Arguments<'_>) -> Self {
        Self::new(connection, route, arguments, |slot, _| Ok(bytemuck::pod_read_unaligned(&slot.reply)))
    }
}

impl<T: Pod, E: Failure> Request<Result<T, E>> {
    pub(super) fn for_result(connection: &Arc<Connection>, route: Route, arguments: Arguments<'_>) -> Self {
        Self::new(connection, route, arguments, |slot, _| open(bytemuck::pod_read_unaligned(&slot.reply)))
    }
}

impl<T: Pod> Request<Buffer<T>> {
    pub(super) fn for_buffer(connection: &Arc<Connection>, route: Route, arguments: Arguments<'_>) -> Self {
        Self::new(connection, route, arguments, |slot, device| returned(slot, device).map(Buffer::new))
    }
}

impl Request<Memory> {
    pub(super) fn for_memory(connection: &Arc<Connection>, route: Route, arguments: Arguments<'_>) -> Self {
        Self::new(connection, route, arguments, returned)
    }
}

impl Request<SmallVec<[u8; 128]>> {
    pub(super) fn for_bytes(connection: &Arc<Connection>, route: Route, arguments: Arguments<'_>) -> Self {
        Self::new(connection, route, arguments, |slot, _| Ok(SmallVec::from_slice(&slot.reply)))
    }
}

/// The buffer that a handler has given back. Only the stand-in for a buffer is unknown to the host.
fn returned(slot: &mut Slot, device: &Device) -> Result<Memory> {
    slot.returned.take().map_or_else(|| Memory::new(device, Space::Pinned, 0, 1, PATIENCE), Ok)
}

impl<R> Request<R> {
    #[inline]
    fn new(connection: &Arc<Connection>, route: Route, arguments: Arguments<'_>, decode: Decode<R>) -> Self {
        let mut space = [MaybeUninit::uninit(); _];
        let packed = call::pack(connection, route.1, arguments, &mut space).map(|bytes| {
            let mut packed = Packed { flags: call::flags(route.1, arguments), ..Packed::new(route, bytes) };
            for (memory, kind) in call::buffers(route.1, arguments) {
                let Buffers { loans, kept } = &mut **packed.buffers.get_or_insert_default();
                match kind {
                    Kind::Keep => kept.push(memory.take_over()),
                    _ => loans.push(memory.lend(kind == Kind::Write)),
                }
            }
            packed
        });
        Self { connection: connection.clone(), packed, decode }
    }

    /// Has it fail with [`Error::Expired`], and never run, unless it starts within this time from now.
    ///
    /// The device reads the host's clock for such a request, which takes about 2 µs. If nobody waits for the
    /// reply, that clock lags by up to half a lease, or 10 ms.
    pub fn expire_after(mut self, time: Duration) -> Self {
        if let (Ok(packed), Some(deadline)) = (&mut self.packed, Instant::now().checked_add(time)) {
            (packed.flags, packed.expiry) = (packed.flags | EXPIRES, self.connection.core.clock_at(deadline));
        }
        self
    }

    /// Sends it. If the ring is full this waits for room, up to the client's timeout.
    #[inline]
    pub fn submit(self) -> Result<Ticket<R>> {
        let (connection, decode, mut packed) = (self.connection, self.decode, self.packed?);
        let method = packed.route.1;
        let timeout = connection.allocation_timeout();
        let id = connection.send(method, |channel| channel.submit(&connection.core, &mut packed, timeout))?;
        Ok(Ticket::new(connection, id, method, decode))
    }

    /// Sends it, or hands it back if the ring is full.
    pub fn try_submit(mut self) -> Result<Ticket<R>, TrySubmitError<R>> {
        let packed = self.packed.as_mut().map_err(|error| TrySubmitError::Failed(error.clone()))?;
        let submitted = self.connection.channel().and_then(|mut channel| {
            channel.submit(&self.connection.core, packed, self.connection.allocation_timeout())
        });
        match submitted.map_err(|error| TrySubmitError::Failed(error.with_never_ran(true)))? {
            Some(id) => Ok(Ticket::new(self.connection, id, packed.route.1, self.decode)),
            None => Err(TrySubmitError::Full(self)),
        }
    }

    /// Sends it and awaits the reply, under any executor. If the ring is full it yields to other tasks.
    pub async fn reply(mut self) -> Result<R> {
        let start = Instant::now();
        loop {
            self = match self.try_submit() {
                Ok(ticket) => return ticket.await,
                Err(TrySubmitError::Failed(error)) => return Err(error),
                Err(TrySubmitError::Full(request)) => request,
            };
            let after = self.connection.timeout();
            if start.elapsed() >= after {
                let error = Error::timeout(self.connection.describe(self.packed?.route.1), after);
                return Err(self.connection.explain_unsent(error));
            }
            let mut yielded = false;
            let give_way = std::future::poll_fn(|context| match std::mem::replace(&mut yielded, true) {
                true => Poll::Ready(()),
                false => {
                    context.waker().wake_by_ref();
                    Poll::Pending
                }
            });
            give_way.await;
        }
    }
}

impl<R> fmt::Debug for Request<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Request").field(&self.packed.as_ref().map(|packed| packed.route.1.name)).finish()
    }
}

impl<R> fmt::Debug for TrySubmitError<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Full(request) => f.debug_tuple("Full").field(request).finish(),
            Self::Failed(error) => f.debug_tuple("Failed").field(error).finish(),
        }
    }
}
