//! Sending values to the host without being asked.

use core::marker::PhantomData;

use bytemuck::Pod;
use dwell_shared::events::{self, Spacing};
use dwell_shared::packet::Word;

use crate::supervisor::workspace::desk;
use crate::{Block, Service, hardware, warp};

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
pub struct Events<'a, T>(pub(crate) PhantomData<&'a T>);

/// The device's end of the ring, which only the first lane uses.
#[repr(C)]
pub struct Counts {
    pub(crate) written: u64,
    pub(crate) lost: u64,
    /// What the host had taken when it was last asked.
    pub(crate) taken: u64,
    /// `taken` plus one at the last wait that ran out. There is no second wait until the host reads on.
    pub(crate) stalled: u64,
}

impl<T: Pod> Events<'_, T> {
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
        let (spacing, mut done) = (const { Spacing::of::<T>() }, 0);
        while done < count {
            // SAFETY: one lane runs this.
            let [room, written, lost] = block.once((), |()| unsafe { reserve(spacing, (count - done) as u64) });
            if room == 0 {
                return;
            }
            block.stride(room as usize, |i| {
                let (event, written) = (event(done + i), written + i as u64);
                for index in 0..spacing.words {
                    let (slot, tag) = spacing.place(written, index);
                    let word = Word::new(tag, events::side(written + lost, index), warp::word_of(&event, index));
                    // SAFETY: a slot is within the ring.
                    unsafe {
                        hardware::bus_store((&raw mut (*(*desk()).mailbox).events).cast::<u64>().add(slot), word.0)
                    };
                }
            });
            done += room as usize;
        }
    }
}

/// Takes room for up to `wanted` events, or counts them all as lost. Returns the room, and how many
/// were written and lost before. Only the first lane may call it.
#[inline(always)]
unsafe fn reserve(spacing: Spacing, wanted: u64) -> [u64; 3] {
    // SAFETY: the caller has the counts to itself, and the mailbox outlives the lease.
    unsafe {
        let (counts, mailbox) = (&mut (*desk()).events, (*desk()).mailbox);
        let room = |counts: &Counts| (counts.taken + spacing.capacity() - counts.written).min(wanted);
        let (start, mut polls) = (hardware::now(), 0u32);
        while room(counts) < wanted {
            counts.taken = hardware::bus_load(&raw const (*mailbox).signals.events_taken);
            let patience = hardware::bus_load(&raw const (*mailbox).signals.events_patience);
            if room(counts) > 0 || patience == 0 || counts.stalled == counts.taken + 1 {
                break;
            }
            if hardware::now() - start >= patience {
                counts.stalled = counts.taken + 1;
            }
            if polls == 0 {
                hardware::bus_store(&raw mut (*mailbox).status.events_wait, 1);
            }
            polls = polls.saturating_add(1);
            hardware::idle(polls);
        }
        if polls > 0 {
            hardware::bus_store(&raw mut (*mailbox).status.events_wait, 0);
        }
        let reserved = [room(counts), counts.written, counts.lost];
        counts.written += reserved[0];
        if reserved[0] == 0 {
            counts.lost += wanted;
            hardware::bus_store(&raw mut (*mailbox).status.events_lost, counts.lost);
        }
        reserved
    }
}
