//! The trait that `#[service]` implements, and the helpers that its code calls.

use bytemuck::Pod;
use dwell_shared::manifest::{Field, Kind, Manifest, Method};
use dwell_shared::transport::Transport;

use crate::supervisor::{call::Call, workspace::Layout};
use crate::{Block, State};

/// A type whose methods run on a device. [`#[service]`](macro@crate::service) implements it.
///
/// # Safety
///
/// The manifest must describe the state, the dispatch and the client exactly.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a service",
    note = "put `#[dwell_gpu::service]` on its `impl` block"
)]
pub unsafe trait Service: State + 'static {
    /// The generated client, which has one method for each handler.
    type Client<T: Transport>: core::ops::Deref<Target = T>;

    #[doc(hidden)]
    const MANIFEST: Manifest;

    /// A module file with this service alone, if a `build.rs` made one.
    #[doc(hidden)]
    const MODULE: Option<&'static [u8]>;

    /// `transport` must lead to a service with this manifest's methods.
    #[doc(hidden)]
    unsafe fn client<T: Transport>(transport: T) -> Self::Client<T>;

    #[doc(hidden)]
    fn start(block: &mut Block) -> Self;

    /// `call` must hold a request that fits the manifest.
    #[doc(hidden)]
    unsafe fn dispatch(&mut self, block: &mut Block, call: Call<'_>);
}

/// `Pod`, with an error message of our own.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot travel between host and device",
    label = "not `Pod`",
    note = "use numbers, arrays, or a `#[repr(C)]` struct that derives `bytemuck::Pod`"
)]
pub trait Message: Pod {}

#[diagnostic::do_not_recommend]
impl<T: Pod> Message for T {}

/// Describes an argument or a reply.
pub const fn field<T: Message>(name: &'static str, ty: &'static str, kind: Kind) -> Field {
    Field::of::<T>(name, ty, kind)
}

/// An inline value's bytes.
#[inline(always)]
pub fn bytes_of<T: Message>(value: &T) -> &[u8] {
    bytemuck::bytes_of(value)
}

/// An inline slice's bytes.
#[inline(always)]
pub fn bytes_of_slice<T: Message>(values: &[T]) -> &[u8] {
    bytemuck::cast_slice(values)
}

/// Works out what a service with state `S` needs.
pub const fn manifest<S: State>(
    name: &'static str,
    entry: &'static str,
    lanes: usize,
    methods: &'static [Method],
) -> Manifest {
    let on_chip = Layout::new(lanes, methods).pool + S::ON_CHIP;
    Manifest { name, entry, lanes, on_chip, saved: S::UNIFORM + S::PER_LANE * lanes, state: S::LAYOUT, methods }
}
