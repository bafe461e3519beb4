//! A simulated device: each lane is a coroutine, and all of a service's take turns on the caller's thread.

use core::cell::{Cell, RefCell};
use core::ops::Range;
use core::ptr;
use std::collections::VecDeque;
use std::time::Duration;
use std::{io, thread, thread_local, vec::Vec};

use corosensei::stack::DefaultStack;
use corosensei::{Coroutine, CoroutineResult, Yielder};
use dwell_shared::mailbox::{Lease, Mailbox};
use dwell_shared::manifest::Manifest;

use super::check::{self, Races, Site};
use super::{GridEntry, link::Link, panics, stacks, turns::Turns};
use crate::WARP;
use crate::hardware::{Chunk, Grid};
use crate::supervisor::fault;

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
    /// The machine's place for that block.
    pub place: Cell<usize>,
    pub on_chip: Cell<*mut u8>,
    on_chip_bytes: Cell<usize>,
    /// The collective that the lane is in.
    pub site: Cell<Option<Site>>,
    /// These two make a machine strict.
    pub races: RefCell<Option<Races>>,
    pub turns: RefCell<Option<Turns>>,
    pub link: RefCell<Link>,
    pub grids: RefCell<VecDeque<Launch>>,
    pub mailbox: Cell<*mut Mailbox>,
    /// The addresses that the lane reaches only by overflowing its stack.
    pub reserve: RefCell<Range<usize>>,
    pub has_overflowed: Cell<bool>,
    /// Accesses to memory that others may write, modulo 256.
    accesses: Cell<u8>,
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

    /// Gives the other lanes a turn at every 256th access, since this one may be spinning on what they will write.
    pub fn count_access(&self) {
        self.accesses.set(self.accesses.get().wrapping_add(1));
        if self.accesses.get() == 0 {
            self.suspend(Wait::Idle(0));
        }
    }

    /// Offers a value to the warp, and gives every lane's. A lane that has exited offers 0.
    pub fn exchange(&self, value: u32) -> &[Cell<u32>; WARP] {
        self.suspend(Wait::Warp(value));
        &self.exchanged
    }

    pub fn is_on_chip(&self, address: *const u8) -> bool {
        address.addr().wrapping_sub(self.on_chip.get().addr()) < self.on_chip_bytes.get()
    }

    /// On a strict machine, throws the running block's dice.
    pub fn dice<T>(&self, throw: impl FnOnce(&mut fastrand::Rng) -> T) -> Option<T> {
        self.turns.borrow_mut().as_mut().map(|turns| throw(turns.dice(self.place.get())))
    }

    /// The numbers below `count`: in order, or on a strict machine from any of them on, up or down.
    fn order(&self, count: usize) -> impl Iterator<Item = usize> + use<> {
        let (first, down) = self.dice(|dice| (dice.usize(..count), dice.bool())).unwrap_or_default();
        (0..count)
            .map(move |i| if down { count - 1 - i } else { i } + first)
            .map(move |i| i.checked_sub(count).unwrap_or(i))
    }

    /// Ends `lanes` with a fault if they do not all wait in one collective. Only a strict machine tells
    /// two of one kind apart.
    fn meet(&self, first: usize, lanes: &mut [Lane], warp: Option<usize>) {
        let mut races = self.races.borrow_mut();
        races.iter_mut().for_each(|races| races.synced(self.place.get(), warp));
        let place = |lane: &Lane| (lane.wait == Wait::Block, lane.site.filter(|_| races.is_some()));
        let mut live = lanes.iter().enumerate().filter(|(_, lane)| lane.wait != Wait::Exited);
        let Some(one) = live.next() else { return };
        let Some(other) = live.find(|(_, lane)| place(lane) != place(one.1)) else { return };
        let mut pair = [one, other].map(|(i, lane)| (first + i, lane.site));
        pair.sort_by_key(|(_, site)| site.is_none());
        self.lane.set(pair[0].0);
        let (file, line) = pair[0].1.map_or(("", 0), |site| (site.file(), site.line()));
        fault::raise(file, line, &check::divergence(pair));
        lanes.iter_mut().for_each(|lane| lane.wait = Wait::Exited);
    }

    /// Runs a warp up to the block's next barrier, an empty poll, or its end.
    fn advance(&self, first: usize, warp: &mut [Lane]) {
        let is_idle = |lane: &Lane| matches!(lane.wait, Wait::Idle(_));
        while warp.iter().any(is_idle) {
            for i in self.order(WARP) {
                let lane = &mut warp[i];
                if is_idle(lane) {
                    self.lane.set(first + i);
                    self.site.set(lane.site);
                    self.reserve.replace(lane.reserve.clone());
                    lane.wait = match lane.coroutine.resume(()) {
                        CoroutineResult::Yield(wait) => wait,
                        CoroutineResult::Return(()) => Wait::Exited,
                    };
                    lane.site = self.site.get();
                }
            }
            if warp.iter().any(is_idle) || !warp.iter().any(|lane| matches!(lane.wait, Wait::Warp(_))) {
                return;
            }
            self.meet(first, warp, Some(first / WARP));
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
    reserve: Range<usize>,
    wait: Wait,
    site: Option<Site>,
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
        let stacks = (0..lanes).map(|_| stacks::new(stacks::LEAST_BYTES)).collect::<io::Result<_>>()?;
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
        let start = |stack| {
            let reserve = stacks::reserve(&stack);
            Lane { coroutine: Coroutine::with_stack(stack, body), reserve, wait: Wait::Idle(0), site: None }
        };
        self.lanes.extend(self.stacks.drain(..).map(start));
        self.number = number;
    }

    /// Gives each warp a turn. Returns the fewest empty polls of any lane, which is `None` if work was done.
    fn step(&mut self, place: usize, running: &Running) -> Option<u32> {
        running.block.set(self.number);
        running.on_chip.set(self.on_chip.as_mut_ptr().cast());
        running.on_chip_bytes.set(size_of_val(&*self.on_chip));
        running.place.set(place);
        for first in running.order(self.lanes.len() / WARP).map(|warp| warp * WARP) {
            running.advance(first, &mut self.lanes[first..][..WARP]);
        }
        let polls =
            self.lanes.iter().filter_map(|lane| if let Wait::Idle(polls) = lane.wait { Some(polls) } else { None });
        if let Some(fewest) = polls.min() {
            return Some(fewest);
        }
        running.meet(0, &mut self.lanes, None);
        running.turns.borrow_mut().iter_mut().for_each(|turns| turns.pass_barrier(place));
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
    /// The bytes of each lane's stack.
    stack_bytes: usize,
}

impl Machine {
    /// Makes a service's blocks. With a seed it is strict.
    pub fn new(service: &Manifest, workers: usize, seed: Option<u64>) -> io::Result<Self> {
        panics::install_hook();
        let sizes = (0..=workers).map(|_| service.lanes).chain([service.team.grid_lanes]);
        let (races, turns) = seed.map(|seed| (Races::new(workers + 2), Turns::new(seed, workers + 2))).unzip();
        let (link, races, turns) = (Link::new(seed).into(), races.into(), turns.into());
        let running = Running { link, races, turns, ..Running::default() };
        let blocks = sizes.map(Block::new).collect::<io::Result<_>>()?;
        Ok(Self { blocks, running, stack_bytes: stacks::LEAST_BYTES })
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
    pub unsafe fn run(&mut self, entry: unsafe fn(Lease), lease: Lease) -> io::Result<()> {
        self.deepen_stacks(stacks::size_for(lease.stack_bytes()))?;
        let _watch = stacks::Watch::new()?;
        let (running, grid_block) = (&self.running, self.blocks.len() - 1);
        running.mailbox.set(lease.mailbox as *mut Mailbox);
        for (number, block) in self.blocks[..grid_block].iter_mut().enumerate() {
            // SAFETY: the caller vouches for the lease.
            block.start(number, lease.on_chip as usize, move || unsafe { entry(lease) });
        }
        RUNNING.set(running);
        loop {
            if self.blocks[grid_block].lanes.is_empty() {
                next_grid_block(&mut self.blocks[grid_block], &mut running.grids.borrow_mut());
            }
            running.link.borrow_mut().tick();
            running.place.set(grid_block + 1);
            let step = |place| {
                let block: &mut Block = &mut self.blocks[place];
                (!block.lanes.is_empty()).then(|| block.step(place, running))
            };
            // Giving the core away keeps a machine with few of them usable.
            match running.order(grid_block + 1).filter_map(step).min() {
                None => break,
                Some(None) => {}
                Some(Some(..200)) => thread::yield_now(),
                Some(Some(_)) => thread::sleep(Duration::from_micros(50)),
            }
        }
        RUNNING.set(ptr::null());
        running.link.borrow_mut().end_lease();
        Ok(())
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
