//! The trait that `#[service]` implements, and the helpers that its code calls.

use core::future::poll_fn;
use core::pin::Pin;

use bytemuck::Pod;
use dwell_shared::fallible::{Failure, Fallible};
use dwell_shared::hash::Hash;
use dwell_shared::interface::{Interface, TypeLayout};
use dwell_shared::mailbox::LeaseParams;
use dwell_shared::manifest::{Concurrency, Field, Kind, Manifest, Method};
use dwell_shared::transport::Transport;

use crate::collectives::{block::Block, state::State};
use crate::context::Layout;
use crate::hardware::GridEntry;

/// A type whose methods run on a device. [`#[service]`](macro@crate::service) implements it.
///
/// # Safety
///
/// The manifest must describe the state, the dispatch and the client exactly.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a service",
    note = "a service has `#[dwell_gpu::service]` on its `impl` block",
    note = "if that block is generic, its `instances(..)` must list this type, and generic code needs the bound \
            `dwell_gpu::Instance`"
)]
#[doc(alias = "kernel", alias = "persistent kernel")]
pub unsafe trait Service: State + 'static {
    /// The generated client, which has one method for each handler.
    type Client<T: Transport>: core::ops::Deref<Target = T>;

    /// Makes requests without sending them. It has one method for each handler.
    type Requests<'a, T: Transport + 'a>;

    /// Calls a handler for each of many items. It has a method for each handler that takes only values.
    type Maps<'a, T: Transport + 'a>;

    /// As `Maps`, but each method hands the replies to a closure.
    type MapChunks<'a, T: Transport + 'a>;

    #[doc(hidden)]
    const MANIFEST: Manifest;

    /// The words in the task of its child with the most arguments.
    #[doc(hidden)]
    const TASK_WORDS: usize;

    /// Whether any of its children is a team.
    #[doc(hidden)]
    const HAS_TEAMS: bool;

    /// A module file with this service alone, if a `build.rs` made one.
    #[doc(hidden)]
    const MODULE: Option<&'static [u8]>;

    /// `transport` must lead to a service with this manifest's methods.
    #[doc(hidden)]
    unsafe fn client<T: Transport>(transport: T) -> Self::Client<T>;

    /// As `client`.
    #[doc(hidden)]
    unsafe fn requests<T: Transport>(transport: &T) -> Self::Requests<'_, T>;

    /// As `client`.
    #[doc(hidden)]
    unsafe fn maps<T: Transport>(transport: &T) -> Self::Maps<'_, T>;

    /// As `client`.
    #[doc(hidden)]
    unsafe fn map_chunks<T: Transport>(transport: &T) -> Self::MapChunks<'_, T>;

    /// The service's `init`.
    #[doc(hidden)]
    fn start(block: &mut Block) -> Self;

    /// The kernel that runs its child grids.
    #[doc(hidden)]
    fn grid_entry() -> Option<GridEntry>;

    /// Its kernel's body, for the simulator. The requirements are those of `kernel::lease::run`.
    #[doc(hidden)]
    unsafe fn run_lease(lease: LeaseParams);
}

/// A type that a generic service lists in `instances(..)`. [`#[service]`](macro@crate::service) implements it.
///
/// It is the bound for code that works with any instance. The type is then a [`Service`] whose client has all its
/// methods, which a bound on `Service` itself would hide.
///
/// ```
/// use dwell_gpu::{Block, Instance, OnChip, State};
///
/// #[derive(State)]
/// pub struct Table<const N: usize> {
///     values: OnChip<u32, N>,
/// }
///
/// #[dwell_gpu::service(lanes = N / 4, instances(Tiny = Table<128>, Full = Table<4096>))]
/// impl<const N: usize> Table<N> {
///     fn init(block: &mut Block) -> Self {
///         Self { values: block.on_chip(|i| i as u32) }
///     }
///
///     pub fn total(&mut self, block: &mut Block) -> u32 {
///         block.sum(N, |i| self.values.get(i))
///     }
/// }
///
/// fn works_with_any<const N: usize>()
/// where
///     Table<N>: Instance,
/// {
///     // Here `device.start::<Table<N>>()?.total()` compiles.
/// }
/// ```
///
/// # Safety
///
/// The names, the module and the grids' kernel must be those of this type's own kernel.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a listed instance of a service",
    label = "it has no kernel",
    note = "add it to `instances(..)` in its `#[service]`; generic code needs `where {Self}: dwell_gpu::Instance`"
)]
#[doc(alias = "generic", alias = "template")]
pub unsafe trait Instance: State + 'static {
    #[doc(hidden)]
    const INSTANCE_NAMES: InstanceNames;

    /// Its `Service::MODULE`.
    #[doc(hidden)]
    const INSTANCE_MODULE: Option<&'static [u8]>;

    /// Its `Service::grid_entry`.
    #[doc(hidden)]
    fn instance_grid_entry() -> Option<GridEntry>;
}

/// That in which the manifests of a generic service's instances differ.
pub struct InstanceNames {
    /// The instance's name.
    pub service: &'static str,
    /// Its kernel's symbol.
    pub entry: &'static str,
    /// What it has for the service's type parameters, as the source spells that.
    pub type_arguments: &'static str,
    /// Each type that the manifest names, with the instance's arguments in place of the parameters.
    pub types: &'static [&'static str],
    /// The spelling and the layout of each type that travels.
    pub layouts: &'static [(&'static str, &'static TypeLayout)],
}

impl InstanceNames {
    /// Adds the type arguments to the hash of the state, which by itself cannot tell a `T` that is `u32` from one that
    /// is `f32`.
    pub const fn distinguish(&self, manifest: Manifest) -> Manifest {
        Manifest { state: Hash(manifest.state).text(self.type_arguments).0, ..manifest }
    }
}

/// Where each part of the on-chip memory of a service's blocks lies.
pub const fn layout<S: Service>() -> Layout {
    Layout {
        has_teams: S::HAS_TEAMS,
        ..Layout::new(S::MANIFEST.lanes, S::MANIFEST.methods, S::MANIFEST.concurrency.flows)
    }
}

/// The same for the blocks of its child grids, which have no methods, flows or arrays.
pub const fn grid_layout<S: Service>() -> Layout {
    Layout::new(S::MANIFEST.concurrency.grid_lanes, &[], 0)
}

/// Exports services from a `cdylib`, for C and Python to start: `export!(Scores)`, or `export!(Scores, Index)`.
///
/// It defines one symbol, so use it once in a library, in the crate that is the `cdylib`.
#[macro_export]
macro_rules! export {
    ($($service:ty),+ $(,)?) => {
        #[cfg(not(target_os = "cuda"))]
        const _: () = {
            #[unsafe(export_name = "dwell_exports_1")]
            static EXPORTS: $crate::__private::Exports =
                $crate::__private::Exports::new(&[$($crate::__private::Export::of::<$service>()),+]);
        };
    };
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

/// Writes an argument into a request.
#[inline(always)]
pub fn put<T: Message>(request: &mut [u8], offset: usize, value: &T) {
    request[offset..][..size_of::<T>()].copy_from_slice(bytemuck::bytes_of(value));
}

/// Makes a flow's `Result` ready to travel. An `async` block would hold the flow twice.
#[inline(always)]
pub fn wrap_result<T: Pod, E: Failure>(
    mut flow: impl Future<Output = Result<T, E>>,
) -> impl Future<Output = Fallible<T, E>> {
    // SAFETY: the closure is pinned with its future, and never moves the flow out.
    poll_fn(move |context| unsafe { Pin::new_unchecked(&mut flow) }.poll(context).map(Fallible::new))
}

/// Works out what a service with state `S` needs. The interface is left for the caller to fill in.
pub const fn manifest<S: State>(
    name: &'static str,
    entry: &'static str,
    lanes: usize,
    methods: &'static [Method],
    extras: &'static [Field],
    concurrency: Concurrency,
    children: &'static [&'static str],
) -> Manifest {
    let on_chip = Layout::new(lanes, methods, concurrency.flows).pool + S::ON_CHIP;
    Manifest {
        name,
        entry,
        lanes,
        on_chip,
        saved: S::UNIFORM + S::PER_LANE * lanes,
        state: S::LAYOUT,
        methods,
        extras,
        concurrency,
        children,
        interface: Interface::EMPTY,
    }
}
