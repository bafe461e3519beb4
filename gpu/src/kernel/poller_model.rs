//! loom runs a real lease, with the poller and the dispatch that ship, against the host's real writer of packets.
//!
//! One of loom's threads is the host. The other runs the simulator, whose bus here leads to loom's atomics, so the poller's
//! lanes meet every interleaving and every stale read. The lease polls as little as it can, since its command is already to leave. Each model
//! is run again with one ordering made relaxed, and must then fail.

use core::sync::atomic::Ordering::{self, AcqRel, Acquire, Relaxed, Release};
use std::boxed::Box;
use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::string::String;
use std::vec::Vec;
use std::{panic, thread_local};

use dwell_shared::control_block::ControlBlock;
use dwell_shared::mailbox::{LEAVE, LeaseParams, ServiceMailbox};
use dwell_shared::packet::{LINE_WORDS, PacketWord, Span};
use dwell_shared::ring::{PacketReader, PacketWriter, RING_WORDS, RingMemory};
use loom::sync::atomic::{AtomicU64, fence};

use super::lease::run;
use super::supervisor::Dispatch;
use crate::context::fault;
use crate::primitives::Chunk;
use crate::simulator::{bus::Bus, machine::Machine};
use crate::{Block, Flow, Slice, State, hardware};

/// The words of the request that are loom's: the two with the header, and the last. The others are plain memory, since each of
/// loom's multiplies the runs.
const MODELLED: [usize; 3] = [0, 1, LINE_WORDS - 1];
/// The reads of each such word that loom decides. Later ones see no change, which keeps the runs of overlapped polls few.
const FRESH_READS: usize = 2;
const VALUES: [u32; 4] = [11, 12, 13, 14];

/// The side whose ordering is made relaxed.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Side {
    Host,
    Device,
}

thread_local!(static WEAKENED: Cell<Option<Side>> = const { Cell::new(None) });

/// What the handler saw: the last of its values, and on a lane that `reads` it, the first word of its buffer.
fn observe(buffer: Slice<'_, u64>, values: [u32; 4], reads: bool) -> [u32; 2] {
    // SAFETY: the model's bus gives this address to loom, and never follows it.
    let word = if reads { unsafe { hardware::bus_load(buffer.0.as_ptr()) } } else { 0 };
    [values[3], word as u32]
}

#[derive(State)]
struct WithHandler;

#[crate::service(lanes = 32)]
impl WithHandler {
    fn init(_: &mut Block) -> Self {
        Self
    }

    pub fn observe(&mut self, buffer: Slice<u64>, values: [u32; 4]) -> [u32; 2] {
        observe(buffer, values, hardware::lane() == 0)
    }
}

#[derive(State)]
struct WithFlow;

#[crate::service(lanes = 64, flows = 1)]
impl WithFlow {
    fn init(_: &mut Block) -> Self {
        Self
    }

    pub async fn observe(_: Flow<'_, Self>, buffer: Slice<'_, u64>, values: [u32; 4]) -> [u32; 2] {
        observe(buffer, values, true)
    }
}

/// The host's memory in one run: a mailbox, some of whose words loom stands in for, and one word of a buffer.
struct HostMemory {
    mailbox: *mut ServiceMailbox,
    request_words: [AtomicU64; MODELLED.len()],
    buffer: AtomicU64,
    /// What has been read so far, and where.
    reads: RefCell<Vec<(*const u64, u64)>>,
}

/// What the buffer's address points to.
static BUFFER: u64 = 0;

impl HostMemory {
    fn request_address(&self, slot: usize) -> *mut u64 {
        // SAFETY: the mailbox outlives the run, and only an address is taken.
        unsafe { &raw mut (*self.mailbox).rings[0].requests.0[slot].0 }
    }

    fn modelled(&self, address: *const u64) -> Option<&AtomicU64> {
        let word = MODELLED.iter().position(|&slot| self.request_address(slot).cast_const() == address);
        word.map(|i| &self.request_words[i]).or(core::ptr::eq(address, &BUFFER).then_some(&self.buffer))
    }
}

impl RingMemory for HostMemory {
    fn load(&self, _slot: usize) -> PacketWord {
        unreachable!("the host only writes its request ring")
    }

    fn store(&self, slot: usize, word: PacketWord) {
        match self.modelled(self.request_address(slot)) {
            Some(modelled) => modelled.store(word.0, Relaxed),
            // SAFETY: the address is in the mailbox, and loom runs one thread at a time.
            None => unsafe { self.request_address(slot).write(word.0) },
        }
    }

    fn fence(&self, order: Ordering) {
        assert_eq!(order, Release);
        if WEAKENED.get() != Some(Side::Host) {
            fence(order);
        }
    }
}

/// It leads to the memory of the current run.
#[derive(Clone, Default)]
struct ModelBus(Rc<RefCell<Option<Rc<HostMemory>>>>);

impl Bus for ModelBus {
    unsafe fn load(&mut self, from: *const u64, acquires: bool) -> u64 {
        let memory = self.0.borrow().clone().expect("a run has memory");
        let Some(word) = memory.modelled(from) else {
            // SAFETY: the device reads only valid words, and loom runs one thread at a time.
            return unsafe { from.read() };
        };
        if let Some(&(_, last)) = memory.reads.borrow().iter().filter(|(at, _)| *at == from).nth(FRESH_READS - 1) {
            return last;
        }
        let value = word.load(if acquires && WEAKENED.get() != Some(Side::Device) { Acquire } else { Relaxed });
        memory.reads.borrow_mut().push((from, value));
        value
    }

    unsafe fn store(&mut self, to: *mut u64, word: u64) {
        // SAFETY: the device writes only valid words, and loom runs one thread at a time.
        unsafe { to.write(word) }
    }

    fn fence(&mut self) {
        if WEAKENED.get() != Some(Side::Device) {
            fence(AcqRel);
        }
    }

    fn acquire(&mut self) {
        if WEAKENED.get() != Some(Side::Device) {
            fence(Acquire);
        }
    }
}

/// A device, and the memory that every run uses again.
struct Bench {
    machine: Machine,
    bus: ModelBus,
    mailbox: Box<ServiceMailbox>,
    control_block: Box<ControlBlock>,
    saved: Vec<Chunk>,
    /// The flags of each lease.
    watch: u64,
}

thread_local!(static BENCH: Cell<Option<Bench>> = const { Cell::new(None) });

impl Bench {
    fn new<S: Dispatch>(watch: u64) -> Self {
        let bus = ModelBus::default();
        let machine = Machine::new(&S::MANIFEST, 0, None, Box::new(bus.clone()), fault::raise_for_simulator).unwrap();
        // SAFETY: both are all numbers.
        let (mailbox, control_block) = unsafe { (Box::new_zeroed().assume_init(), Box::new_zeroed().assume_init()) };
        Self { machine, bus, mailbox, control_block, saved: std::vec![Chunk(0); 1024], watch }
    }

    /// Runs a first lease beside a host that sends one request, and gives the reply if the lease took that.
    fn race<S: Dispatch>(&mut self) -> Option<[u32; 2]> {
        self.mailbox.signals.command = LEAVE;
        self.mailbox.rings[0].requests.0[..LINE_WORDS].fill(PacketWord(0));
        self.mailbox.rings[0].replies.0[..LINE_WORDS].fill(PacketWord(0));
        let mailbox = &raw mut *self.mailbox;
        let memory = Rc::new(HostMemory {
            mailbox,
            request_words: Default::default(),
            buffer: AtomicU64::new(0),
            reads: RefCell::default(),
        });
        self.bus.0.replace(Some(memory.clone()));
        let host = loom::thread::spawn(move || {
            memory.buffer.store(1, Relaxed);
            let span = Span { address: &raw const BUFFER as u64, len: 1 };
            let request = [bytemuck::bytes_of(&span), bytemuck::bytes_of(&VALUES)].concat();
            PacketWriter::default().send(&*memory, 0, 9, 0, &request);
        });
        let lease = LeaseParams {
            mailbox: mailbox as u64,
            saved: self.saved.as_mut_ptr() as u64,
            on_chip: S::MANIFEST.on_chip as u64,
            control_block: &raw mut *self.control_block as u64,
            watch: self.watch,
            ..bytemuck::Zeroable::zeroed()
        };
        // SAFETY: the machine is this service's, and the lease's memory is as large as its manifest says.
        unsafe { self.machine.run(run::<S>, lease) }.unwrap();
        host.join().unwrap();
        self.bus.0.take();
        assert_eq!(self.mailbox.fault.raised, 0, "the lease panicked");

        let replies: [_; RING_WORDS] = self.mailbox.rings[0].replies.0.map(|word| word.0.into());
        let mut reply = [0; 2];
        PacketReader::default().try_receive(&replies, bytemuck::bytes_of_mut(&mut reply)).map(|_| reply)
    }
}

/// Explores every run, and returns in how many the request was served.
fn explore<S: Dispatch>(watch: u64, weakened: Option<Side>) -> usize {
    thread_local!(static SERVED: Cell<usize> = const { Cell::new(0) });
    WEAKENED.set(weakened);
    BENCH.set(Some(Bench::new::<S>(watch)));
    loom::model(|| {
        let device = loom::thread::Builder::new().stack_size(1 << 17).spawn(|| {
            let mut bench = BENCH.take().expect("the last run put it back");
            let reply = bench.race::<S>();
            BENCH.set(Some(bench));
            reply
        });
        if let Some(reply) = device.unwrap().join().unwrap() {
            assert!(reply == [VALUES[3], 1], "the model is broken by {reply:?}");
            SERVED.set(SERVED.get() + 1);
        }
    });
    SERVED.take()
}

fn check<S: Dispatch>(watch: u64) {
    assert!(explore::<S>(watch, None) > 0, "no run served the request");
    for side in [Side::Host, Side::Device] {
        let failure =
            panic::catch_unwind(|| explore::<S>(watch, Some(side))).expect_err("it passed with a relaxed ordering");
        assert!(
            failure.downcast_ref::<String>().is_some_and(|message| message.contains("the model is broken")),
            "{side:?}"
        );
    }
}

#[test]
fn a_handler_gets_its_whole_request_and_sees_its_buffer() {
    check::<WithHandler>(0);
}

#[test]
fn a_flow_gets_its_whole_request_and_sees_its_buffer_with_no_fence() {
    check::<WithFlow>(0);
}

#[test]
fn overlapped_polls_bring_a_handler_its_whole_request_and_its_buffer() {
    check::<WithHandler>(LeaseParams::OVERLAPS);
}

#[test]
fn overlapped_polls_bring_a_flow_its_whole_request_and_its_buffer() {
    check::<WithFlow>(LeaseParams::OVERLAPS);
}
