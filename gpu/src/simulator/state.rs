//! What a running lane can see of its machine.

use core::cell::{Cell, RefCell};
use core::ops::Range;
use core::ptr;
use std::boxed::Box;
use std::collections::VecDeque;
use std::{thread_local, vec::Vec};

use corosensei::Yielder;
use dwell_shared::mailbox::ServiceMailbox;

use super::bus::Bus;
use super::races::{Races, SourceLocation};
use super::turns::Turns;
use crate::primitives::{GridParams, WARP};

/// A kernel that takes [`GridParams`].
pub type GridEntry = unsafe fn(GridParams);

/// Writes the fault record of the service that has this mailbox, on behalf of the running lane.
pub type FaultReporter = unsafe fn(mailbox: *mut ServiceMailbox, file: &str, line: u32, message: &str);

/// Why a lane is not running.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Suspension {
    /// It can run. The number is how many of its polls in a row have found nothing.
    Idle(u32),
    /// It waits at the block's barrier.
    Block,
    /// It waits for its warp, and offers it this value.
    Warp(u32),
    Exited,
}

/// A child grid, whose blocks run one after another.
pub struct PendingGrid {
    pub entry: GridEntry,
    pub lanes: usize,
    pub on_chip: usize,
    pub params: GridParams,
    /// How many of its blocks have started.
    pub started: u32,
}

/// The machine sets the fields that describe a lane before it resumes that lane.
pub struct MachineState {
    pub lane: Cell<usize>,
    pub block: Cell<usize>,
    /// The machine's place for that block. A grid's blocks take turns in one place.
    pub place: Cell<usize>,
    pub on_chip: Cell<*mut u8>,
    pub on_chip_bytes: Cell<usize>,
    /// The collective that the lane is in.
    pub site: Cell<Option<SourceLocation>>,
    /// The addresses that the lane reaches only by overflowing its stack.
    pub reserve: RefCell<Range<usize>>,
    pub yielder: Cell<*const Yielder<(), Suspension>>,
    /// What each lane of the warp offered in its last exchange.
    pub exchanged: [Cell<u32>; WARP],
    /// These two make a machine strict.
    pub races: RefCell<Option<Races>>,
    pub turns: RefCell<Option<Turns>>,
    /// For each member of a team, the last probe that it answered, and the collective in which it did.
    pub team_waits: RefCell<Vec<(u64, Option<SourceLocation>)>>,
    /// For a team's even and odd steps, the number of the latest, and the collective that its first member to come called.
    pub team_sites: [Cell<Option<(u32, SourceLocation)>>; 2],
    /// The same for broadcasts, with the member that they are from.
    pub team_sources: [Cell<Option<(u32, usize)>>; 2],
    pub bus: RefCell<Box<dyn Bus>>,
    pub grids: RefCell<VecDeque<PendingGrid>>,
    pub mailbox: Cell<*mut ServiceMailbox>,
    pub has_overflowed: Cell<bool>,
    /// Accesses to memory that others may write, modulo 256.
    accesses: Cell<u8>,
    reporter: FaultReporter,
}

thread_local! {
    static CURRENT: Cell<*const MachineState> = const { Cell::new(ptr::null()) };
}

/// Whether this thread is running a machine.
pub fn in_lane() -> bool {
    !CURRENT.get().is_null()
}

pub fn current() -> &'static MachineState {
    // SAFETY: the pointer is set only during `MachineState::enter`, which borrows its target, and lanes end in there.
    unsafe { CURRENT.get().as_ref() }.expect("device code runs only inside a service")
}

impl MachineState {
    /// With a seed it is strict.
    pub fn new(places: usize, seed: Option<u64>, bus: Box<dyn Bus>, reporter: FaultReporter) -> Self {
        Self {
            lane: Cell::default(),
            block: Cell::default(),
            place: Cell::default(),
            on_chip: Cell::default(),
            on_chip_bytes: Cell::default(),
            site: Cell::default(),
            reserve: RefCell::default(),
            yielder: Cell::default(),
            exchanged: Default::default(),
            races: seed.map(|_| Races::new(places)).into(),
            turns: seed.map(|seed| Turns::new(seed, places)).into(),
            team_waits: std::vec![(0, None); places].into(),
            team_sites: Default::default(),
            team_sources: Default::default(),
            bus: bus.into(),
            grids: RefCell::default(),
            mailbox: Cell::default(),
            has_overflowed: Cell::default(),
            accesses: Cell::default(),
            reporter,
        }
    }

    /// Makes this the [`current`] machine while `run_lanes` runs.
    pub fn enter(&self, run_lanes: impl FnOnce()) {
        CURRENT.set(self);
        run_lanes();
        CURRENT.set(ptr::null());
    }

    /// Switches from the running lane back to the machine.
    pub fn suspend(&self, why: Suspension) {
        let yielder = self.yielder.get();
        // SAFETY: a lane sets the pointer to its own yielder whenever it starts or resumes.
        unsafe { &*yielder }.suspend(why);
        self.yielder.set(yielder);
    }

    /// Gives the other lanes a turn at every 256th access, since this one may be spinning on what they will write.
    pub fn count_access(&self) {
        self.accesses.set(self.accesses.get().wrapping_add(1));
        if self.accesses.get() == 0 {
            self.suspend(Suspension::Idle(0));
        }
    }

    /// Offers a value to the warp, and gives every lane's. A lane that has exited offers 0.
    pub fn exchange(&self, value: u32) -> &[Cell<u32>; WARP] {
        self.suspend(Suspension::Warp(value));
        &self.exchanged
    }

    pub fn is_on_chip(&self, address: *const u8) -> bool {
        address.addr().wrapping_sub(self.on_chip.get().addr()) < self.on_chip_bytes.get()
    }

    /// On a strict machine, draws from the running block's random generator.
    pub fn random<T>(&self, draw: impl FnOnce(&mut fastrand::Rng) -> T) -> Option<T> {
        self.turns.borrow_mut().as_mut().map(|turns| draw(turns.generator(self.place.get())))
    }

    /// Reports a fault of the running lane, which must then end.
    pub fn raise(&self, file: &str, line: u32, message: &str) {
        // SAFETY: lanes exist only during a lease, and `Machine::run` has set the mailbox to that lease's.
        unsafe { (self.reporter)(self.mailbox.get(), file, line, message) }
    }
}
