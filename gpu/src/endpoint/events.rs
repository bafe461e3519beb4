//! Sending values to the host without being asked.

use core::marker::PhantomData;

use bytemuck::Pod;
use dwell_shared::events::{self, Spacing};
use dwell_shared::packet::PacketWord;
use dwell_shared::steps::Atom;
use dwell_shared::tagged;

use crate::collectives::block::Block;
use crate::context::{self, EndpointRole, EventCounts};
use crate::hardware;
use crate::service::Service;

/// A service that has a handler which takes [`Events`]. `#[service]` implements it.
///
/// # Safety
///
/// The manifest must give this event type.
#[diagnostic::on_unimplemented(
    message = "`{Self}` emits no events",
    note = "give one of its handlers an argument of type `Events<T>`"
)]
pub unsafe trait Emits: Service {
    /// The type of its events.
    type Event: Pod;
}

/// The right to emit events. A handler gets it by taking it as an argument, which the client leaves out.
///
/// All of a service's events have one type. When the host's receiver falls behind, emitting either
/// waits or counts the events as lost, as the receiver has chosen.
///
/// ```
/// # use dwell_gpu::{Block, Events, OnChip, State};
/// # #[derive(State)]
/// # pub struct Sensors { levels: OnChip<f32, 64> }
/// # #[dwell_gpu::service]
/// # impl Sensors {
/// # fn init(block: &mut Block) -> Self { Self { levels: block.on_chip(|_| 0.0) } }
/// pub fn dump(&mut self, block: &mut Block, events: Events<f32>) {
///     events.emit_each(block, 64, |i| self.levels.get(i));
/// }
/// # }
/// ```
#[derive(Clone, Copy)]
pub struct Events<'a, T> {
    endpoint: EndpointRole,
    request: PhantomData<&'a T>,
}

impl<T: Pod> Events<'_, T> {
    #[inline(always)]
    pub(super) fn new(endpoint: EndpointRole) -> Self {
        Self { endpoint, request: PhantomData }
    }

    /// Emits one event.
    #[inline(always)]
    #[track_caller]
    pub fn emit(&self, block: &mut Block, event: T) {
        self.write(block, 1, |_| event);
    }

    /// Emits `event(i)` for each `i` below `count`, in that order, with the lanes sharing the work.
    #[inline(always)]
    #[track_caller]
    pub fn emit_each(&self, block: &mut Block, count: usize, event: impl Fn(usize) -> T + Sync) {
        self.write(block, count, event);
    }

    #[inline(always)]
    #[track_caller]
    fn write(&self, block: &mut Block, count: usize, event: impl Fn(usize) -> T) {
        let spacing = const { Spacing::of::<T>() };
        let endpoint = self.endpoint;
        let mut done = 0;
        while done < count {
            let [room, written, lost] = block.once((), |()| reserve(endpoint, spacing, (count - done) as u64));
            if room == 0 {
                return;
            }
            block.stride(room as usize, |i| {
                let event = event(done + i);
                let written = written + i as u64;
                for index in 0..spacing.words {
                    let (slot, lap) = spacing.place(written, index);
                    let word =
                        PacketWord::new(lap, events::side(written + lost, index), tagged::payload_of(&event, index));
                    context::mailbox().event_word(slot).store(word.0);
                }
            });
            done += room as usize;
        }
    }
}

/// Takes room for up to `wanted` events, or counts them all as lost. Returns the room, and how many were written and lost
/// before. The first lane calls it.
#[inline(always)]
fn reserve(endpoint: EndpointRole, spacing: Spacing, wanted: u64) -> [u64; 3] {
    let mailbox = context::mailbox();
    let mut counts = endpoint.events().get();
    let room = |counts: &EventCounts| (counts.taken + spacing.capacity() - counts.written).min(wanted);
    let start = hardware::now();
    let mut polls = 0u32;
    while room(&counts) < wanted {
        counts.taken = mailbox.events_taken().read();
        let patience = mailbox.events_patience().read();
        if room(&counts) > 0 || patience == 0 || counts.stalled == counts.taken + 1 {
            break;
        }
        if hardware::now() - start >= patience {
            counts.stalled = counts.taken + 1;
        }
        if polls == 0 {
            mailbox.events_wait().store(1);
        }
        polls = polls.saturating_add(1);
        hardware::idle(polls);
    }
    if polls > 0 {
        mailbox.events_wait().store(0);
    }
    let reserved = [room(&counts), counts.written, counts.lost];
    counts.written += reserved[0];
    if reserved[0] == 0 {
        counts.lost += wanted;
        mailbox.events_lost().store(counts.lost);
    }
    endpoint.events().set(counts);
    reserved
}
