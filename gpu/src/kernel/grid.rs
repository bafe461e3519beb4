//! A block of a child that runs as a grid.

use crate::collectives::block::Block;
use crate::context::{ControlBlockRef, header, on_chip};
use crate::flow::completion::RunsChildren;
use crate::flow::share::{Assignment, Part, Share};
use crate::hardware;
use crate::primitives::GridParams;
use crate::service::grid_layout;

/// The body of a grid's kernel. Each block runs one share of the child.
///
/// # Safety
///
/// The scheduler of a service `S` must have launched it.
#[inline(always)]
pub unsafe fn run_grid<S: RunsChildren>(grid: GridParams) {
    hardware::begin();
    let layout = const { grid_layout::<S>() };
    let mut block = Block::new(const { S::MANIFEST.concurrency.grid_lanes }, layout);
    if hardware::lane() == 0 {
        // SAFETY: the other lanes wait at the barrier, and the scheduler gave its own service's addresses.
        unsafe { header::set_up_grid(&grid, layout.pool) };
    }
    hardware::barrier();
    // SAFETY: a service that launches grids has a control block.
    let control_block = unsafe { ControlBlockRef::new_unchecked(grid.control_block) };
    let mut part = Part { index: hardware::block() as u32, count: grid.task.blocks };
    while part.index < part.count {
        // A grid takes no requests, so the request's place holds its partial result.
        let assignment = Assignment { entry: grid.entry, tag: grid.tag, part, partial: on_chip::at(layout.request) };
        part.index += grid.shares;
        // SAFETY: the task and that place outlive the share, and the task is of a child of `S` that needs no state.
        unsafe { S::run_child(None, &mut block, Share::new(&grid.task, grid.shares, control_block, assignment, None)) };
    }
}
