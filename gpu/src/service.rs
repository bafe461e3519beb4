//! The trait that `#[service]` implements, and the helpers that its code calls.

use core::future::poll_fn;
use core::pin::Pin;

use bytemuck::Pod;
use dwell_shared::board::Task;
use dwell_shared::fallible::{Failure, Fallible};
use dwell_shared::mailbox::Lease;
use dwell_shared::manifest::{Field, Kind, Manifest, Method, Team};
use dwell_shared::transport::Transport;

use crate::flow::{Gather, Share, Turn};
use crate::hardware::GridEntry;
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

    /// Makes requests without sending them. It has one method for each handler.
    type Requests<'a, T: Transport + 'a>;

    /// Calls a handler for each of many items. It has a method for each handler that takes only values.
    type Maps<'a, T: Transport + 'a>;

    #[doc(hidden)]
    const MANIFEST: Manifest;

    /// The words in the task of its child with the most arguments.
    #[doc(hidden)]
    const TASK_WORDS: usize = task_words(&[]);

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

    /// Works until the lease is over. It must have been entered.
    #[doc(hidden)]
    #[inline(always)]
    unsafe fn serve(&mut self, block: &mut Block, lease: &Lease) {
        // SAFETY: the caller's promise is passed on.
        unsafe { crate::supervisor::serve(self, block, lease) }
    }

    #[doc(hidden)]
    fn start(block: &mut Block) -> Self;

    /// Polls the flow whose turn it is.
    #[doc(hidden)]
    unsafe fn poll_flow(&self, _turn: Turn<'_>) {}

    /// Runs one logical block of a child. A grid's block has no state.
    #[doc(hidden)]
    unsafe fn run_child(_state: Option<&mut Self>, _block: &mut Block, _share: Share<'_>) {}

    /// Combines the results of a child.
    #[doc(hidden)]
    unsafe fn gather(_gather: Gather) {}

    /// The kernel that runs its child grids.
    #[doc(hidden)]
    fn grid_entry() -> Option<GridEntry> {
        None
    }

    /// `call` must hold a request that fits the manifest.
    #[doc(hidden)]
    unsafe fn dispatch(&mut self, block: &mut Block, call: Call<'_>);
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

/// The words in a task that has room for the arguments of any child.
pub const fn task_words(mut bytes: &[usize]) -> usize {
    let mut most = 0;
    while let [first, rest @ ..] = bytes {
        (most, bytes) = (if *first > most { *first } else { most }, rest);
    }
    Task::words(most)
}

/// Works out what a service with state `S` needs.
pub const fn manifest<S: State>(
    name: &'static str,
    entry: &'static str,
    lanes: usize,
    methods: &'static [Method],
    extras: &'static [Field],
    team: Team,
    children: &'static [&'static str],
) -> Manifest {
    let on_chip = Layout::new(lanes, methods, team.flows).pool + S::ON_CHIP;
    Manifest {
        name,
        entry,
        lanes,
        on_chip,
        saved: S::UNIFORM + S::PER_LANE * lanes,
        state: S::LAYOUT,
        methods,
        extras,
        team,
        children,
    }
}
