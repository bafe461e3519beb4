//! Calling a closure on the host.

use core::future::poll_fn;
use core::marker::PhantomData;
use core::task::Poll;

use bytemuck::Pod;
use dwell_shared::callback::{self, ABANDONED, FAILED, PANICKED, VALUE, WORDS};
use dwell_shared::hub::MAX_MESSAGE;

use super::record::{Asking, Record, early, record, schedule};
use crate::{WARP, hardware, warp};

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

/// The right to a flow's one question in progress, or [`Asked::NONE`].
struct Asked(u32);

impl Asked {
    const NONE: u32 = u32::MAX;
}

impl Drop for Asked {
    #[inline(always)]
    fn drop(&mut self) {
        if self.0 != Self::NONE {
            // SAFETY: only the flow's lane has this, and the scheduler is not running meanwhile.
            let question = unsafe { &mut (*record(self.0)).callback };
            question.held = false;
            if question.stage == Asking::Answered {
                question.stage = Asking::No;
            }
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
    pub fn call(self, question: Q) -> impl Future<Output = Result<A, CallbackError>> {
        let mut asked = self.try_ask(&question);
        poll_fn(move |_| {
            if asked.0 == Asked::NONE {
                asked = self.try_ask(&question);
                return Poll::Pending;
            }
            // SAFETY: as in `Asked`, and an answer fits the message's place.
            unsafe {
                let record = record(asked.0);
                let (stage, outcome) = (early(&(*record).callback.stage), early(&(*record).callback.outcome));
                // By words, since LLVM would copy a whole value through the stack.
                let mut words = (0..).map(|i| (&raw const (*record).message).cast::<u32>().add(i).read());
                let answer = warp::map_words(A::zeroed(), |_| words.next().unwrap_or_default());
                if stage != Asking::Answered {
                    return Poll::Pending;
                }
                ((*record).callback.stage, asked.0) = (Asking::No, Asked::NONE);
                Poll::Ready(match outcome {
                    VALUE => Ok(answer),
                    FAILED => Err(CallbackError::Failed((&raw const (*record).message).cast::<u32>().read())),
                    PANICKED => Err(CallbackError::Panicked),
                    _ => Err(CallbackError::Abandoned),
                })
            }
        })
    }

    /// Leaves the question for the scheduler to send, unless the flow has another in progress.
    #[inline(always)]
    fn try_ask(self, question: &Q) -> Asked {
        // SAFETY: as in `Asked`, and a question fits the message's place.
        unsafe {
            let (record, asked) = (record(self.flow), &raw mut (*record(self.flow)).callback);
            let (stage, number) = (early(&(*asked).stage), early(&(*asked).number));
            if stage != Asking::No {
                return Asked(Asked::NONE);
            }
            let words = const { [callback::words(size_of::<Q>()) as u8, callback::words(size_of::<A>()) as u8] };
            let message = (&raw mut (*record).message).cast::<u32>();
            (0..words[0].into()).for_each(|i| message.add(i).write(warp::word_of(question, i)));
            (*asked).number = if number == (1 << 30) - 1 { 1 } else { number + 1 };
            ((*asked).address, (*asked).words, (*asked).stage, (*asked).held) =
                (self.address, words, Asking::Unsent, true);
            (*schedule()).may_linger = false;
            Asked(self.flow)
        }
    }
}

/// This lane's word of a flow's question, and its place in the message. The flow must be asking.
#[inline(always)]
unsafe fn own_word(record: *mut Record, lane: usize) -> (*mut u64, *mut u32) {
    // SAFETY: the callback's memory outlives the flow, and both have a word for each lane.
    unsafe {
        (((*record).callback.address as *mut u64).add(lane), (&raw mut (*record).message).cast::<u32>().add(lane))
    }
}

/// Sends a flow's question, with one word to a lane. The whole warp must have the record to itself.
#[inline(always)]
pub unsafe fn ask(flow: u32) {
    // SAFETY: the caller's promise. The first lane writes the record between warp barriers.
    unsafe {
        let (record, lane) = (record(flow), hardware::lane() % WARP);
        let (question, (word, message)) = (&raw mut (*record).callback, own_word(record, lane));
        let asked = callback::word((*question).number, VALUE, message.read());
        Record::publish(record);
        if lane < (*question).words[0].into() {
            hardware::bus_store(word, asked);
        }
        hardware::warp_barrier();
        if lane == 0 {
            (*question).pacer.replied(hardware::cycles());
            (*question).stage = Asking::Sent;
        }
        hardware::warp_barrier();
    }
}

/// Looks once for the answer to a question that has been sent, and says whether it has come. As [`ask`].
#[inline(always)]
pub unsafe fn hear(flow: u32) -> bool {
    // SAFETY: the caller's promise. The record is written between a vote and a warp barrier.
    unsafe {
        let (record, lane) = (record(flow), hardware::lane() % WARP);
        let (question, (word, message)) = (&raw mut (*record).callback, own_word(record, lane));
        let (number, held, answering) = ((*question).number, (*question).held, lane < (*question).words[1].into());
        let pacer = (*question).pacer;
        if pacer.misses == 0 {
            pacer.wait();
        }
        // Pairs with the host's releasing fence before an answer.
        let word = hardware::bus_load_if(answering, word.add(WORDS), true);
        let (answered, outcome) = callback::tag(word);
        let abandoned = hardware::ballot(outcome == ABANDONED) != 0;
        let heard = abandoned | (hardware::ballot(answering && answered != number) == 0);
        if heard & held {
            message.write(word as u32);
        }
        if heard & (lane == 0) {
            (*question).outcome = if abandoned { ABANDONED } else { outcome };
            (*question).stage = if held { Asking::Answered } else { Asking::No };
        } else if lane == 0 {
            (*question).pacer.misses = pacer.misses.saturating_add(1);
        }
        hardware::warp_barrier();
        heard
    }
}
