//! How the code that `#[service]` generates reaches a [`Handle`].

use bytemuck::Pod;
use dwell_gpu::Service;
use dwell_shared::fallible::{Failure, Fallible};
use dwell_shared::transport::{Argument, ChunkOutcome, Route, Transport};

use super::handle::Handle;
use super::request::{self, Request};
use super::stream::{Stream, TypedRing};
use super::{call, map};
use crate::endpoint::HostCallback;
use crate::memory::Memory;
use crate::{Buffer, Cells, Error, Result};

#[doc(hidden)]
impl<S: Service> Transport for Handle<S> {
    type Service = S;
    type Error = Error;
    type Memory = Memory;
    type Buffer<T: Pod> = Buffer<T>;
    type Cells<T: Pod> = Cells<T>;
    type Callback<'a> = HostCallback<'a>;
    type Ring<T: Pod> = TypedRing<T>;
    type Stream<T: Pod, R> = Stream<T, R>;
    type Request<R> = Request<R>;
    type List<R> = Vec<R>;

    #[inline(always)]
    unsafe fn call<R: Pod>(&self, route: Route, arguments: &[Argument<'_, Memory>]) -> Result<R> {
        let mut reply = R::zeroed();
        call::call(&self.connection, route, arguments, bytemuck::bytes_of_mut(&mut reply))?;
        Ok(reply)
    }

    #[inline(always)]
    unsafe fn request<R: Pod>(&self, route: Route, arguments: &[Argument<'_, Memory>]) -> Request<R> {
        Request::for_value(&self.connection, route, arguments)
    }

    unsafe fn request_buffer<T: Pod>(&self, route: Route, arguments: &[Argument<'_, Memory>]) -> Request<Buffer<T>> {
        Request::for_buffer(&self.connection, route, arguments)
    }

    #[inline(always)]
    unsafe fn request_result<T: Pod, E: Failure>(
        &self,
        route: Route,
        arguments: &[Argument<'_, Memory>],
    ) -> Request<Result<T, E>> {
        Request::for_result(&self.connection, route, arguments)
    }

    #[inline]
    fn open<T: Pod, E: Failure>(reply: Fallible<T, E>) -> Result<Result<T, E>> {
        request::open(reply)
    }

    fn open_all<T: Pod, E: Failure>(replies: Vec<Fallible<T, E>>) -> Result<Vec<Result<T, E>>> {
        replies.into_iter().map(request::open).collect()
    }

    fn callback<'a, Q: Pod, A: Pod>(&self, closure: impl FnMut(Q) -> Result<A, u32> + 'a) -> Result<HostCallback<'a>> {
        HostCallback::new(&self.connection.service.device, self.connection.allocation_timeout(), closure)
    }

    fn finish_with<R>(request: Request<R>, callbacks: &mut [HostCallback<'_>]) -> Result<R> {
        request.submit()?.wait_serving(|| callbacks.iter_mut().any(HostCallback::serve))
    }

    fn ring<T: Pod>(&self) -> Result<TypedRing<T>> {
        TypedRing::new(&self.connection)
    }

    fn stream<T: Pod, R>(request: Request<R>, ring: TypedRing<T>) -> Result<Stream<T, R>> {
        Stream::new(request, ring)
    }

    fn finish<R>(request: Request<R>) -> Result<R> {
        request.submit()?.wait()
    }

    #[inline(always)]
    unsafe fn map<I, R: Pod>(
        &self,
        route: Route,
        stride: usize,
        items: impl Iterator<Item = I>,
        pack: impl Fn(I, &mut [u8]),
    ) -> Result<Vec<R>> {
        let mut replies = Vec::new();
        // An iterator's length is a hint, and may be endless.
        let _ = replies.try_reserve(items.size_hint().0);
        // SAFETY: the requirements are the same.
        unsafe { Transport::map_chunks(self, route, stride, items, pack, |chunk| replies.extend_from_slice(chunk)) }?;
        Ok(replies)
    }

    #[inline(always)]
    unsafe fn map_chunks<I, R: Pod, O: ChunkOutcome>(
        &self,
        route: Route,
        stride: usize,
        items: impl Iterator<Item = I>,
        pack: impl Fn(I, &mut [u8]),
        mut take: impl FnMut(&[R]) -> O,
    ) -> Result<O> {
        let mut outcome = O::NONE;
        map::in_chunks(&self.connection, route, stride, items, pack, |chunk| {
            outcome = take(chunk);
            outcome.goes_on()
        })?;
        Ok(outcome)
    }

    #[inline(always)]
    unsafe fn map_result_chunks<I, T: Pod, E: Failure, O: ChunkOutcome>(
        &self,
        route: Route,
        stride: usize,
        items: impl Iterator<Item = I>,
        pack: impl Fn(I, &mut [u8]),
        mut take: impl FnMut(&[Result<T, E>]) -> O,
    ) -> Result<O> {
        let mut outcome = Ok(O::NONE);
        map::in_chunks(&self.connection, route, stride, items, pack, |chunk| {
            outcome = Self::open_all(chunk.to_vec()).map(|opened| take(&opened));
            outcome.as_ref().is_ok_and(O::goes_on)
        })?;
        outcome
    }
}
