//! The blocks that run children: resident workers, and the blocks of grids.
//!
//! No block waits for another beyond its lease, so the blocks need not be resident together. A worker
//! that comes late finds its shares still there.

use core::marker::PhantomData;
use core::mem::offset_of;
use core::sync::atomic::Ordering::Relaxed;

use bytemuck::Pod;
use dwell_shared::board::{self, ENTRIES, Sight, Task};
use dwell_shared::hub::{Hub, MAX_SHARES, Outcome};
use dwell_shared::mailbox::{Lease, Mailbox};
use dwell_shared::steps::Atom;

use super::launch::{board_word, home_count};
use super::record::{entry, record, schedule};
use super::{Arguments, Part};
use crate::hardware::{self, Grid, OnDevice};
use crate::supervisor::workspace::{self, Layout, desk};
use crate::{Block, Service, WARP, warp};

/// Nanoseconds past its own lease that a worker waits for a supervisor that is late or overruns.
const GRACE: u64 = 1_000_000;

/// One logical block of a child.
pub struct Share<'a> {
    task: *const Task,
    part: Part,
    /// How many blocks share the child.
    shares: u32,
    hub: *mut Hub,
    entry: u32,
    /// The results of this block's earlier logical blocks, combined.
    partial: *mut Outcome,
    flow: PhantomData<&'a ()>,
}

#[allow(clippy::missing_safety_doc, reason = "each type must be that of the child")]
impl Share<'_> {
    /// The child's number.
    #[inline(always)]
    pub fn child(&self) -> u32 {
        // SAFETY: the task does not change until the logical block has run.
        unsafe { ((*self.task).name >> 16) - 1 }
    }

    /// Runs the logical block. After this block's last, it writes the result and counts the share home.
    #[inline(always)]
    pub unsafe fn run<A: Arguments, R: Pod>(
        self,
        block: &mut Block,
        child: impl FnOnce(&mut Block, Part, A) -> R,
        combine: impl Fn(R, R) -> R,
    ) {
        // SAFETY: the caller vouches for the types, and only the first lane touches the results.
        unsafe {
            let (Part { index, count }, partial) = (self.part, self.partial.cast::<R>());
            let publishes = (size_of::<R>() > 0) | ((*self.task).first & Task::FENCED != 0);
            hardware::running(self.entry, index);
            let mut result = child(block, self.part, A::take((&raw const (*self.task).arguments).cast()));
            block.sync();
            if hardware::lane() != 0 {
                return;
            }
            let mut share = index;
            if size_of::<R>() > 0 && index >= self.shares {
                (result, share) = (combine(partial.read(), result), index % self.shares);
            }
            if index + self.shares < count {
                return partial.write(result);
            }
            if size_of::<R>() > 0 {
                let results = (&raw mut (*self.hub).results).cast::<Outcome>();
                results.add(self.entry as usize * MAX_SHARES + share as usize).cast::<R>().write(result);
            }
            board::come_home(home_count(self.hub, self.entry), publishes);
        }
    }
}

/// What a worker's first warp has chosen, in the place of the first record's future.
#[repr(C)]
struct Choice {
    task: Task,
    /// [`NONE`] once the lease is over.
    entry: u32,
    /// The logical block, or [`NONE`] for the worker's first of a new child.
    index: u32,
    /// The last entry that it went back to.
    resumed: u32,
    partial: [Outcome; ENTRIES],
}

const NONE: u32 = u32::MAX;

#[inline(always)]
fn choice() -> *mut Choice {
    const { assert!(size_of::<Choice>() <= super::record::FUTURE_BYTES) };
    record(0).wrapping_byte_add(offset_of!(super::Record, future)).cast()
}

/// A worker's lease. It takes turns among the children that it has shares of, a logical block at a time.
/// The lease must have been entered.
#[inline(always)]
pub unsafe fn work<S: Service>(service: &mut S, block: &mut Block, lease: &Lease) {
    let deadline = hardware::now().saturating_add(lease.length).saturating_add(GRACE);
    let (hub, shares, worker) = (lease.hub as *mut Hub, lease.workers as u32, hardware::block() as u32 - 1);
    let mut fresh = true;
    // SAFETY: the first warp writes the choice, and barriers separate that from the others' reads.
    unsafe {
        loop {
            if hardware::lane() < WARP {
                choose(lease, S::TASK_WORDS, deadline, fresh);
            }
            hardware::barrier();
            let (entry, index, task) = ((*choice()).entry, (*choice()).index, &raw const (*choice()).task);
            let (count, first) = ((*task).blocks, (*task).first % MAX_SHARES as u32);
            let index = if index == NONE { worker + if worker < first { shares } else { 0 } - first } else { index };
            if (entry != NONE) & (index < count) {
                let partial = (&raw mut (*choice()).partial).cast::<Outcome>().add(entry as usize);
                let share = Share { task, part: Part { index, count }, shares, hub, entry, partial, flow: PhantomData };
                S::run_child(Some(service), block, share);
                if hardware::lane() == 0 {
                    let left = u32::from(index + shares < count);
                    (*schedule()).busy = (*schedule()).busy & !(1 << entry) | left << entry;
                    (*super::record::entry(entry)).mark = index + shares;
                }
                fresh = false;
            } else {
                hardware::barrier();
                if entry == NONE {
                    return;
                }
            }
        }
    }
}

/// Waits for a child that is new, or that this worker has logical blocks left of; the two kinds take
/// turns. A `fresh` lease goes on until it has run one or there is none, so that a late worker makes progress.
#[inline(always)]
unsafe fn choose(lease: &Lease, words: usize, deadline: u64, fresh: bool) {
    let (hub, lane) = (lease.hub as *mut Hub, hardware::lane());
    let own = lane.min(words - 1);
    hardware::warp_barrier();
    // SAFETY: the warp has the choice and the schedule to itself, and votes between reading and writing
    // them. Every lane writes the same values, which is faster than a branch.
    unsafe {
        let (mut launch, mut busy) = ((*schedule()).launch, (*schedule()).busy);
        let (leave, resumed) = (OnDevice::new(&raw mut (*hub).flags.leave), (*choice()).resumed);
        let (mut may_start, mut lapped, mut polls) = (busy == 0 || (*choice()).index != NONE, false, 0u32);
        let keep = |word: u64| {
            (&raw mut (*choice()).task).cast::<u32>().add(lane).write(word as u32);
            if lane == offset_of!(Task, name) / 4 {
                (*desk()).request.method = word as u32;
            }
        };
        let (place, index) = loop {
            let (dismissed, late) = (leave.load(Relaxed), hardware::now() >= deadline);
            let word = board::look(board_word(hub, launch.entry(), own));
            let over = late | (dismissed > lease.number);
            keep(word);
            // Two votes settle the usual cases: a whole new task, and nothing at all.
            let unusual = hardware::ballot(!launch.is_task(own, word) | over | !may_start);
            let stirring = hardware::ballot((launch.lead(word) >= 0) | over | (busy != 0));
            if unusual == 0 {
                launch.0 += 1;
                break ((launch.entry() + ENTRIES as u32 - 1) % ENTRIES as u32, NONE);
            }
            polls = polls.saturating_add(1);
            if stirring == 0 {
                hardware::idle(polls);
                continue;
            }
            let whole = hardware::ballot(!launch.is_task(own, word)) <= 1;
            let (sight, place) = (launch.sight(warp::shuffle(word, 0), whole, lapped), launch.entry());
            if hardware::ballot(over) != 0 && (!fresh || sight == Sight::Nothing && busy == 0) {
                break (NONE, NONE);
            } else if may_start && sight != Sight::Nothing {
                lapped = sight == Sight::Lapped;
                launch.0 += u64::from(!lapped);
                if sight == Sight::Task {
                    break (place, NONE);
                }
                may_start = busy == 0 || polls < ENTRIES as u32;
            } else if busy != 0 {
                let place = (busy.rotate_right(resumed + 1).trailing_zeros() + resumed + 1) % ENTRIES as u32;
                let word = board::look(board_word(hub, place, own));
                keep(word);
                (*choice()).resumed = place;
                if hardware::shuffle(word as u32, offset_of!(Task, first) / 4) & Task::CANCELLED == 0 {
                    break (place, (*entry(place)).mark);
                }
                (busy, may_start) = (busy & !(1 << place), true);
                (*schedule()).busy = busy;
                if lane == 0 {
                    board::come_home(home_count(hub, place), true);
                }
            } else {
                hardware::idle(polls);
            }
        };
        ((*choice()).entry, (*choice()).index, (*schedule()).launch) = (place, index, launch);
    }
}

/// A grid's block has a desk and scratch space, and keeps its result in the request's place.
pub const fn grid_layout<S: Service>() -> Layout {
    Layout::new(S::MANIFEST.team.grid_lanes, &[], 0)
}

/// The body of a grid's kernel.
///
/// # Safety
///
/// The service's scheduler must have launched it.
#[inline(always)]
pub unsafe fn run_grid<S: Service>(grid: Grid) {
    hardware::begin();
    let (layout, hub) = (const { grid_layout::<S>() }, grid.hub as *mut Hub);
    let mut block = Block::new(const { S::MANIFEST.team.grid_lanes }, layout);
    // SAFETY: a barrier follows the writes to the desk.
    unsafe {
        if hardware::lane() == 0 {
            let desk = desk();
            ((*desk).mailbox, (*desk).saved, (*desk).hub) = (grid.mailbox as *mut Mailbox, core::ptr::null_mut(), hub);
            ((*desk).faulted, (*desk).used, (*desk).limit, (*desk).workers) = (0, 0, 0, 0);
            ((*desk).request.method, (*desk).polled, (*desk).watch) = (grid.task.name, 0, grid.watch as u32);
        }
        hardware::barrier();
        let (Grid { entry, shares, .. }, task, partial) = (grid, &raw const grid.task, workspace::at(layout.request));
        let mut part = Part { index: hardware::block() as u32, count: grid.task.blocks };
        while part.index < part.count {
            let share = Share { task, part, shares, hub, entry, partial, flow: PhantomData };
            part.index += shares;
            S::run_child(None, &mut block, share);
        }
    }
}
