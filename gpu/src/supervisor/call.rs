//! One request as its handler sees it: the arguments, and the way to reply.

use core::marker::PhantomData;
use core::slice;

use dwell_shared::mailbox::Mailbox;
use dwell_shared::packet::{self, Batch, CANCEL, EXPIRED, Header, LINE_WORDS, Span, Word};

use super::pacer::{Forecast, UNPACED};
use super::workspace::{self, Layout, desk};
use crate::hardware::Chunk;
use crate::service::Message;
use crate::{Block, Callback, Cells, Events, Flow, Kept, Slice, SliceMut, WARP, flow, hardware};

/// The request being served. Each reader needs an offset at which the manifest has such an argument,
/// and what it lends must be gone when the handler returns.
pub struct Call<'a> {
    mailbox: *mut Mailbox,
    layout: Layout,
    method: u32,
    request: PhantomData<&'a [u8]>,
}

#[allow(clippy::missing_safety_doc, reason = "the type's documentation has it")]
impl<'a> Call<'a> {
    /// The desk must be set up for a valid `mailbox`, and say what is in the request's place.
    #[inline(always)]
    pub(super) unsafe fn new(mailbox: *mut Mailbox, layout: Layout) -> Self {
        // SAFETY: nothing writes the desk's method during a call.
        Self { mailbox, layout, method: unsafe { (*desk()).request.method }, request: PhantomData }
    }

    /// The method's place in the manifest.
    #[inline(always)]
    pub fn method(&self) -> u32 {
        self.method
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
        // SAFETY: the caller vouches for the offset, and nothing writes the request during a call.
        unsafe { &*workspace::at(self.layout.request + offset) }
    }

    /// The inline slice that ends the request.
    #[inline(always)]
    pub unsafe fn slice<T: Message>(&self, offset: usize) -> &'a [T] {
        // SAFETY: as in `value`.
        unsafe {
            let len = ((*desk()).request.bytes - offset as u32) / size_of::<T>() as u32;
            slice::from_raw_parts(workspace::at(self.layout.request + offset), len as usize)
        }
    }

    /// Copies the inline slice that ends a flow's request into device memory, with all lanes.
    #[inline(always)]
    pub unsafe fn stash_slice(&self, block: &mut Block, offset: usize) {
        // SAFETY: as in `value`. The flow will get the first free record, whose place no block is reading.
        unsafe {
            let (to, from) = (flow::slice_place((*flow::schedule()).live.trailing_ones()), self.layout.request);
            let chunks = offset / size_of::<Chunk>()..((*desk()).request.bytes as usize).div_ceil(size_of::<Chunk>());
            block.stride(chunks.len(), |i| {
                hardware::stash(to.add(chunks.start + i), workspace::at::<Chunk>(from).add(chunks.start + i))
            });
        }
        hardware::barrier();
    }

    /// That copy, for the flow with this record.
    #[inline(always)]
    pub unsafe fn stashed_slice<T: Message>(&self, flow: u32, offset: usize) -> Slice<'a, T> {
        // SAFETY: the copy has the request's offsets, and stays until the record is free.
        unsafe {
            Slice(slice::from_raw_parts(flow::slice_place(flow).byte_add(offset).cast(), self.slice::<T>(offset).len()))
        }
    }

    /// A buffer to read.
    #[inline(always)]
    pub unsafe fn read<T: Message>(&self, offset: usize) -> Slice<'a, T> {
        // SAFETY: as in `value`. The host keeps the buffer alive and unchanged until the reply.
        unsafe {
            let span = self.value::<Span>(offset);
            Slice(slice::from_raw_parts(span.address as *const T, span.len as usize))
        }
    }

    /// A buffer to write.
    #[inline(always)]
    pub unsafe fn write<T: Message>(&self, offset: usize) -> SliceMut<'a, T> {
        // SAFETY: as in `value`. The host leaves the buffer to this request until the reply.
        unsafe {
            let span = self.value::<Span>(offset);
            SliceMut::new(span.address as *mut T, span.len as usize)
        }
    }

    /// A buffer that anyone may write.
    #[inline(always)]
    pub unsafe fn cells<T: Message>(&self, offset: usize) -> Cells<'a, T> {
        // SAFETY: as in `value`. The host keeps the buffer alive until the reply, and lends it as nothing else.
        unsafe {
            let span = self.value::<Span>(offset);
            Cells::new((span.address as *mut T, span.len as usize))
        }
    }

    /// A closure on the host.
    #[inline(always)]
    pub unsafe fn callback<Q: Message, A: Message>(&self, flow: u32, offset: usize) -> Callback<'a, Q, A> {
        // SAFETY: as in `cells`.
        unsafe { Callback::new(flow, self.value::<Span>(offset).address) }
    }

    /// Starts a flow, which replies later. `make` must be the method's, and the host must have left a record free.
    #[inline(always)]
    pub unsafe fn start_flow<S: 'a, F: Future>(
        self,
        service: &S,
        block: &mut Block,
        has_buffers: bool,
        make: impl FnOnce(Flow<'a, S>, u32, &Self) -> F,
    ) {
        if hardware::lane() == 0 {
            // SAFETY: the caller's promises are passed on. The poll has acquired the flow's buffers.
            unsafe {
                let request = (*desk()).request;
                let alone =
                    flow::start(service, self.layout, request, has_buffers, |flow, record| make(flow, record, &self));
                Forecast::started(&raw mut (*flow::schedule()).forecast, alone);
                let requests = workspace::cursors(request.client.into()).0;
                *requests = (*requests).after(request.bytes as usize);
                if !alone {
                    (*desk()).pacer.misses = UNPACED;
                }
            }
        }
        block.sync();
    }

    /// Answers a packet that is for no handler.
    #[inline(always)]
    pub unsafe fn control(self, block: &mut Block) {
        let cancels = self.layout.flows > 0 && self.method == CANCEL.into();
        assert!(cancels || self.method == EXPIRED.into(), "no such method");
        // SAFETY: no flow is running, and both replies are empty.
        unsafe {
            if cancels && hardware::lane() == 0 {
                flow::cancel((*desk()).request.client, *self.value(0));
            }
            self.reply(block, (), false);
        }
    }

    /// A buffer to keep.
    #[inline(always)]
    pub unsafe fn keep<T: Message>(&self, offset: usize) -> Kept<T> {
        // SAFETY: as in `value`. The host leaves the buffer to the service until that returns it or ends.
        unsafe { Kept::new(*self.value(offset)) }
    }

    /// The right to emit events. `T` must be the manifest's event.
    #[inline(always)]
    pub unsafe fn events<T: Message>(&self) -> Events<'a, T> {
        Events(PhantomData)
    }

    /// Replies with a buffer. That must be the method's reply.
    ///
    /// Each lane has its own handle to a buffer. One that gave up another than the first lane's might still hold the buffer
    /// that the host gets, so that is a panic.
    #[inline(always)]
    #[track_caller]
    pub unsafe fn give_back<T: Message>(self, block: &mut Block, buffer: Kept<T>) {
        let place = workspace::at::<Span>(self.layout.reply);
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

    /// Serves a batch, with a request to each lane at a time. `stride` and `R` must be the method's.
    #[inline(always)]
    pub unsafe fn batch<R: Message>(self, block: &mut Block, stride: usize, handler: impl Fn(*const u8) -> R) {
        self.acquire();
        // SAFETY: the host leaves a batch's memory to the device until the reply.
        unsafe {
            let Batch { requests, replies, count } = *self.value(0);
            let (requests, replies) = (requests as *const u8, replies as *mut R);
            block.stride(count as usize, |i| replies.add(i).write(handler(requests.add(i * stride))));
            self.reply(block, (), true);
        }
    }

    /// Makes what was written to buffers before the request visible to every lane.
    #[inline(always)]
    pub fn acquire(&self) {
        if hardware::lane() < WARP {
            // Pairs with the host's releasing fence before a request that names buffers.
            hardware::bus_fence();
        }
        hardware::barrier();
    }

    /// Replies once every lane is done. With `release`, writes to buffers are published first.
    /// `R` must be the method's reply.
    #[inline(always)]
    pub unsafe fn reply<R: Message>(self, block: &mut Block, value: R, release: bool) {
        if hardware::lane() == 0 {
            // SAFETY: the method's reply fits its place, which is read only after the next barrier.
            unsafe { write_words(workspace::at(self.layout.reply), &value) };
        }
        // SAFETY: the caller vouches for the type.
        unsafe { self.send::<R>(block, release) }
    }

    /// As `reply`, for a value that the first lane has put in the reply's place.
    #[inline(always)]
    unsafe fn send<R>(self, block: &mut Block, release: bool) {
        let lane = hardware::lane();
        // SAFETY: the caller vouches for the size. The reply's place is read only after the barrier, and
        // the desk is written only after it.
        unsafe {
            let mut request = (*desk()).request;
            if self.layout.flows > 0 {
                // A flow may have replied to this client since the poll began.
                request.reply_at = *workspace::cursors(request.client.into()).1;
            }
            let header = Header { method: self.method as u16, bytes: size_of::<R>() as u16, id: request.id };
            let ring = (&raw mut (*workspace::rings(self.mailbox, request.client.into())).replies).cast::<u64>();
            let arrivals = block.is_lent.then(|| block.arrive());
            block.barrier();

            // One word to a lane. The first are read before the check, so that the two reads overlap.
            let words = packet::lines(size_of::<R>()) * LINE_WORDS;
            let payload = |i: usize| workspace::at::<u32>(self.layout.reply).add(i).read_volatile();
            let send = |i: usize, payload| {
                let word = Word::new(request.reply_at.tag(i), header.side(i), payload);
                hardware::bus_store(ring.add(request.reply_at.slot(i)), word.0);
            };
            let first = payload(lane % words.min(WARP));
            match arrivals {
                Some(arrivals) => block.leave_unless_converged(arrivals),
                None => block.leave_if_faulted(),
            }
            if release && lane < WARP {
                // Pairs with the host's acquiring fence after such a reply.
                hardware::bus_fence();
            }
            if lane < words.min(WARP) {
                send(lane, first);
                (lane + WARP..words).step_by(WARP).for_each(|i| send(i, payload(i)));
            }
            if lane == 0 {
                (*desk()).pacer.replied(hardware::cycles());
                let (requests, replies) = workspace::cursors(request.client.into());
                *requests = (*requests).after(request.bytes as usize);
                *replies = request.reply_at.after(size_of::<R>());
            }
            if self.layout.flows > 0 {
                // The flows' warp replies too, and must see the new position.
                hardware::barrier();
            }
        }
    }

    /// Runs a handler that sends its own reply. `R` must be the method's reply.
    #[inline(always)]
    pub unsafe fn early<R: Message>(
        self,
        block: &mut Block,
        handler: impl FnOnce(&mut Block, Reply<'a, R>) -> Replied,
    ) {
        let _ = handler(self.lend(block), Reply { call: self, value: PhantomData });
        block.converge();
    }
}

/// Copies a value by words, since LLVM copies 128 bytes or more one byte at a time. `to` must have room.
#[inline(always)]
unsafe fn write_words<T: Message>(to: *mut u32, value: &T) {
    let (words, tail) = bytemuck::bytes_of(value).as_chunks();
    // SAFETY: the caller vouches for the room.
    unsafe {
        words.iter().enumerate().for_each(|(i, word)| to.add(i).write(u32::from_le_bytes(*word)));
        tail.iter().enumerate().for_each(|(i, byte)| to.add(words.len()).cast::<u8>().add(i).write(*byte));
    }
}

/// The right to answer before the handler is done.
///
/// A handler that takes one as its last argument sends the reply itself and works on while the
/// reply travels. If it then panics, the next call fails.
///
/// ```
/// # use dwell_gpu::{Block, OnChip, Replied, Reply, State};
/// # #[derive(State)]
/// # pub struct Filter { next: f32, taps: OnChip<f32, 64> }
/// # #[dwell_gpu::service]
/// # impl Filter {
/// # fn init(block: &mut Block) -> Self { Self { next: 0.0, taps: block.on_chip(|_| 0.0) } }
/// pub fn step(&mut self, block: &mut Block, x: f32, reply: Reply<f32>) -> Replied {
///     let replied = reply.send(block, self.next + x);
///     self.next = block.sum(64, |i| self.taps.get(i) * x);
///     replied
/// }
/// # }
/// ```
pub struct Reply<'a, T> {
    call: Call<'a>,
    value: PhantomData<T>,
}

/// Proof that a [`Reply`] was sent.
#[must_use = "the handler returns this"]
pub struct Replied(PhantomData<*mut ()>);

impl<T: Message> Reply<'_, T> {
    /// Sends the reply.
    #[inline(always)]
    pub fn send(self, block: &mut Block, value: T) -> Replied {
        // SAFETY: `Call::early` was promised that `T` is the method's reply.
        unsafe { self.call.reply(block, value, false) };
        Replied(PhantomData)
    }
}
