//! Running closures for a flow, on the thread that waits for its reply.

use std::panic::{self, AssertUnwindSafe};
use std::sync::atomic::{AtomicU64, Ordering, fence};
use std::time::Duration;

use bytemuck::Pod;
use dwell_shared::callback::{self, ABANDONED, FAILED, MESSAGE_WORDS, PANICKED, VALUE};
use dwell_shared::packet::LINE_WORDS;
use dwell_shared::tagged::{self, TaggedWord};

use super::rings::demote;
use crate::Result;
use crate::backend::MemorySpace;
use crate::driver::DeviceRef;
use crate::memory::Memory;

type Payloads = [u32; MESSAGE_WORDS];
/// Turns a question into its answer, in place.
type Responder<'a> = Box<dyn FnMut(&mut [u8]) -> Result<(), u32> + 'a>;

/// A closure, and the memory through which a flow calls it.
pub struct HostCallback<'a> {
    memory: Memory,
    closure: Responder<'a>,
    question_words: usize,
    answer_words: usize,
    /// The number of the last question.
    answered: u32,
}

impl<'a> HostCallback<'a> {
    /// `timeout` is for the mapped memory.
    pub(crate) fn new<Q: Pod, A: Pod>(
        device: &DeviceRef,
        timeout: Duration,
        mut closure: impl FnMut(Q) -> Result<A, u32> + 'a,
    ) -> Result<Self> {
        Self::of_bytes(device, timeout, size_of::<Q>(), size_of::<A>(), move |bytes| {
            let answer = closure(bytemuck::pod_read_unaligned(&bytes[..size_of::<Q>()]))?;
            bytes[..size_of::<A>()].copy_from_slice(bytemuck::bytes_of(&answer));
            Ok(())
        })
    }

    /// As `new`, for a closure that turns a question's bytes into an answer's, in place.
    pub(crate) fn of_bytes(
        device: &DeviceRef,
        timeout: Duration,
        question_bytes: usize,
        answer_bytes: usize,
        closure: impl FnMut(&mut [u8]) -> Result<(), u32> + 'a,
    ) -> Result<Self> {
        Ok(Self {
            memory: Memory::zeroed(device, MemorySpace::Pinned, 2 * MESSAGE_WORDS, size_of::<u64>(), timeout)?,
            closure: Box::new(closure),
            question_words: callback::words(question_bytes),
            answer_words: callback::words(answer_bytes),
            answered: 0,
        })
    }

    /// The question's words and the answer's.
    fn halves(&self) -> &[[AtomicU64; MESSAGE_WORDS]; 2] {
        // SAFETY: the memory is that long and mapped, and is accessed only atomically.
        unsafe { &*(self.memory.address() as *const _) }
    }

    /// Answers a question if a whole new one has come, and returns whether it has.
    pub(crate) fn serve(&mut self) -> bool {
        let [question, _] = self.halves();
        let read = |word: &AtomicU64| TaggedWord(word.load(Ordering::Relaxed));
        let (number, _) = callback::split_tag(read(&question[0]).tag());
        let tag = callback::tag(number, VALUE);
        let mut message = [0; MESSAGE_WORDS];
        if number == self.answered
            || !tagged::read_message(tag, question.iter().map(read), &mut message[..self.question_words])
        {
            return false;
        }
        // A flow that shares buffers with the host releases before its question and acquires after the answer. These two
        // fences pair with those, so the closure sees what the flow wrote, and the flow what the closure wrote.
        fence(Ordering::Acquire);
        let outcome =
            match panic::catch_unwind(AssertUnwindSafe(|| (self.closure)(bytemuck::bytes_of_mut(&mut message)))) {
                Ok(Ok(())) => VALUE,
                Ok(Err(code)) => {
                    message[0] = code;
                    FAILED
                }
                Err(_) => PANICKED,
            };
        fence(Ordering::Release);
        self.answered = number;
        self.answer(outcome, message);
        true
    }

    fn answer(&self, outcome: u32, message: Payloads) {
        // The closure may have forked.
        if self.memory.device().generation.is_past() {
            return;
        }
        let [_, answer] = self.halves();
        let tag = callback::tag(self.answered, outcome);
        for (word, payload) in answer[..self.answer_words].iter().zip(message) {
            word.store(TaggedWord::new(tag, payload).0, Ordering::Relaxed);
        }
        answer[..self.answer_words].iter().step_by(LINE_WORDS).for_each(demote);
    }
}

/// Tells the flow that calls the closure at this address that its caller has gone.
///
/// # Safety
///
/// The address must be that of a callback's memory, which this process has mapped.
pub unsafe fn abandon_callback(address: u64) {
    // SAFETY: that memory has two halves, and is accessed only atomically.
    let [_, answer] = unsafe { &*(address as *const [[AtomicU64; MESSAGE_WORDS]; 2]) };
    answer.iter().for_each(|word| word.store(TaggedWord::new(callback::tag(0, ABANDONED), 0).0, Ordering::Relaxed));
}

impl AsRef<Memory> for HostCallback<'_> {
    fn as_ref(&self) -> &Memory {
        &self.memory
    }
}

/// A flow that outlives its caller has the memory on loan, and must not wait on it forever.
impl Drop for HostCallback<'_> {
    fn drop(&mut self) {
        self.answer(ABANDONED, [0; MESSAGE_WORDS]);
    }
}
