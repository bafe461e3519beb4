//! Calling a closure on the host.

use core::future::poll_fn;
use core::marker::PhantomData;
use core::task::Poll;

use bytemuck::Pod;
use dwell_shared::callback::{self, ABANDONED, FAILED, PANICKED, VALUE, WORDS};
use dwell_shared::hub::MAX_MESSAGE;

use super::record::{Stage, record};
use crate::{WARP, hardware};

/// A closure on the host that takes a `Q` and gives an `A`, each of up to 128 bytes.
///
/// A flow takes it as an argument, and the client passes an `FnMut(Q) -> Result<A, u32>`. The closure
/// runs on the calling thread, and may allocate, free, copy and call services.
#[derive(Clone, Copy)]
pub struct Callback<'a, Q, A> {
    flow: u32,
    address: u64,
    types: PhantomData<(&'a Q, *mut A)>,
}

/// Why a callback gave no value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum CallbackError {
    /// The closure returned this error code.
    Failed(u32),
    /// The closure panicked.
    Panicked,
    /// The caller has timed out, so the closure is gone.
    Abandoned,
}

/// The right to a flow's one question in progress.
struct Asked(u32);

impl Drop for Asked {
    #[inline(always)]
    fn drop(&mut self) {
        // SAFETY: only the flow's lane has this, and the scheduler is not running meanwhile.
        let question = unsafe { &mut (*record(self.0)).callback };
        question.held = false;
        if question.stage == Stage::Done {
            question.stage = Stage::Free;
        }
    }
}

impl<Q: Pod, A: Pod> Callback<'_, Q, A> {
    /// `address` must be a callback's memory for as long as the flow lasts.
    #[inline(always)]
    pub(crate) unsafe fn new(flow: u32, address: u64) -> Self {
        const {
            assert!(
                size_of::<Q>() <= MAX_MESSAGE && size_of::<A>() <= MAX_MESSAGE,
                "a callback takes and gives 128 bytes at most"
            )
        };
        Self { flow, address, types: PhantomData }
    }

    /// Calls the closure. It sees the writes of the flow and its finished children, and they then see its.
    #[inline(always)]
    pub async fn call(self, question: Q) -> Result<A, CallbackError> {
        let (flow, words) = (self.flow, [size_of::<Q>(), size_of::<A>()].map(|bytes| callback::words(bytes) as u8));
        // SAFETY: as in `Asked`.
        let current = move || unsafe { (*record(flow)).callback.stage };
        let until = |stage| poll_fn(move |_| if current() == stage { Poll::Ready(()) } else { Poll::Pending });
        until(Stage::Free).await;
        // SAFETY: as in `Asked`, and a question fits the message's place.
        unsafe {
            (&raw mut (*record(flow)).message).cast::<Q>().write(question);
            let asked = &mut (*record(flow)).callback;
            asked.number = asked.number % ((1 << 30) - 1) + 1;
            (asked.address, asked.words, asked.stage, asked.held) = (self.address, words, Stage::Waiting, true);
        }
        let _asked = Asked(flow);
        until(Stage::Done).await;
        // SAFETY: as above.
        unsafe {
            let message = &raw const (*record(flow)).message;
            match (*record(flow)).callback.outcome {
                VALUE => Ok(message.cast::<A>().read()),
                FAILED => Err(CallbackError::Failed(message.cast::<u32>().read())),
                PANICKED => Err(CallbackError::Panicked),
                _ => Err(CallbackError::Abandoned),
            }
        }
    }
}

/// Sends a flow's question, or looks once for the answer, with one word to a lane. Says whether that
/// got anywhere. The flows' whole warp calls it, while the question is waiting or running.
#[inline(always)]
pub unsafe fn converse(flow: u32) -> bool {
    // SAFETY: the callback's memory outlives the flow. Lanes write the record between warp barriers.
    unsafe {
        let (record, lane) = (record(flow), hardware::lane() % WARP);
        let (question, message) = (&raw mut (*record).callback, (&raw mut (*record).message).cast::<u32>().add(lane));
        let (words, number, mut pacer) =
            (((*question).address as *mut u64).add(lane), (*question).number, (*question).pacer);
        let [asking, answering] = (*question).words.map(|count| lane < count.into());
        if (*question).stage == Stage::Waiting {
            if (*record).has_buffers {
                hardware::bus_fence();
            }
            if asking {
                hardware::bus_store(words, callback::word(number, VALUE, message.read()));
            }
            pacer.replied(hardware::cycles());
            hardware::warp_barrier();
            ((*question).stage, (*question).pacer) = (Stage::Running, pacer);
            return true;
        }
        if pacer.misses == 0 {
            pacer.wait();
        }
        let word = hardware::bus_load_if(answering, words.add(WORDS));
        let (answered, outcome) = callback::tag(word);
        let abandoned = hardware::ballot(outcome == ABANDONED) != 0;
        if !abandoned && hardware::ballot(answering && answered != number) != 0 {
            (*question).pacer.misses = pacer.misses.saturating_add(1);
            return false;
        }
        if (*record).has_buffers {
            hardware::bus_fence();
        }
        if (*question).held {
            message.write(word as u32);
        }
        hardware::warp_barrier();
        if lane == 0 {
            (*question).outcome = if abandoned { ABANDONED } else { outcome };
            ((*question).stage, (*record).woken) = (if (*question).held { Stage::Done } else { Stage::Free }, true);
        }
        true
    }
}
