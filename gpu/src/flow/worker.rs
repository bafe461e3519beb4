//! The blocks that run children: resident workers, and the blocks of grids.
//!
//! No block waits for one that has not begun, so the blocks need not be resident together. A worker that
//! comes late finds its shares still there.

use core::marker::PhantomData;
use core::mem::offset_of;
use core::sync::atomic::Ordering::Relaxed;

use bytemuck::Pod;
use dwell_shared::board::{self, ENTRIES, Sight, Task};
use dwell_shared::hub::{Hub, MAX_SHARES, Outcome};
use dwell_shared::mailbox::{Lease, Mailbox};
use dwell_shared::steps::Atom;

use super::agreement::{Consent, Proposal};
use super::launch::{board_word, home_count};
use super::record::{entry, record, schedule};
use super::{Arguments, Part};
use crate::hardware::{self, Grid, OnDevice};
use crate::supervisor::workspace::{self, Layout, desk};
use crate::{Block, Service, WARP, warp};

/// Nanoseconds past its own lease that a worker waits for a supervisor that has not begun, or is a raw kernel.
const GRACE: u64 = 1_000_000;

/// One logical block of a child.
pub struct Share<'a> {
    task: *const Task,
    /// How many blocks share the child.
    shares: u32,
    hub: *mut Hub,
    place: Place,
    /// A worker reads its place again after the child, which leaves the registers to that.
    is_worker: bool,
    flow: PhantomData<&'a ()>,
}

/// Which logical block a share is.
#[derive(Clone, Copy)]
struct Place {
    entry: u32,
    part: Part,
    /// The results of this block's earlier logical blocks of the child, combined.
    partial: *mut Outcome,
}

impl Place {
    /// What a worker's first warp has chosen. The entry is [`NONE`] once the lease is over.
    #[inline(always)]
    unsafe fn chosen(shares: u32) -> Self {
        // SAFETY: the caller is a worker, whose choice does not change until the logical block has run.
        let [entry, index, count, first] = unsafe {
            let task = &raw const (*choice()).task;
            [
                &raw const (*choice()).entry,
                &raw const (*choice()).index,
                &raw const (*task).blocks,
                &raw const (*task).first,
            ]
            .map(|field| field.read_volatile())
        };
        let (worker, first) = (hardware::block() as u32 - 1, first % MAX_SHARES as u32);
        let index = if index == NONE { worker + if worker < first { shares } else { 0 } - first } else { index };
        // SAFETY: as above, and only an address is taken.
        let partial = unsafe { (&raw mut (*choice()).partial).cast::<Outcome>() }.wrapping_add(entry as usize);
        Self { entry, part: Part { index, count }, partial }
    }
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
            hardware::running(self.place.entry, self.place.part.index);
            let mut result = child(block, self.place.part, A::take((&raw const (*self.task).arguments).cast()));
            block.converge();
            if hardware::lane() != 0 {
                return;
            }
            let Place { entry, part: Part { index, count }, partial } =
                if self.is_worker { Place::chosen(self.shares) } else { self.place };
            let partial = partial.cast::<R>();
            let publishes = (size_of::<R>() > 0) | ((*self.task).first & Task::FENCED != 0);
            let mut share = index;
            if size_of::<R>() > 0 && index >= self.shares {
                (result, share) = (combine(partial.read(), result), index % self.shares);
            }
            if index + self.shares < count {
                return partial.write(result);
            }
            if size_of::<R>() > 0 {
                let results = (&raw mut (*self.hub).results).cast::<Outcome>();
                results.add(entry as usize * MAX_SHARES + share as usize).cast::<R>().write(result);
            }
            board::come_home(home_count(self.hub, entry), publishes);
        }
    }
}

/// What a worker's first warp has chosen, in the place of the first record's future.
#[repr(C)]
pub struct Choice {
    pub task: Task,
    /// [`NONE`] once the lease is over.
    pub entry: u32,
    /// The logical block, or [`NONE`] for the worker's first of a new child.
    pub index: u32,
    /// The last entry that it went back to.
    pub resumed: u32,
    pub partial: [Outcome; ENTRIES],
    /// Only the first lane uses it, and each lease makes it afresh.
    pub consent: Consent,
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
    let (hub, shares) = (lease.hub as *mut Hub, lease.workers as u32);
    let mut fresh = true;
    // SAFETY: the first warp writes the choice, and barriers separate that from the others' reads.
    unsafe {
        if hardware::lane() == 0 {
            (*desk()).deadline = hardware::now().saturating_add(lease.length).saturating_add(GRACE);
            (&raw mut (*choice()).consent).write(Consent::arrive(hub));
        }
        loop {
            if hardware::lane() < WARP {
                choose(lease, S::TASK_WORDS, fresh);
            }
            hardware::barrier();
            let place = Place::chosen(shares);
            if (place.entry != NONE) & (place.part.index < place.part.count) {
                let task = &raw const (*choice()).task;
                block.begin_request();
                S::run_child(
                    Some(service),
                    block,
                    Share { task, shares, hub, place, is_worker: true, flow: PhantomData },
                );
                if hardware::lane() == 0 {
                    (*choice()).consent.note_end(hardware::now());
                    let Place { entry, part, .. } = Place::chosen(shares);
                    let left = u32::from(part.index + shares < part.count);
                    (*schedule()).busy = (*schedule()).busy & !(1 << entry) | left << entry;
                    (*super::record::entry(entry)).mark = part.index + shares;
                }
                fresh = false;
            } else {
                hardware::barrier();
                if place.entry == NONE {
                    if hardware::lane() == 0 {
                        (*choice()).consent.depart(hub);
                    }
                    return;
                }
            }
        }
    }
}

/// Waits for a child that is new, or that this worker has logical blocks left of; the two kinds take
/// turns. A `fresh` lease goes on until it has run one or there is none, so that a late worker makes progress.
#[inline(always)]
unsafe fn choose(lease: &Lease, words: usize, mut fresh: bool) {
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
        // It stays on the desk between polls, which leaves the registers to the child.
        let deadline = (*desk()).deadline;
        let mut now;
        let (place, index) = loop {
            let dismissed = leave.load(Relaxed) > lease.number;
            let proposal = Proposal::read(hub);
            now = hardware::now();
            let word = board::look(board_word(hub, launch.entry(), own));
            let is_supervised = proposal.is_of(lease.number);
            let over = dismissed | !is_supervised & (now >= deadline);
            let is_asked = is_supervised & proposal.is_open();
            keep(word);
            // Two votes settle the usual cases: a whole new task, and nothing at all.
            let unusual = hardware::ballot(!launch.is_task(own, word) | over | is_asked | !may_start);
            let stirring = hardware::ballot((launch.lead(word) >= 0) | over | is_asked | (busy != 0));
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
            let has_work = sight != Sight::Nothing || busy != 0;
            let may_stop = !(fresh && has_work);
            if hardware::ballot(over) != 0 && may_stop {
                // The index says which kind has the next turn, and a lease may have room for only one.
                break (NONE, (*choice()).index);
            }
            let holds = lane == 0 && is_asked && may_stop && (*choice()).consent.holds(hub, proposal, now, has_work);
            if hardware::ballot(holds) != 0 {
                // Having agreed to leave, it owes this lease no logical block.
                fresh = false;
                hardware::idle(0);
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
        if lane == 0 {
            (*choice()).consent.note_start(now);
        }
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
            ((*desk).faulted, (*desk).even_arrivals, (*desk).odd_arrivals, (*desk).workers) = (0, 0, 0, 0);
            ((*desk).used, (*desk).limit) = (layout.pool as u32, layout.pool as u32);
            ((*desk).request.method, (*desk).polled, (*desk).watch) = (grid.task.name, 0, grid.watch as u32);
        }
        hardware::barrier();
        let (Grid { entry, shares, .. }, task, partial) = (grid, &raw const grid.task, workspace::at(layout.request));
        let mut part = Part { index: hardware::block() as u32, count: grid.task.blocks };
        while part.index < part.count {
            let place = Place { entry, part, partial };
            let share = Share { task, shares, hub, place, is_worker: false, flow: PhantomData };
            part.index += shares;
            S::run_child(None, &mut block, share);
        }
    }
}
