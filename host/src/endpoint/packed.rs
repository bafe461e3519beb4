//! Turning a call's arguments into a packet's bytes.

use std::mem::MaybeUninit;

use dwell_shared::manifest::{Field, Kind, Method};
use dwell_shared::packet::{MAX_INLINE, WRITES_HOST};
use dwell_shared::transport::{Argument, Route};
use smallvec::SmallVec;

use super::common::KeptBuffer;
use crate::driver::DeviceRef;
use crate::memory::{BufferAccess, Loan, Memory};
use crate::{Error, Result};

pub type CallArguments<'a> = &'a [Argument<'a, Memory>];
/// Room for any request's bytes.
pub type PackingSpace = [MaybeUninit<u8>; MAX_INLINE];

/// Lays the arguments out as the manifest says, once no loan is in the way of their buffers. `meanwhile` is called while
/// one is.
#[inline(always)]
pub fn pack<'a>(
    device: &DeviceRef,
    method: &Method,
    arguments: CallArguments<'_>,
    space: &'a mut PackingSpace,
    meanwhile: impl Fn(),
) -> Result<&'a [u8]> {
    let mut end = 0;
    for (argument, field) in arguments.iter().zip(method.arguments) {
        let span;
        let bytes = match argument {
            Argument::Inline(bytes) => bytes,
            Argument::Buffer(memory) => {
                span = memory.claim(device, access(field.kind), &meanwhile)?;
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

#[inline(always)]
fn access(kind: Kind) -> BufferAccess {
    if matches!(kind, Kind::Write | Kind::Keep) { BufferAccess::Exclusive } else { BufferAccess::Shared }
}

/// The buffers among a call's arguments, and how each is used.
#[inline(always)]
fn buffers<'a>(method: &'a Method, arguments: CallArguments<'a>) -> impl Iterator<Item = (&'a Memory, &'a Field)> {
    arguments.iter().zip(method.arguments).filter_map(|(argument, field)| match argument {
        Argument::Buffer(memory) => Some((*memory, field)),
        Argument::Inline(_) => None,
    })
}

/// Takes a loan on each buffer that a call only borrows.
pub fn loans<'a>(method: &'a Method, arguments: CallArguments<'a>) -> impl Iterator<Item = Loan> {
    buffers(method, arguments)
        .filter(|(_, field)| field.kind != Kind::Keep)
        .map(|(memory, field)| memory.lend(access(field.kind)))
}

/// The flags that a request adds to its id.
#[inline(always)]
pub fn id_flags(method: &Method, arguments: CallArguments<'_>) -> u32 {
    let is_shared_with_host = |(memory, field): (&Memory, &Field)| field.kind == Kind::Share && memory.is_mapped();
    if method.is_flow && buffers(method, arguments).any(is_shared_with_host) { WRITES_HOST } else { 0 }
}

/// A request that owns its bytes, and holds the buffers that they name.
pub struct PackedRequest {
    pub route: Route,
    pub bytes: SmallVec<[u8; 32]>,
    /// When it expires, on the service's clock.
    pub expiry: Option<u64>,
    /// Boxed, which keeps a request small enough to hand back in an error.
    pub(super) buffers: Option<Box<HeldBuffers>>,
    pub(super) id_flags: u32,
}

#[derive(Default)]
pub struct HeldBuffers {
    pub loans: Vec<Loan>,
    /// Those that the service will own.
    pub given: Vec<KeptBuffer>,
}

impl PackedRequest {
    /// Whether it can travel in a batch, which has no expiry.
    #[inline(always)]
    pub fn can_gather(&self) -> bool {
        self.route.1.per_lane && self.expiry.is_none()
    }

    /// `bytes` is what [`pack`] made of the arguments.
    #[inline(always)]
    pub fn new(route: Route, bytes: &[u8], arguments: CallArguments<'_>) -> Self {
        let Route(_, method) = route;
        let hold = |_| {
            let given = buffers(method, arguments).filter(|(_, field)| field.kind == Kind::Keep);
            let given = given
                .map(|(memory, field)| KeptBuffer { memory: memory.take_over(), element_bytes: field.size })
                .collect();
            Box::new(HeldBuffers { loans: loans(method, arguments).collect(), given })
        };
        Self {
            route,
            bytes: SmallVec::from_slice(bytes),
            expiry: None,
            buffers: buffers(method, arguments).next().map(hold),
            id_flags: id_flags(method, arguments),
        }
    }
}
