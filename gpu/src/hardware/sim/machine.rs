//! A simulated block: each lane is a coroutine, and they take turns on the caller's thread.

use core::cell::{Cell, RefCell};
use core::ptr;
use std::{io, thread_local, vec::Vec};

use corosensei::stack::DefaultStack;
use corosensei::{Coroutine, CoroutineResult, Yielder};
use dwell_shared::mailbox::Lease;

use super::{link::Link, panics};
use crate::WARP;
use crate::hardware::Chunk;
use crate::supervisor::fault;

/// Address space only: pages are taken as they are touched. Unwinding needs most of it.
const STACK_BYTES: usize = 256 << 10;

/// Why a lane is not running.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Wait {
    Block,
    Warp,
    Exited,
}

/// What a lane sees of the machine that runs it.
pub struct Running {
    pub lane: Cell<usize>,
    pub on_chip: *mut u8,
    pub link: RefCell<Link>,
    yielder: Cell<*const Yielder<(), Wait>>,
    offered: [Cell<u32>; WARP],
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
        self.offered[self.lane.get() % WARP].set(value);
        self.suspend(Wait::Warp);
        &self.exchanged
    }

    /// Runs a warp up to the block's next barrier, or to its end.
    fn advance(&self, first: usize, warp: &mut [Lane]) {
        loop {
            for (i, lane) in warp.iter_mut().enumerate().filter(|(_, lane)| lane.wait != Wait::Exited) {
                self.lane.set(first + i);
                lane.wait = match lane.coroutine.resume(()) {
                    CoroutineResult::Yield(wait) => wait,
                    CoroutineResult::Return(()) => Wait::Exited,
                };
            }
            let waits = |wait| warp.iter().any(|lane| lane.wait == wait);
            if !waits(Wait::Warp) {
                return;
            }
            if waits(Wait::Block) {
                fault::raise("", 0, "the lanes of a warp reached different collectives, which hangs a GPU");
                return warp.iter_mut().for_each(|lane| lane.wait = Wait::Exited);
            }
            self.exchanged.iter().zip(&self.offered).for_each(|(to, from)| to.set(from.take()));
        }
    }
}

struct Lane {
    coroutine: Coroutine<(), Wait, ()>,
    wait: Wait,
}

/// Runs one service's leases.
pub struct Machine {
    stacks: Vec<DefaultStack>,
    on_chip: Vec<Chunk>,
    link: Link,
}

impl Machine {
    /// Makes a block of `lanes`. With a seed, its link to the host delays and reorders words.
    pub fn new(lanes: usize, seed: Option<u64>) -> io::Result<Self> {
        panics::install_hook();
        let stacks = (0..lanes).map(|_| DefaultStack::new(STACK_BYTES)).collect::<io::Result<_>>()?;
        Ok(Self { stacks, on_chip: Vec::new(), link: Link::new(seed) })
    }

    /// Runs a kernel to its end.
    ///
    /// # Safety
    ///
    /// `entry` must be that of a service with this many lanes, and `lease` as it requires.
    pub unsafe fn run(&mut self, entry: unsafe fn(Lease), lease: Lease) {
        // As on a GPU, on-chip memory does not outlive a kernel.
        self.on_chip.clear();
        self.on_chip.resize(lease.on_chip as usize / size_of::<Chunk>(), Chunk(u128::from_ne_bytes([0xa5; 16])));
        let running = Running {
            lane: Cell::new(0),
            on_chip: self.on_chip.as_mut_ptr().cast(),
            link: RefCell::new(core::mem::take(&mut self.link)),
            yielder: Cell::new(ptr::null()),
            offered: Default::default(),
            exchanged: Default::default(),
        };
        let body = move |yielder: &Yielder<(), Wait>, ()| {
            current().yielder.set(yielder);
            // SAFETY: the caller vouches for the lease.
            panics::report(|| unsafe { entry(lease) });
        };
        let start = |stack| Lane { coroutine: Coroutine::with_stack(stack, body), wait: Wait::Block };
        let mut lanes: Vec<Lane> = self.stacks.drain(..).map(start).collect();

        RUNNING.set(&running);
        while lanes.iter().any(|lane| lane.wait != Wait::Exited) {
            lanes.chunks_mut(WARP).enumerate().for_each(|(i, warp)| running.advance(i * WARP, warp));
        }
        RUNNING.set(ptr::null());

        self.link = running.link.into_inner();
        self.link.fence();
        self.stacks.extend(lanes.into_iter().map(|mut lane| {
            // SAFETY: a lane that exits drops nothing, as on a GPU, and nothing points into its stack.
            unsafe { lane.coroutine.force_reset() };
            lane.coroutine.into_stack()
        }));
    }
}
