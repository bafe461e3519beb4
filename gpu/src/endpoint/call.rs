//! One request as the generated dispatch sees it: the arguments, and the ways to answer.

use core::marker::PhantomData;
use core::slice;

use bytemuck::Pod;
use dwell_shared::fallible::{Failure, Fallible};
use dwell_shared::packet::{self, Header, LINE_WORDS, PacketWord, Span};
use dwell_shared::steps::Atom;

use super::{batch, events::Events, overlapped};
use crate::collectives::array::{Kept, Slice, SliceMut};
use crate::collectives::{block::Block, cells::Cells};
use crate::context::on_chip::{self, field};
use crate::context::{EndpointRole, Layout, MailboxRef};
use crate::hardware;
use crate::primitives::WARP;
use crate::service::Message;

/// The request being served. Every lane of the supervisor has one.
///
/// # Safety
///
/// Each method that reads an argument needs an offset at which the manifest has an argument of that kind and type, and what
/// it lends must be gone when the handler returns. Each method that answers needs the type of the method's reply.
pub struct Call<'a> {
    pub(crate) endpoint: EndpointRole,
    pub(crate) layout: Layout,
    mailbox: MailboxRef,
    method: u32,
    /// Whether an overlapped poll brought it.
    has_landed: bool,
    request: PhantomData<&'a [u8]>,
}

#[allow(clippy::missing_safety_doc, reason = "the type's documentation has it")]
impl<'a> Call<'a> {
    /// `layout` must be the service's, and a barrier must have followed the poller's last write.
    #[inline(always)]
    pub(crate) unsafe fn new(endpoint: EndpointRole, mailbox: MailboxRef, layout: Layout, has_landed: bool) -> Self {
        let method = field!(endpoint.request(), method).get();
        Self { endpoint, layout, mailbox, method, has_landed, request: PhantomData }
    }

    /// The method's place in the manifest.
    #[inline(always)]
    pub fn method(&self) -> u32 {
        self.method
    }

    /// The bytes of the request.
    #[inline(always)]
    pub(crate) fn bytes(&self) -> u32 {
        field!(self.endpoint.request(), bytes).get()
    }

    /// Hands the block to a handler, whose lanes must then be checked before the reply.
    #[inline(always)]
    pub fn lend<'b>(&self, block: &'b mut Block) -> &'b mut Block {
        block.is_lent = true;
        block
    }

    /// An inline value.
    #[inline(always)]
    pub unsafe fn value<T: Message>(&self, offset: usize) -> &'a T {
        // SAFETY: the request has a `T` at this offset, and nothing writes the request's place during a call.
        unsafe { &*on_chip::at(self.layout.request + offset) }
    }

    /// The inline slice that ends the request.
    #[inline(always)]
    pub unsafe fn slice<T: Message>(&self, offset: usize) -> &'a [T] {
        let len = (self.bytes() - offset as u32) / size_of::<T>() as u32;
        // SAFETY: the request has only `T`s from this offset to its end, and nothing writes its place during a call.
        unsafe { slice::from_raw_parts(on_chip::at(self.layout.request + offset), len as usize) }
    }

    /// The elements of a buffer.
    #[inline(always)]
    unsafe fn buffer<T>(&self, offset: usize) -> (*mut T, usize) {
        // SAFETY: a buffer travels as its span.
        let span = unsafe { self.value::<Span>(offset) };
        (hardware::in_buffer(span.address).cast(), span.len as usize)
    }

    /// A buffer to read.
    #[inline(always)]
    pub unsafe fn read<T: Message>(&self, offset: usize) -> Slice<'a, T> {
        // SAFETY: the argument is a buffer that the host keeps alive and unchanged until the reply.
        unsafe {
            let (start, len) = self.buffer(offset);
            Slice(slice::from_raw_parts(start, len))
        }
    }

    /// A buffer to write.
    #[inline(always)]
    pub unsafe fn write<T: Message>(&self, offset: usize) -> SliceMut<'a, T> {
        // SAFETY: the argument is a buffer that the host leaves to this request alone until the reply.
        unsafe {
            let (start, len) = self.buffer(offset);
            SliceMut::new(start, len)
        }
    }

    /// A buffer that anyone may write.
    #[inline(always)]
    pub unsafe fn cells<T: Message>(&self, offset: usize) -> Cells<'a, T> {
        // SAFETY: the argument is a buffer that the host keeps alive until the reply, and lends only as cells.
        unsafe { Cells::new(self.buffer(offset)) }
    }

    /// A buffer to keep.
    #[inline(always)]
    pub unsafe fn keep<T: Message>(&self, offset: usize) -> Kept<T> {
        // SAFETY: the argument is a buffer that the host leaves to the service until that returns it or ends.
        unsafe { Kept::new(*self.value(offset)) }
    }

    /// The right to emit events. `T` must be the manifest's event.
    #[inline(always)]
    pub unsafe fn events<T: Message>(&self) -> Events<'a, T> {
        Events::new(self.endpoint)
    }

    /// Makes what was written to buffers before the request visible to every lane.
    #[inline(always)]
    pub fn acquire(&self, block: &Block) {
        // The host fences between its writes to buffers and the request's words. These lanes have read those words, or have
        // passed a barrier since they landed. So they now see the buffers, and the next barrier passes that on to the others.
        if self.has_landed && hardware::lane() >= block.lanes() - WARP {
            overlapped::acquire_buffers(self.layout);
        } else if !self.has_landed && hardware::lane() < WARP {
            hardware::bus_fence();
        }
        hardware::barrier();
    }

    /// The same for a flow's buffers, on the lane that starts it. A direct poll has acquired those already.
    #[inline(always)]
    pub(crate) fn acquire_for_flow(&self) {
        if self.has_landed {
            overlapped::acquire_buffers(self.layout);
        }
    }

    /// Replies once every lane is done. With `release`, writes to buffers are published first.
    #[inline(always)]
    pub unsafe fn reply<R: Message>(self, block: &mut Block, value: R, release: bool) {
        if hardware::lane() == 0 {
            // SAFETY: the method's reply fits the reply's place, which the other lanes read only after the next barrier.
            unsafe { on_chip::at::<R>(self.layout.reply).write(value) };
        }
        // SAFETY: the first lane has just put an `R` there.
        unsafe { self.send::<R>(block, release) }
    }

    /// The same for a handler's `Result`. Packed first, it would pass through the stack and be written byte by byte.
    #[inline(always)]
    pub unsafe fn reply_result<T: Pod, E: Failure>(self, block: &mut Block, result: Result<T, E>, release: bool) {
        if hardware::lane() == 0 {
            // SAFETY: as above, and the place is aligned for any message.
            unsafe { Fallible::write_aligned(on_chip::at(self.layout.reply), result) };
        }
        // SAFETY: the first lane has just put that there.
        unsafe { self.send::<Fallible<T, E>>(block, release) }
    }

    /// Replies with a buffer.
    ///
    /// Each lane has its own handle to a buffer. One that gave up another than the first lane's might still hold the buffer
    /// that the host gets, so that is a panic.
    ///
    /// # Panics
    ///
    /// If the lanes have diverged, and return different buffers.
    #[inline(always)]
    #[track_caller]
    pub unsafe fn give_back<T: Message>(self, block: &mut Block, buffer: Kept<T>) {
        let place = on_chip::at::<Span>(self.layout.reply);
        if hardware::lane() == 0 {
            // SAFETY: the reply's place fits a span, and no lane reads it before the barrier.
            unsafe { place.write(buffer.span) };
        }
        block.converge();
        // SAFETY: the first lane has written it, and writes nothing else there in this request.
        assert!(unsafe { place.read() } == buffer.span, "lanes have diverged: they return different buffers");
        // SAFETY: a buffer travels as its span, which is in the reply's place.
        unsafe { self.send::<Span>(block, true) }
    }

    /// Serves a batch, with a request to each lane at a time. `stride` must be the method's.
    #[inline(always)]
    pub unsafe fn batch<R: Message>(self, block: &mut Block, stride: usize, handler: impl Fn(*const u8) -> R) {
        self.acquire(block);
        // SAFETY: a batched request's only argument says where its requests and replies lie, and the host leaves those to the
        // device until the batch is answered. The reply to a batch is empty.
        unsafe {
            batch::serve(block.lanes(), *self.value(0), stride, handler);
            self.reply(block, (), true);
        }
    }

    /// Sends the `R` that is in the reply's place, with one word to a lane. The last lanes do it, so that the first warp can
    /// go back to polling meanwhile.
    #[inline(always)]
    unsafe fn send<R>(self, block: &mut Block, release: bool) {
        let lane = hardware::lane();
        let request = self.endpoint.request().get();
        let client = request.client.into();
        let reply_at = self.endpoint.reply_cursor(client).get();
        let header = Header { method: self.method as u16, bytes: size_of::<R>() as u16, id: request.id };
        let arrivals = block.is_lent.then(|| block.arrive());
        block.barrier();

        let words = packet::lines(size_of::<R>()) * LINE_WORDS;
        let senders = words.min(block.lanes());
        let first_sender = block.lanes() - senders.next_multiple_of(WARP);
        let own = lane.wrapping_sub(first_sender);
        // SAFETY: the reply's place has whole lines for an `R`, and the barrier has published it.
        let payload = |i: usize| unsafe { on_chip::at::<u32>(self.layout.reply).add(i).read_volatile() };
        let send_word = |i: usize, payload| {
            let word = PacketWord::new(reply_at.lap(i), header.side(i), payload);
            self.mailbox.reply_word(client, reply_at, i).store(word.0);
        };
        // This is read before the check, so that the two reads overlap.
        let first = payload(own.min(senders - 1));
        match arrivals {
            Some(arrivals) => block.leave_unless_converged(arrivals),
            None => block.leave_if_faulted(),
        }
        if release && lane >= first_sender {
            // The barrier has ordered every lane's writes to buffers before this fence. The host fences after it has read the
            // reply's words, and so sees those writes.
            hardware::bus_fence();
        }
        if own < senders {
            send_word(own, first);
            (own + senders..words).step_by(senders).for_each(|i| send_word(i, payload(i)));
            self.endpoint.reply_cursor(client).set(reply_at.after(size_of::<R>()));
        }
        if !self.has_landed && lane == 0 {
            self.endpoint.pacer().update(|pacer| pacer.after_reply(hardware::cycles()));
        }
        if self.layout.has_flows() {
            // The scheduler's warp replies too, and must see the new position.
            hardware::barrier();
        }
    }
}
