//! Streaming values from a flow to its caller.

use core::future::poll_fn;
use core::marker::PhantomData;
use core::task::Poll;

use bytemuck::Pod;
use dwell_shared::steps::Atom;
use dwell_shared::tagged::{self, TaggedWord};
use dwell_shared::{callback, stream};

use super::ids::FlowId;
use super::state::READS_PER_TURN;
use crate::context::SchedulerRole;
use crate::hardware::{self, OnHost};

/// Nanoseconds between two looks at a full ring. Each look holds up all the flows for a trip over the bus.
const LOOK_EVERY: u64 = 10_000;

/// A flow's end of a stream of `T`s to its own caller. A `T` has up to 128 bytes.
///
/// A flow takes one as an argument. The client passes nothing for it, and gets a `dwell::Stream`. Dropping that cancels the flow.
///
/// ```
/// # use dwell_gpu::{Block, Flow, Sender, State};
/// # #[derive(State)]
/// # pub struct Numbers;
/// # #[dwell_gpu::service]
/// # impl Numbers {
/// # fn init(_: &mut Block) -> Self { Self }
/// pub async fn squares(_: Flow<'_, Self>, count: u64, mut squares: Sender<'_, u64>) {
///     for i in 0..count {
///         squares.send(i * i).await;
///     }
/// }
/// # }
/// ```
#[doc(alias = "stream", alias = "yield", alias = "generator")]
pub struct Sender<'a, T> {
    // It is kept across an `await`, so it has plain words and no padding.
    address: u64,
    sent: u64,
    /// What the host had taken at the last look.
    taken: u64,
    /// When it may look again.
    next_look: u64,
    flow: FlowId,
    _unused: u32,
    /// The handle cannot leave its flow, whose code runs only on the scheduler's lane.
    scheduler: SchedulerRole,
    item: PhantomData<(&'a T, *mut T)>,
}

impl<T: Pod> Sender<'_, T> {
    /// `address` must be the memory of a stream of `T` for as long as the flow lasts.
    #[inline(always)]
    pub(super) unsafe fn new(scheduler: SchedulerRole, flow: FlowId, address: u64) -> Self {
        Self { address, sent: 0, taken: 0, next_look: 0, flow, _unused: 0, scheduler, item: PhantomData }
    }

    /// Sends a value. It waits while the caller is 64 values behind, and other flows and handlers run meanwhile.
    ///
    /// A caller that has the value sees what the flow and its finished children wrote before.
    #[inline(always)]
    pub fn send(&mut self, value: T) -> impl Future<Output = ()> {
        poll_fn(move |_| {
            // As with reads of the state, a long run of sends must let others in.
            let uses = &self.scheduler.schedule().reads_in_turn;
            if uses.get() == READS_PER_TURN || !self.has_room() {
                uses.set(READS_PER_TURN);
                return Poll::Pending;
            }
            uses.update(|uses| uses + 1);
            let record = self.scheduler.record(self.flow);
            record.note_buffer_use(hardware::buffer_use());
            record.publish();
            record.has_written.set(false);
            let (first, lap) = stream::locate(self.sent, size_of::<T>());
            for i in 0..const { callback::words(size_of::<T>()) } {
                self.word(first + i).store(TaggedWord::new(lap, tagged::payload_of(&value, i)).0);
            }
            self.sent += 1;
            hardware::count_buffer_use();
            Poll::Ready(())
        })
    }

    #[inline(always)]
    fn has_room(&mut self) -> bool {
        if self.sent - self.taken == stream::CAPACITY && hardware::now() >= self.next_look {
            // The host has read an item before it counts it, so a later store cannot reach that read.
            self.taken = self.word(0).read().max(self.taken).min(self.sent);
            self.next_look = hardware::now() + LOOK_EVERY;
        }
        self.sent - self.taken < stream::CAPACITY
    }

    #[inline(always)]
    fn word(&self, index: usize) -> OnHost {
        // SAFETY: the memory outlives the flow, and `stream::locate` gives only its words.
        unsafe { OnHost::new((self.address as *mut u64).add(index)) }
    }
}

/// The reply ends the stream, so it must not overtake an item.
impl<T> Drop for Sender<'_, T> {
    #[inline(always)]
    fn drop(&mut self) {
        hardware::bus_fence();
    }
}
