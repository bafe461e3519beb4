//! Calling a closure on the host.
//!
//! The flow leaves its question in its record. The scheduler's warp then sends it, and polls for the answer.

use core::future::poll_fn;
use core::marker::PhantomData;
use core::task::Poll;

use bytemuck::Pod;
use dwell_shared::callback::{self, ABANDONED, FAILED, MESSAGE_WORDS, PANICKED, VALUE};
use dwell_shared::control_block::MAX_MESSAGE;
use dwell_shared::steps::Atom;
use dwell_shared::tagged::{self, TaggedWord};

use super::ids::FlowId;
use super::state::{Asking, Question, SchedulerWarp};
use crate::context::SchedulerRole;
use crate::context::on_chip::{Volatile, field};
use crate::hardware::{self, OnHost};

/// A closure on the host that takes a `Q` and gives an `A`, each of up to 128 bytes.
///
/// A flow takes it as an argument, and the client passes an `FnMut(Q) -> Result<A, u32>`. The closure
/// runs on the calling thread, and may allocate, free, copy and call services.
///
/// ```
/// # use dwell_gpu::{Block, Callback, Flow, State};
/// # #[derive(State)]
/// # pub struct Pricer;
/// # #[dwell_gpu::service]
/// # impl Pricer {
/// # fn init(_: &mut Block) -> Self { Self }
/// pub async fn total(_: Flow<'_, Self>, item: u32, price_of: Callback<'_, u32, f32>) -> f32 {
///     price_of.call(item).await.unwrap_or(0.0) * 1.2
/// }
/// # }
/// ```
#[derive(Clone, Copy)]
pub struct Callback<'a, Q, A> {
    flow: FlowId,
    /// The handle cannot leave its flow, whose code runs only on the scheduler's lane.
    scheduler: SchedulerRole,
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

/// A future's claim to the flow's one question in progress. Dropping it has the answer thrown away.
///
/// It is kept across an `await`, so it has plain words and no padding.
struct QuestionClaim {
    flow: FlowId,
    /// 1 while it holds the claim, and otherwise 0.
    holds: u32,
    scheduler: SchedulerRole,
}

impl Drop for QuestionClaim {
    #[inline(always)]
    fn drop(&mut self) {
        if self.holds != 0 {
            let question = &self.scheduler.record(self.flow).question;
            question.is_awaited.set(false);
            if question.stage.get() == Asking::Answered {
                question.stage.set(Asking::No);
            }
        }
    }
}

impl<Q: Pod, A: Pod> Callback<'_, Q, A> {
    /// `address` must be a callback's memory for as long as the flow lasts.
    #[inline(always)]
    pub(crate) unsafe fn new(scheduler: SchedulerRole, flow: FlowId, address: u64) -> Self {
        // `#[service]` has checked this at the user's own line.
        const { assert!(size_of::<Q>() <= MAX_MESSAGE && size_of::<A>() <= MAX_MESSAGE) };
        Self { flow, scheduler, address, types: PhantomData }
    }

    /// Calls the closure. It sees the writes of the flow and its finished children, and they then see its writes.
    #[inline(always)]
    pub fn call(self, question: Q) -> impl Future<Output = Result<A, CallbackError>> {
        let mut claim = self.try_ask(&question);
        poll_fn(move |_| {
            if claim.holds == 0 {
                claim = self.try_ask(&question);
                return Poll::Pending;
            }
            let record = claim.scheduler.record(claim.flow);
            let stage = record.question.stage.get_volatile();
            let outcome = record.question.outcome.get_volatile();
            // By words, since LLVM would copy a whole value through the stack.
            let mut payloads = record.message.iter();
            let answer = tagged::map_payloads(A::zeroed(), |_| payloads.next().map_or(0, |payload| payload.get()));
            if stage != Asking::Answered {
                return Poll::Pending;
            }
            record.question.stage.set(Asking::No);
            claim.holds = 0;
            Poll::Ready(match outcome {
                VALUE => Ok(answer),
                FAILED => Err(CallbackError::Failed(record.message[0].get())),
                PANICKED => Err(CallbackError::Panicked),
                _ => Err(CallbackError::Abandoned),
            })
        })
    }

    /// Leaves the question for the scheduler to send, unless the flow has another in progress.
    #[inline(always)]
    fn try_ask(self, value: &Q) -> QuestionClaim {
        let record = self.scheduler.record(self.flow);
        let question = &record.question;
        let stage = question.stage.get_volatile();
        let number = question.number.get_volatile();
        let claim = |holds| QuestionClaim { flow: self.flow, holds, scheduler: self.scheduler };
        if stage != Asking::No {
            return claim(0);
        }
        let words = const { callback::words(size_of::<Q>()) };
        (0..words).for_each(|i| record.message[i].set(tagged::payload_of(value, i)));
        question.number.set(callback::next_number(number));
        question.address.set(self.address);
        question.question_words.set(words as u8);
        question.answer_words.set(const { callback::words(size_of::<A>()) as u8 });
        question.stage.set(Asking::Unsent);
        question.is_awaited.set(true);
        self.scheduler.schedule().may_wait_in_turn.set(false);
        claim(1)
    }
}

/// One lane's word of a question in progress, and its word of the answer.
#[inline(always)]
fn words_of(question: &Question, lane: usize) -> [OnHost; 2] {
    let memory = question.address.get() as *mut u64;
    // SAFETY: the address came from a `Callback`, whose memory outlives the flow and has two words for each lane of a warp.
    unsafe { [OnHost::new(memory.add(lane)), OnHost::new(memory.add(MESSAGE_WORDS + lane))] }
}

/// Sends a flow's unsent question, with one word to a lane.
#[inline(always)]
pub fn ask(warp: SchedulerWarp, flow: FlowId) {
    let record = warp.role.record(flow);
    let question = &record.question;
    let lane = warp.lane() as usize;
    let [own, _] = words_of(question, lane);
    let word = TaggedWord::new(callback::tag(question.number.get(), VALUE), record.message[lane].get());
    record.publish();
    if lane < question.question_words.get().into() {
        own.store(word.0);
    }
    hardware::warp_barrier();
    if lane == 0 {
        question.pacer.update(|pacer| pacer.after_reply(hardware::cycles()));
        question.stage.set(Asking::Sent);
    }
    hardware::warp_barrier();
}

/// Polls once for the answer to a question that has been sent, and returns whether it has come.
#[inline(always)]
pub fn poll_answer(warp: SchedulerWarp, flow: FlowId) -> bool {
    let record = warp.role.record(flow);
    let question = &record.question;
    let lane = warp.lane() as usize;
    let [_, own] = words_of(question, lane);
    let number = question.number.get();
    let is_awaited = question.is_awaited.get();
    let has_word = lane < question.answer_words.get().into();
    let pacer = question.pacer.get();
    if pacer.misses == 0 {
        pacer.wait();
    }
    // The host fences between the closure's writes and its answer, so an acquiring load of that answer sees them.
    let word = TaggedWord(own.load_if(has_word, true));
    let (answered, outcome) = callback::split_tag(word.tag());
    let is_abandoned = hardware::ballot(outcome == ABANDONED) != 0;
    let has_come = is_abandoned | (hardware::ballot(has_word && answered != number) == 0);
    if has_come & is_awaited {
        record.message[lane].set(word.payload());
    }
    if has_come & (lane == 0) {
        question.outcome.set(if is_abandoned { ABANDONED } else { outcome });
        question.stage.set(if is_awaited { Asking::Answered } else { Asking::No });
    } else if lane == 0 {
        field!(&question.pacer, misses).set(pacer.misses.saturating_add(1));
    }
    hardware::warp_barrier();
    has_come
}
