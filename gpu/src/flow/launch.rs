//! Launching children, at once or from the queue.
//!
//! Every function here needs one lane that has the schedule and the records to itself.

use core::sync::atomic::Ordering::Relaxed;

use bytemuck::Zeroable;
use dwell_shared::board::{Launch, Task, WORDS};
use dwell_shared::hub::{Hub, MAX_SHARES};
use dwell_shared::mailbox::Lease;
use dwell_shared::steps::Atom;

use super::record::{CELLS, bits, cell, early, entry, owner, schedule};
use super::worker::grid_layout;
use crate::Service;
use crate::hardware::{self, Grid, OnDevice};
use crate::supervisor::workspace::desk;

/// A word of an entry of the board. `hub` must be valid, and both numbers in bounds.
#[inline(always)]
pub unsafe fn board_word(hub: *mut Hub, entry: u32, word: usize) -> OnDevice {
    // SAFETY: the caller's promises.
    unsafe { OnDevice::new((&raw mut (*hub).flags.board).cast::<u64>().add(entry as usize * WORDS + word)) }
}

/// An entry's count of shares that are home. As [`board_word`].
#[inline(always)]
pub unsafe fn home_count(hub: *mut Hub, entry: u32) -> OnDevice {
    // SAFETY: the caller's promises.
    unsafe { OnDevice::new((&raw mut (*hub).flags.home).cast::<u64>().add(entry as usize)) }
}

/// Whether the child with this slot and generation has finished.
#[inline(always)]
pub unsafe fn has_finished([slot, generation]: [u32; 2]) -> bool {
    let (record, bit) = owner(slot);
    // SAFETY: the slot is a real one.
    unsafe { ((*record).unfinished & bit == 0) | ((*cell(slot)).generation != generation) }
}

/// What a launch needs to know, read beforehand.
#[derive(Clone, Copy)]
pub struct Pad {
    hub: *mut Hub,
    pub workers: u32,
    launch: Launch,
    busy: u32,
}

impl Pad {
    #[inline(always)]
    pub unsafe fn read() -> Self {
        // SAFETY: the caller's promise.
        unsafe {
            let (launch, busy) = (early(&(*schedule()).launch), early(&(*schedule()).busy));
            Self { hub: early(&(*desk()).hub), workers: early(&(*desk()).workers), launch, busy }
        }
    }
}

/// Launches a slot's child, unless the board is full or the device runtime has no room for a grid.
#[inline(always)]
pub unsafe fn launch<S: Service>(pad: Pad, slot: u32, task: &Task, is_grid: bool) -> bool {
    // SAFETY: the caller's promise. No block reads a task from an entry that is not busy.
    unsafe {
        let (schedule, Pad { hub, workers, mut launch, busy }) = (schedule(), pad);
        while busy >> launch.entry() & 1 != 0 {
            core::hint::cold_path();
            if busy == u32::MAX {
                return false;
            }
            launch.pass_over(board_word(hub, launch.entry(), 0));
            launch.0 += 1;
        }
        let (place, shares) = (launch.entry(), task.blocks.min(if is_grid { MAX_SHARES as u32 } else { workers }));
        hardware::launched(place);
        match S::grid_entry().filter(|_| is_grid) {
            None => launch.announce(|word| board_word(hub, place, word), task, S::TASK_WORDS),
            Some(kernel) => {
                let (mailbox, watch) = ((*desk()).mailbox as u64, (*desk()).watch.into());
                let grid = Grid { hub: hub as u64, mailbox, entry: place, shares, watch, task: *task };
                let (lanes, on_chip) = const { (S::MANIFEST.team.grid_lanes, grid_layout::<S>().pool) };
                if !hardware::launch_grid(kernel, lanes, on_chip, grid, S::TASK_WORDS) {
                    (*schedule).launch = launch;
                    return false;
                }
                if const { S::MANIFEST.team.workers > 0 } {
                    launch.pass_over(board_word(hub, place, 0));
                }
            }
        }
        (*entry(place)).mark = early(&(*entry(place)).mark).wrapping_add(shares);
        ((*schedule).launch, (*schedule).busy) = (Launch(launch.0 + 1), busy | 1 << place);
        (*entry(place)).child = slot | shares << 8 | ((task.name >> 16) - 1) << 18;
        if u64::from((*desk()).watch) & Lease::TIMELINE != 0 {
            (*schedule).launched_at[place as usize] = hardware::now();
        }
        true
    }
}

/// The words of a slot's waiting task.
#[inline(always)]
unsafe fn waiting_task(slot: u32) -> *mut u32 {
    // SAFETY: the slot is a real one.
    unsafe { (&raw mut (*(*desk()).hub).waiting).cast::<Task>().add(slot as usize).cast() }
}

/// Puts a slot's child at the end of the queue.
#[inline(always)]
pub unsafe fn enqueue<S: Service>(slot: u32, task: &Task) {
    // SAFETY: the caller's promise. The queue has a place for every slot.
    unsafe {
        let words: &[u32; WORDS] = bytemuck::cast_ref(task);
        let waiting = waiting_task(slot);
        (0..S::TASK_WORDS).for_each(|i| waiting.add(i).write(words[i]));
        (&raw mut (*schedule()).queue).cast::<u8>().add((*schedule()).waiting as usize).write(slot as u8);
        (*schedule()).waiting += 1;
    }
}

/// Takes the slots that `leaves` out of the queue, oldest first.
#[inline(always)]
unsafe fn sift(mut leaves: impl FnMut(u32) -> bool) {
    // SAFETY: the caller's promise.
    unsafe {
        let (queue, mut kept) = ((&raw mut (*schedule()).queue).cast::<u8>(), 0);
        for place in 0..(*schedule()).waiting as usize {
            let slot = queue.add(place).read();
            queue.add(kept).write(slot);
            kept += usize::from(!leaves(slot.into()));
        }
        (*schedule()).waiting = kept as u32;
    }
}

/// Launches the children in the queue that no longer wait for another. This must follow every homecoming
/// before any flow is polled, so that no keyed request overtakes one that found the board full.
#[inline(always)]
pub unsafe fn launch_waiting<S: Service>() {
    // SAFETY: the caller's promise.
    unsafe {
        sift(|slot| {
            has_finished((*cell(slot)).after) && {
                let mut task = Task::zeroed();
                let words: &mut [u32; WORDS] = bytemuck::cast_mut(&mut task);
                (0..S::TASK_WORDS).for_each(|i| words[i] = waiting_task(slot).add(i).read());
                launch::<S>(Pad::read(), slot, &task, (*cell(slot)).is_grid)
            }
        });
    }
}

/// Drops a flow's waiting children, and has the workers leave out what is left of its running ones.
#[inline(always)]
pub unsafe fn call_off(flow: u32) {
    // SAFETY: the caller's promise.
    unsafe {
        sift(|slot| {
            let (record, bit) = owner(slot);
            (*record).unfinished &= if slot / CELLS == flow { !bit } else { u32::MAX };
            slot / CELLS == flow
        });
        for place in bits((*schedule()).busy).filter(|&place| ((*entry(place)).child & 0xff) / CELLS == flow) {
            let word = board_word((*desk()).hub, place, core::mem::offset_of!(Task, first) / 4);
            word.store(word.load(Relaxed) | u64::from(Task::CANCELLED));
        }
    }
}
