//! A simulated device, which gives the lanes of one service their turns on the caller's thread.

use core::ops::Range;
use std::boxed::Box;
use std::collections::VecDeque;
use std::time::Duration;
use std::{format, io, thread, vec::Vec};

use corosensei::stack::DefaultStack;
use corosensei::{Coroutine, CoroutineResult, Yielder};
use dwell_shared::landing;
use dwell_shared::mailbox::{LeaseParams, ServiceMailbox};
use dwell_shared::manifest::Manifest;

use super::bus::Bus;
use super::races::SourceLocation;
use super::state::{FaultReporter, MachineState, PendingGrid, Suspension, current};
use super::{panics, stacks};
use crate::primitives::{Chunk, WARP};

struct SimulatedLane {
    coroutine: Coroutine<(), Suspension, ()>,
    /// The addresses below its stack.
    reserve: Range<usize>,
    suspension: Suspension,
    /// The collective that it is in.
    site: Option<SourceLocation>,
}

impl SimulatedLane {
    fn can_run(&self) -> bool {
        matches!(self.suspension, Suspension::Idle(_))
    }

    fn resume(&mut self, number: usize, machine: &MachineState) {
        machine.lane.set(number);
        machine.site.set(self.site);
        machine.reserve.replace(self.reserve.clone());
        self.suspension = match self.coroutine.resume(()) {
            CoroutineResult::Yield(why) => why,
            CoroutineResult::Return(()) => Suspension::Exited,
        };
        self.site = machine.site.get();
    }
}

/// The numbers below `count`: in order, or on a strict machine from any of them on, up or down.
fn order(machine: &MachineState, count: usize) -> impl Iterator<Item = usize> + use<> {
    let (first, down) = machine.random(|generator| (generator.usize(..count), generator.bool())).unwrap_or_default();
    (0..count)
        .map(move |i| if down { count - 1 - i } else { i } + first)
        .map(move |i| i.checked_sub(count).unwrap_or(i))
}

/// Ends `lanes`, the first of which has the number `first`, with a fault if they do not all wait in one collective. Only a
/// strict machine tells two collectives of one kind apart.
fn meet(machine: &MachineState, first: usize, lanes: &mut [SimulatedLane], warp: Option<usize>) {
    let mut races = machine.races.borrow_mut();
    races.iter_mut().for_each(|races| races.synced(machine.place.get(), warp));
    let waits_in = |lane: &SimulatedLane| (lane.suspension == Suspension::Block, lane.site.filter(|_| races.is_some()));
    let mut live = lanes.iter().enumerate().filter(|(_, lane)| lane.suspension != Suspension::Exited);
    let Some(one) = live.next() else { return };
    let Some(other) = live.find(|(_, lane)| waits_in(lane) != waits_in(one.1)) else { return };
    let mut pair = [one, other].map(|(i, lane)| (first + i, lane.site));
    pair.sort_by_key(|(_, site)| site.is_none());
    let [one, other] = pair.map(|(lane, site)| match site {
        Some(site) => format!("lane {lane} is in the collective at {}:{}", site.file(), site.line()),
        None => format!("lane {lane} has left its collectives"),
    });
    let (lane, site) = pair[0];
    let (file, line) = site.map_or(("", 0), |site| (site.file(), site.line()));
    machine.lane.set(lane);
    machine.raise(file, line, &format!("lanes have diverged: {one}, and {other}"));
    lanes.iter_mut().for_each(|lane| lane.suspension = Suspension::Exited);
}

/// Runs a warp up to the block's next barrier, an empty poll, or its end.
fn advance(machine: &MachineState, first: usize, warp: &mut [SimulatedLane]) {
    while warp.iter().any(SimulatedLane::can_run) {
        for i in order(machine, WARP) {
            if warp[i].can_run() {
                warp[i].resume(first + i, machine);
            }
        }
        let is_exchanging = warp.iter().any(|lane| matches!(lane.suspension, Suspension::Warp(_)));
        if warp.iter().any(SimulatedLane::can_run) || !is_exchanging {
            return;
        }
        meet(machine, first, warp, Some(first / WARP));
        for (lane, exchanged) in warp.iter_mut().zip(&machine.exchanged) {
            exchanged.set(0);
            if let Suspension::Warp(value) = lane.suspension {
                exchanged.set(value);
                lane.suspension = Suspension::Idle(0);
            }
        }
    }
}

/// A place for one block at a time.
struct SimulatedBlock {
    number: usize,
    /// Empty while no block runs here.
    lanes: Vec<SimulatedLane>,
    /// The stacks that no lane is using.
    stacks: Vec<DefaultStack>,
    /// Its address stays the same from lease to lease.
    on_chip: Vec<Chunk>,
}

impl SimulatedBlock {
    fn new(lanes: usize) -> io::Result<Self> {
        let stacks = (0..lanes).map(|_| stacks::new(stacks::LEAST_BYTES)).collect::<io::Result<_>>()?;
        Ok(Self { number: 0, lanes: Vec::new(), stacks, on_chip: Vec::new() })
    }

    fn start(&mut self, number: usize, on_chip: usize, kernel: impl FnOnce() + Copy + 'static) {
        // As on a GPU, on-chip memory does not outlive a block.
        self.on_chip.clear();
        self.on_chip.resize(on_chip / size_of::<Chunk>(), Chunk(u128::from_ne_bytes([0xa5; 16])));
        let body = move |yielder: &Yielder<(), Suspension>, ()| {
            current().yielder.set(yielder);
            panics::report(kernel);
        };
        self.lanes.extend(self.stacks.drain(..).map(|stack| SimulatedLane {
            reserve: stacks::reserve(&stack),
            coroutine: Coroutine::with_stack(stack, body),
            suspension: Suspension::Idle(0),
            site: None,
        }));
        self.number = number;
    }

    /// Gives each warp a turn. Returns the fewest empty polls of any lane, which is `None` if work was done.
    fn step(&mut self, place: usize, machine: &MachineState) -> Option<u32> {
        machine.block.set(self.number);
        machine.on_chip.set(self.on_chip.as_mut_ptr().cast());
        machine.on_chip_bytes.set(size_of_val(&*self.on_chip));
        machine.place.set(place);
        for first in order(machine, self.lanes.len() / WARP).map(|warp| warp * WARP) {
            advance(machine, first, &mut self.lanes[first..][..WARP]);
        }
        let polls =
            |lane: &SimulatedLane| if let Suspension::Idle(polls) = lane.suspension { Some(polls) } else { None };
        if let Some(fewest) = self.lanes.iter().filter_map(polls).min() {
            return Some(fewest);
        }
        meet(machine, 0, &mut self.lanes, None);
        machine.turns.borrow_mut().iter_mut().for_each(|turns| turns.pass_barrier(place));
        for lane in self.lanes.iter_mut().filter(|lane| lane.suspension == Suspension::Block) {
            lane.suspension = Suspension::Idle(0);
        }
        if !self.lanes.iter().any(SimulatedLane::can_run) {
            self.stacks.extend(self.lanes.drain(..).map(|mut lane| {
                // SAFETY: a lane that exits drops nothing, as on a GPU, and nothing points into its stack.
                unsafe { lane.coroutine.force_reset() };
                lane.coroutine.into_stack()
            }));
        }
        None
    }
}

/// Runs one service's leases.
pub struct Machine {
    /// The supervisor's, the workers', and last the one that runs grids.
    blocks: Vec<SimulatedBlock>,
    state: MachineState,
    /// The bytes of each lane's stack.
    stack_bytes: usize,
    /// The bytes of the service's landing area.
    landing: usize,
}

impl Machine {
    /// Makes a service's blocks. With a seed it is strict.
    pub fn new(
        service: &Manifest,
        workers: usize,
        seed: Option<u64>,
        bus: Box<dyn Bus>,
        reporter: FaultReporter,
    ) -> io::Result<Self> {
        panics::install_hook();
        let sizes = (0..=workers).map(|_| service.lanes).chain([service.concurrency.grid_lanes]);
        let blocks = sizes.map(SimulatedBlock::new).collect::<io::Result<Vec<_>>>()?;
        let state = MachineState::new(blocks.len(), seed, bus, reporter);
        Ok(Self { blocks, state, stack_bytes: stacks::LEAST_BYTES, landing: landing::bytes(service.methods) })
    }

    fn deepen_stacks(&mut self, bytes: usize) -> io::Result<()> {
        if bytes > self.stack_bytes {
            for stack in self.blocks.iter_mut().flat_map(|block| &mut block.stacks) {
                *stack = stacks::new(bytes)?;
            }
            self.stack_bytes = bytes;
        }
        Ok(())
    }

    /// Runs a kernel and its child grids to their end. It fails only if there is no memory for stacks.
    ///
    /// # Safety
    ///
    /// `entry` must be that of a service of this machine's shape, and `lease` as it requires.
    pub unsafe fn run(&mut self, entry: unsafe fn(LeaseParams), lease: LeaseParams) -> io::Result<()> {
        self.deepen_stacks(stacks::size_for(lease.stack_bytes()))?;
        let _watch = stacks::OverflowWatch::new()?;
        let on_chip = lease.on_chip as usize + if lease.watch & LeaseParams::OVERLAPS != 0 { self.landing } else { 0 };
        let Self { blocks, state, .. } = self;
        let grid_place = blocks.len() - 1;
        state.mailbox.set(lease.mailbox as *mut ServiceMailbox);
        for (number, block) in blocks[..grid_place].iter_mut().enumerate() {
            // SAFETY: `run` requires a lease that was made for this entry, and every lane of each block gets the same one.
            block.start(number, on_chip, move || unsafe { entry(lease) });
        }
        state.enter(|| {
            loop {
                if blocks[grid_place].lanes.is_empty() {
                    start_grid_block(&mut blocks[grid_place], &mut state.grids.borrow_mut());
                }
                state.bus.borrow_mut().tick();
                // The order of the blocks has a random generator of its own.
                state.place.set(grid_place + 1);
                let step = |place| {
                    let block: &mut SimulatedBlock = &mut blocks[place];
                    (!block.lanes.is_empty()).then(|| block.step(place, state))
                };
                // Giving the core away keeps a machine with few of them usable.
                match order(state, grid_place + 1).filter_map(step).min() {
                    None => break,
                    Some(None) => {}
                    Some(Some(..200)) => thread::yield_now(),
                    Some(Some(_)) => thread::sleep(Duration::from_micros(50)),
                }
            }
        });
        state.bus.borrow_mut().end_lease();
        Ok(())
    }
}

/// Starts the next block of the oldest grid, if there is one. Grids take turns.
fn start_grid_block(block: &mut SimulatedBlock, grids: &mut VecDeque<PendingGrid>) {
    let Some(mut grid) = grids.pop_front() else { return };
    let PendingGrid { entry, params, .. } = grid;
    assert_eq!(grid.lanes, block.stacks.len(), "an upgrade keeps the size of a grid's blocks");
    // SAFETY: the service's scheduler gave `launch_grid` this entry together with these parameters.
    block.start(grid.started as usize, grid.on_chip, move || unsafe { entry(params) });
    grid.started += 1;
    if grid.started < params.shares {
        grids.push_back(grid);
    }
}
