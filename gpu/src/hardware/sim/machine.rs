//! A simulated device: each lane is a coroutine, and all of a service's take turns on the caller's thread.

use core::cell::{Cell, RefCell};
use core::ptr;
use std::collections::VecDeque;
use std::time::Duration;
use std::{io, thread, thread_local, vec::Vec};

use corosensei::stack::DefaultStack;
use corosensei::{Coroutine, CoroutineResult, Yielder};
use dwell_shared::mailbox::Lease;
use dwell_shared::manifest::Manifest;

use super::{GridEntry, link::Link, panics};
use crate::WARP;
use crate::hardware::{Chunk, Grid};
use crate::supervisor::fault;

/// Address space only: pages are taken as they are touched. Unwinding needs most of it.
const STACK_BYTES: usize = 256 << 10;

/// Why a lane is not running.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Wait {
    /// It can run. The number is how many of its polls in a row have found nothing.
    Idle(u32),
    Block,
    /// With the value that it offers.
    Warp(u32),
    Exited,
}

/// A child grid, whose blocks run one after another.
pub struct Launch {
    pub entry: GridEntry,
    pub lanes: usize,
    pub on_chip: usize,
    pub grid: Grid,
    pub started: u32,
}

/// What a lane sees of the machine that runs it.
#[derive(Default)]
pub struct Running {
    pub lane: Cell<usize>,
    pub block: Cell<usize>,
    pub on_chip: Cell<*mut u8>,
    pub link: RefCell<Link>,
    pub grids: RefCell<VecDeque<Launch>>,
    yielder: Cell<*const Yielder<(), Wait>>,
    exchanged: [Cell<u32>; WARP],
}

thread_local! {
    static RUNNING: Cell<*const Running> = const { Cell::new(ptr::null()) };
}

pub fn in_lane() -> bool {
    !RUNNING.get().is_null()
}

pub fn current() -> &'static Running {
    // SAFETY: the pointer is set only while `Machine::run` holds its target, and lanes end there.
    unsafe { RUNNING.get().as_ref() }.expect("device code runs only inside a service")
}

impl Running {
    pub fn suspend(&self, wait: Wait) {
        let yielder = self.yielder.get();
        // SAFETY: a lane sets the pointer to its own yielder whenever it starts or resumes.
        unsafe { &*yielder }.suspend(wait);
        self.yielder.set(yielder);
    }

    /// Offers a value to the warp, and gives every lane's. A lane that has exited offers 0.
    pub fn exchange(&self, value: u32) -> &[Cell<u32>; WARP] {
        self.suspend(Wait::Warp(value));
        &self.exchanged
    }

    /// Runs a warp up to the block's next barrier, an empty poll, or its end.
    fn advance(&self, first: usize, warp: &mut [Lane]) {
        let is_idle = |lane: &Lane| matches!(lane.wait, Wait::Idle(_));
        loop {
            for (i, lane) in warp.iter_mut().enumerate().filter(|(_, lane)| is_idle(lane)) {
                self.lane.set(first + i);
                lane.wait = match lane.coroutine.resume(()) {
                    CoroutineResult::Yield(wait) => wait,
                    CoroutineResult::Return(()) => Wait::Exited,
                };
            }
            if warp.iter().any(is_idle) || !warp.iter().any(|lane| matches!(lane.wait, Wait::Warp(_))) {
                return;
            }
            if warp.iter().any(|lane| lane.wait == Wait::Block) {
                fault::raise("", 0, "the lanes of a warp reached different collectives, which hangs a GPU");
                return warp.iter_mut().for_each(|lane| lane.wait = Wait::Exited);
            }
            for (lane, exchanged) in warp.iter_mut().zip(&self.exchanged) {
                exchanged.set(0);
                if let Wait::Warp(value) = lane.wait {
                    exchanged.set(value);
                    lane.wait = Wait::Idle(0);
                }
            }
        }
    }
}

struct Lane {
    coroutine: Coroutine<(), Wait, ()>,
    wait: Wait,
}

/// A place for one block at a time.
struct Block {
    number: usize,
    lanes: Vec<Lane>,
    stacks: Vec<DefaultStack>,
    /// Its address stays the same from lease to lease.
    on_chip: Vec<Chunk>,
}

impl Block {
    fn new(lanes: usize) -> io::Result<Self> {
        let stacks = (0..lanes).map(|_| DefaultStack::new(STACK_BYTES)).collect::<io::Result<_>>()?;
        Ok(Self { number: 0, lanes: Vec::new(), stacks, on_chip: Vec::new() })
    }

    fn start(&mut self, number: usize, on_chip: usize, kernel: impl FnOnce() + Copy + 'static) {
        // As on a GPU, on-chip memory does not outlive a block.
        self.on_chip.clear();
        self.on_chip.resize(on_chip / size_of::<Chunk>(), Chunk(u128::from_ne_bytes([0xa5; 16])));
        let body = move |yielder: &Yielder<(), Wait>, ()| {
            current().yielder.set(yielder);
            panics::report(kernel);
        };
        let start = |stack| Lane { coroutine: Coroutine::with_stack(stack, body), wait: Wait::Idle(0) };
        self.lanes.extend(self.stacks.drain(..).map(start));
        self.number = number;
    }

    /// Gives each warp a turn. Returns the fewest empty polls of any lane, which is `None` if work was done.
    fn step(&mut self, running: &Running) -> Option<u32> {
        running.block.set(self.number);
        running.on_chip.set(self.on_chip.as_mut_ptr().cast());
        self.lanes.chunks_mut(WARP).enumerate().for_each(|(i, warp)| running.advance(i * WARP, warp));
        let polls =
            self.lanes.iter().filter_map(|lane| if let Wait::Idle(polls) = lane.wait { Some(polls) } else { None });
        if let Some(fewest) = polls.min() {
            return Some(fewest);
        }
        let mut waiting = 0;
        for lane in self.lanes.iter_mut().filter(|lane| lane.wait == Wait::Block) {
            (lane.wait, waiting) = (Wait::Idle(0), waiting + 1);
        }
        if waiting == 0 {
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
    blocks: Vec<Block>,
    running: Running,
}

impl Machine {
    /// Makes a service's blocks. With a seed, its link to the host delays and reorders words.
    pub fn new(service: &Manifest, workers: usize, seed: Option<u64>) -> io::Result<Self> {
        panics::install_hook();
        let sizes = (0..=workers).map(|_| service.lanes).chain([service.team.grid_lanes]);
        let running = Running { link: RefCell::new(Link::new(seed)), ..Running::default() };
        Ok(Self { blocks: sizes.map(Block::new).collect::<io::Result<_>>()?, running })
    }

    /// Runs a kernel and its child grids to their end.
    ///
    /// # Safety
    ///
    /// `entry` must be that of a service of this machine's shape, and `lease` as it requires.
    pub unsafe fn run(&mut self, entry: unsafe fn(Lease), lease: Lease) {
        let (running, grid_block) = (&self.running, self.blocks.len() - 1);
        for (number, block) in self.blocks[..grid_block].iter_mut().enumerate() {
            // SAFETY: the caller vouches for the lease.
            block.start(number, lease.on_chip as usize, move || unsafe { entry(lease) });
        }
        RUNNING.set(running);
        loop {
            if self.blocks[grid_block].lanes.is_empty() {
                next_grid_block(&mut self.blocks[grid_block], &mut running.grids.borrow_mut());
            }
            let live = self.blocks.iter_mut().filter(|block| !block.lanes.is_empty());
            // Giving the core away keeps a machine with few of them usable.
            match live.map(|block| block.step(running)).min() {
                None => break,
                Some(None) => {}
                Some(Some(..200)) => thread::yield_now(),
                Some(Some(_)) => thread::sleep(Duration::from_micros(50)),
            }
        }
        RUNNING.set(ptr::null());
        running.link.borrow_mut().fence();
    }
}

fn next_grid_block(block: &mut Block, grids: &mut VecDeque<Launch>) {
    let Some(mut launch) = grids.pop_front() else { return };
    let Launch { entry, grid, .. } = launch;
    assert_eq!(launch.lanes, block.stacks.len(), "an upgrade keeps the size of a grid's blocks");
    // SAFETY: the caller of `launch_grid` vouched for the entry.
    block.start(launch.started as usize, launch.on_chip, move || unsafe { entry(grid) });
    launch.started += 1;
    if launch.started < grid.shares {
        grids.push_back(launch);
    }
}
