//! Answering before the handler is done.

use core::marker::PhantomData;

use super::call::Call;
use crate::collectives::block::Block;
use crate::service::Message;

/// Runs a handler that sends its own reply.
///
/// # Safety
///
/// `R` must be the method's reply.
#[inline(always)]
pub unsafe fn serve_early<'a, R: Message>(
    call: Call<'a>,
    block: &mut Block,
    handler: impl FnOnce(&mut Block, Reply<'a, R>) -> Replied,
) {
    let _ = handler(call.lend(block), Reply { call, value: PhantomData });
    block.converge();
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
        // SAFETY: only `serve_early` makes a `Reply`, and it requires that `T` is the method's reply type.
        unsafe { self.call.reply(block, value, false) };
        Replied(PhantomData)
    }
}
