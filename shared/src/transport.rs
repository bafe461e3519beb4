//! The seam between a generated client and whatever carries its calls.

use bytemuck::Pod;

use crate::fallible::{Failure, Fallible};
use crate::manifest::Method;

/// One argument on its way into a packet.
pub enum Argument<'a, M> {
    /// A value or a slice, which travels inline.
    Inline(&'a [u8]),
    /// A buffer, which travels by address.
    Buffer(&'a M),
}

/// A method, and its place in the manifest.
#[derive(Clone, Copy)]
pub struct Route(pub u16, pub &'static Method);

/// What a closure that takes replies returns.
#[diagnostic::on_unimplemented(
    message = "a closure that takes replies cannot return `{Self}`",
    note = "return nothing, or a `Result<(), E>` whose error ends the calls"
)]
pub trait ChunkOutcome {
    /// The outcome when there are no replies.
    const NONE: Self;

    /// Whether the closure wants further replies.
    fn goes_on(&self) -> bool;
}

impl ChunkOutcome for () {
    const NONE: Self = ();

    #[inline(always)]
    fn goes_on(&self) -> bool {
        true
    }
}

impl<E> ChunkOutcome for Result<(), E> {
    const NONE: Self = Ok(());

    #[inline(always)]
    fn goes_on(&self) -> bool {
        self.is_ok()
    }
}

/// Carries calls to one running service. A service crate's client is generic over this, so the
/// crate never names the host library.
///
/// Each `unsafe` method needs a route from the service's manifest, and arguments and a reply that fit
/// it. The caller must hold exclusively each buffer that the method writes, and give up each that it keeps.
#[allow(clippy::missing_safety_doc, reason = "the trait's documentation has it")]
pub trait Transport {
    /// The service that it leads to. A client has its methods only over a transport to its own service.
    type Service;
    /// Why a call failed.
    type Error;
    /// A buffer of any element type.
    type Memory;
    /// A buffer of `T`.
    type Buffer<T: Pod>: AsRef<Self::Memory>;
    /// A buffer of `T` that host and device may both write.
    type Cells<T: Pod>: AsRef<Self::Memory>;
    /// A closure that is ready for a flow to call.
    type Callback<'a>: AsRef<Self::Memory>;
    /// The memory through which a flow sends values of type `T`.
    type Ring<T: Pod>: AsRef<Self::Memory>;
    /// The reader of such values, from a flow whose reply is an `R`.
    type Stream<T: Pod, R>;
    /// A request that has not been sent, whose reply is an `R`.
    type Request<R>;
    /// Many replies.
    type List<R>;

    /// Calls a method and waits for its reply.
    unsafe fn call<R: Pod>(&self, route: Route, arguments: &[Argument<'_, Self::Memory>]) -> Result<R, Self::Error>;

    /// Prepares a closure.
    fn callback<'a, Q: Pod, A: Pod>(
        &self,
        closure: impl FnMut(Q) -> Result<A, u32> + 'a,
    ) -> Result<Self::Callback<'a>, Self::Error>;

    /// Sends a request, and runs the closures that it names until its reply comes.
    fn finish_with<R>(request: Self::Request<R>, callbacks: &mut [Self::Callback<'_>]) -> Result<R, Self::Error>;

    /// Prepares a stream's memory.
    fn ring<T: Pod>(&self) -> Result<Self::Ring<T>, Self::Error>;

    /// Sends a request that names this memory, and gives the reader of its values.
    fn stream<T: Pod, R>(request: Self::Request<R>, ring: Self::Ring<T>) -> Result<Self::Stream<T, R>, Self::Error>;

    /// Makes a request.
    unsafe fn request<R: Pod>(&self, route: Route, arguments: &[Argument<'_, Self::Memory>]) -> Self::Request<R>;

    /// Makes a request whose reply is a buffer.
    unsafe fn request_buffer<T: Pod>(
        &self,
        route: Route,
        arguments: &[Argument<'_, Self::Memory>],
    ) -> Self::Request<Self::Buffer<T>>;

    /// Makes a request whose reply is a [`Fallible`].
    unsafe fn request_result<T: Pod, E: Failure>(
        &self,
        route: Route,
        arguments: &[Argument<'_, Self::Memory>],
    ) -> Self::Request<Result<T, E>>;

    /// Reads such a reply.
    fn open<T: Pod, E: Failure>(reply: Fallible<T, E>) -> Result<Result<T, E>, Self::Error>;

    /// Reads many such replies.
    fn open_all<T: Pod, E: Failure>(
        replies: Self::List<Fallible<T, E>>,
    ) -> Result<Self::List<Result<T, E>>, Self::Error>;

    /// Sends a request and waits for its reply.
    fn finish<R>(request: Self::Request<R>) -> Result<R, Self::Error>;

    /// Calls a method whose arguments are all values, once for each item. `pack` writes a request.
    ///
    /// `stride` must be the method's. Only as a constant does it let the loop that packs use vector instructions.
    unsafe fn map<I, R: Pod>(
        &self,
        route: Route,
        stride: usize,
        items: impl Iterator<Item = I>,
        pack: impl Fn(I, &mut [u8]),
    ) -> Result<Self::List<R>, Self::Error>;

    /// As `map`, but it hands the replies to `take` as they come, in order, and gives its last outcome.
    unsafe fn map_chunks<I, R: Pod, O: ChunkOutcome>(
        &self,
        route: Route,
        stride: usize,
        items: impl Iterator<Item = I>,
        pack: impl Fn(I, &mut [u8]),
        take: impl FnMut(&[R]) -> O,
    ) -> Result<O, Self::Error>;

    /// As `map_chunks`, for a method whose reply is a [`Fallible`].
    unsafe fn map_result_chunks<I, T: Pod, E: Failure, O: ChunkOutcome>(
        &self,
        route: Route,
        stride: usize,
        items: impl Iterator<Item = I>,
        pack: impl Fn(I, &mut [u8]),
        take: impl FnMut(&[Result<T, E>]) -> O,
    ) -> Result<O, Self::Error>;
}
