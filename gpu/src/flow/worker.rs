//! The blocks that run children: resident workers, and the blocks of grids.
//!
//! No block waits for another beyond its lease, so the blocks need not be resident together. A worker
//! that comes late finds its shares still there.

use core::marker::PhantomData;
use core::sync::atomic::{AtomicU32, Ordering::Relaxed};

use bytemuck::Pod;
use dwell_shared::hub::{CHILDREN, Header, Hub, MAX_FLOWS, Task};
use dwell_shared::mailbox::{Lease, Mailbox};

use super::Part;
use super::record::{cell, record};
use crate::hardware::{self, Chunk, Fold, Grid};
use crate::supervisor::workspace::{self, LEAVING, Layout, desk};
use crate::{Block, Service, WARP, warp};

const LANES: u32 = WARP as u32;
/// The most slots that one lane watches.
const ROUNDS: usize = MAX_FLOWS * CHILDREN / WARP;
/// Nanoseconds past its own lease that a worker waits for a supervisor that is late or overruns.
const GRACE: u64 = 1_000_000;

/// One logical block of a child.
pub struct Share<'a> {
    task: *const Task,
    part: Part,
    /// How many blocks share the child.
    shares: u32,
    slot: u32,
    /// The results of this block's earlier logical blocks, combined.
    partial: *mut Chunk,
    flow: PhantomData<&'a ()>,
}

#[allow(clippy::missing_safety_doc, reason = "each type must be that of the child")]
impl Share<'_> {
    /// The child's number.
    #[inline(always)]
    pub fn child(&self) -> u32 {
        // SAFETY: the task does not change until every share is home.
        unsafe { (*self.task).child }
    }

    /// Runs the logical block. After this block's last, it writes the result and counts the share home.
    #[inline(always)]
    pub unsafe fn run<A: Copy, R: Pod>(
        self,
        block: &mut Block,
        child: impl FnOnce(&mut Block, Part, A) -> R,
        combine: impl Fn(R, R) -> R,
    ) {
        // SAFETY: the caller vouches for the types, and only the first lane touches the results.
        unsafe {
            let mut result = child(block, self.part, (&raw const (*self.task).arguments).cast::<A>().read());
            block.sync();
            if hardware::lane() != 0 {
                return;
            }
            let (Part { index, count }, partial, hub) = (self.part, self.partial.cast::<R>(), (*desk()).hub);
            if index >= self.shares {
                result = combine(partial.read(), result);
            }
            partial.write(result);
            if index + self.shares >= count {
                let share = if size_of::<R>() == 0 { 0 } else { index % self.shares };
                (&raw mut (*hub).results[self.slot as usize][share as usize]).cast::<R>().write(result);
                // Pairs with the scheduler's fence after it sees the count.
                hardware::device_fence();
                AtomicU32::from_ptr(&raw mut (*hub).flags.home[self.slot as usize]).fetch_add(1, Relaxed);
            }
        }
    }
}

/// A worker's lease. It takes turns among the children that it has shares of, a logical block at a time.
/// The lease must have been entered.
#[inline(always)]
pub unsafe fn work<S: Service>(service: &mut S, block: &mut Block, lease: &Lease, layout: Layout) {
    let (deadline, mut fresh) = (hardware::now().saturating_add(lease.length).saturating_add(GRACE), true);
    // SAFETY: the first warp writes the desk and the records, and barriers separate that from the others' reads.
    unsafe {
        loop {
            if hardware::lane() < WARP {
                choose(lease, layout, deadline, fresh);
            }
            hardware::barrier();
            let (slot, index, task) =
                ((*desk()).request.bytes, (*desk()).request.id, (&raw const (*record(0)).message).cast::<Task>());
            if slot == LEAVING {
                return;
            }
            let (part, partial) = (Part { index, count: (*task).blocks as u32 }, &raw mut (*cell(slot)).result);
            S::run_child(
                Some(service),
                block,
                Share { task, part, shares: lease.workers as u32, slot, partial, flow: PhantomData },
            );
            fresh = false;
        }
    }
}

/// Waits for a logical block to run, and puts it on the desk with a copy of its task. A `fresh` lease
/// takes one even if it is over, so that a late worker makes progress.
#[inline(always)]
unsafe fn choose(lease: &Lease, layout: Layout, deadline: u64, fresh: bool) {
    let (hub, slots, workers) = (lease.hub as *mut Hub, (layout.flows * CHILDREN) as u32, lease.workers as u32);
    let (lane, worker, mut polls) = (hardware::lane() as u32, hardware::block() as u32 - 1, 0u32);
    hardware::warp_barrier();
    // SAFETY: each slot is a real one, and belongs to one lane between warp barriers.
    unsafe {
        let last = (*desk()).request.client as u32;
        let slot = loop {
            let (leave, mut nearest) = ((&raw const (*hub).flags.leave).read_volatile(), u32::MAX);
            // All the loads come first, so that they overlap.
            let first = (&raw const (*hub).flags.headers).cast::<u64>();
            let headers: [u64; ROUNDS] = core::array::from_fn(|round| match round as u32 * LANES {
                start if start < slots => first.add((start + lane) as usize).read_volatile(),
                _ => 0,
            });
            for (round, &header) in headers.iter().enumerate() {
                let (header, slot) = (Header(header), round as u32 * LANES + lane);
                if (round as u32 * LANES < slots) & (slot < slots) {
                    let cell = &mut *cell(slot);
                    if cell.header != header {
                        let share = worker + if worker < header.first() { workers } else { 0 } - header.first();
                        (cell.header, cell.mark) = (header, share);
                    }
                    if cell.mark < header.blocks() {
                        // The slots after the last one served come first.
                        nearest = nearest.min(if slot > last { slot } else { slot + slots });
                    }
                }
            }
            let nearest = warp::fold(Fold::Min, nearest);
            let over = hardware::ballot((leave > lease.number) | (hardware::now() >= deadline)) != 0;
            if nearest != u32::MAX && (fresh || !over) {
                break nearest % slots;
            }
            if over {
                return (*desk()).request.bytes = LEAVING;
            }
            polls = polls.saturating_add(1);
            hardware::idle(polls);
        };
        // Pairs with the scheduler's fence before it sets a header.
        hardware::device_fence();
        let word = (&raw const (*hub).tasks[slot as usize]).cast::<u32>().add(lane as usize).read_volatile();
        (&raw mut (*record(0)).message).cast::<u32>().add(lane as usize).write(word);
        if lane == slot % LANES {
            let request = &mut (*desk()).request;
            (request.bytes, request.client, request.id) = (slot, slot as u16, (*cell(slot)).mark);
            (*cell(slot)).mark += workers;
        }
        if lane as usize == core::mem::offset_of!(Task, method) / 4 {
            (*desk()).request.method = word;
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
    // SAFETY: the launch published the task, and barriers follow the writes to the desk.
    unsafe {
        let task = &raw const (*hub).tasks[grid.slot as usize];
        if hardware::lane() == 0 {
            let desk = desk();
            ((*desk).mailbox, (*desk).saved, (*desk).hub) = (grid.mailbox as *mut Mailbox, core::ptr::null_mut(), hub);
            ((*desk).faulted, (*desk).used, (*desk).limit, (*desk).workers) = (0, 0, 0, 0);
            ((*desk).request.method, (*desk).polled) = ((*task).method, 0);
        }
        hardware::barrier();
        let (count, partial) = ((*task).blocks as u32, workspace::at(layout.request));
        for index in (hardware::block() as u32..count).step_by(grid.shares as usize) {
            let share = Share {
                task,
                part: Part { index, count },
                shares: grid.shares,
                slot: grid.slot,
                partial,
                flow: PhantomData,
            };
            S::run_child(None, &mut block, share);
        }
    }
}
