//! Running closures for a flow, on the thread that waits for its reply.

use std::panic::{self, AssertUnwindSafe};
use std::sync::atomic::{AtomicU64, Ordering, fence};

use bytemuck::Pod;
use dwell_shared::callback::{self, ABANDONED, FAILED, PANICKED, VALUE, WORDS};

use super::Connection;
use crate::backend::Space;
use crate::buffer::Memory;
use crate::{Result, fork};

type Message = [u32; WORDS];
/// Turns a question into its answer, in place.
type Closure<'a> = Box<dyn FnMut(&mut Message) -> Result<(), u32> + 'a>;

/// A closure, and the memory through which a flow calls it.
pub struct Callback<'a> {
    memory: Memory,
    closure: Closure<'a>,
    /// Words in the question, and in the answer.
    words: [usize; 2],
    /// The number of the last question.
    answered: u32,
}

impl<'a> Callback<'a> {
    pub(super) fn new<Q: Pod, A: Pod>(
        connection: &Connection,
        mut closure: impl FnMut(Q) -> Result<A, u32> + 'a,
    ) -> Result<Self> {
        let closure = move |message: &mut Message| {
            let bytes = bytemuck::bytes_of_mut(message);
            let answer = closure(bytemuck::pod_read_unaligned(&bytes[..size_of::<Q>()]))?;
            bytes[..size_of::<A>()].copy_from_slice(bytemuck::bytes_of(&answer));
            Ok(())
        };
        let (device, timeout) = (&connection.core.device, connection.allocation_timeout());
        let memory = Memory::new(device, Space::Pinned, 2 * WORDS, size_of::<u64>(), timeout)?;
        let words = [size_of::<Q>(), size_of::<A>()].map(callback::words);
        Ok(Self { memory, closure: Box::new(closure), words, answered: 0 })
    }

    /// The question's words and the answer's.
    fn halves(&self) -> [&[AtomicU64]; 2] {
        // SAFETY: the memory is that long and mapped, and is accessed only atomically.
        let halves = unsafe { &*(self.memory.span().address as *const [[AtomicU64; WORDS]; 2]) };
        [0, 1].map(|half| &halves[half][..self.words[half]])
    }

    /// Answers a question if a whole new one has come, and says whether it has.
    pub(super) fn serve(&mut self) -> bool {
        let question = self.halves()[0];
        let (number, mut message) = (callback::tag(question[0].load(Ordering::Relaxed)).0, [0; WORDS]);
        let mut words =
            question.iter().zip(&mut message).map(|(word, payload)| (word.load(Ordering::Relaxed), payload));
        let copies = |(word, payload): (u64, &mut u32)| {
            *payload = word as u32;
            callback::tag(word).0 == number
        };
        if number == self.answered || !words.all(copies) {
            return false;
        }
        // The two fences pair with those of a flow that has buffers.
        fence(Ordering::Acquire);
        let outcome = match panic::catch_unwind(AssertUnwindSafe(|| (self.closure)(&mut message))) {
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

    fn answer(&self, outcome: u32, message: Message) {
        // The closure may have forked.
        if fork::is_child() {
            return;
        }
        for (word, payload) in self.halves()[1].iter().zip(message) {
            word.store(callback::word(self.answered, outcome, payload), Ordering::Relaxed);
        }
    }
}

impl AsRef<Memory> for Callback<'_> {
    fn as_ref(&self) -> &Memory {
        &self.memory
    }
}

/// A flow that outlives its caller has the memory on loan, and must not wait on it forever.
impl Drop for Callback<'_> {
    fn drop(&mut self) {
        self.answer(ABANDONED, [0; WORDS]);
    }
}
