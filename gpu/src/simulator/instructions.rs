//! The hardware layer on the CPU. `hardware/ptx.rs` documents each function.

use core::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};
use std::sync::LazyLock;
use std::time::Instant;

use dwell_shared::mailbox::ServiceMailbox;
pub use dwell_shared::relaxed::{load as racy_load, store as racy_store};

pub use super::arithmetic::*;
use super::bus::{Bus, SimulatedBus};
pub use super::check::{access, collective, finished, launched, running, taken};
use super::stacks;
pub use super::state::GridEntry;
use super::state::{PendingGrid, Suspension, current, in_lane};
pub use super::teams::{broadcasts, entered_step, passed_step, saw_signals, signalled, still_waits};
use crate::primitives::{BufferUse, Chunk, Fold, GridParams, WARP};

pub fn lane() -> usize {
    current().lane.get()
}

pub fn block() -> usize {
    current().block.get()
}

pub fn barrier() {
    current().suspend(Suspension::Block);
}

pub fn warp_barrier() {
    current().exchange(0);
}

pub fn shuffle(value: u32, from: usize) -> u32 {
    current().exchange(value)[from % WARP].get()
}

pub fn ballot(yes: bool) -> u32 {
    current().exchange(yes.into()).iter().rev().fold(0, |bits, vote| bits << 1 | vote.get())
}

pub fn fold(fold: Fold, value: u32) -> Option<u32> {
    let values = current().exchange(value).iter().map(|value| value.get());
    match fold {
        Fold::Sum => values.reduce(u32::wrapping_add),
        Fold::Min => values.min(),
        Fold::Max => values.max(),
    }
}

pub fn now() -> u64 {
    static EPOCH: LazyLock<Instant> = LazyLock::new(Instant::now);
    EPOCH.elapsed().as_nanos() as u64
}

/// Simulated lanes are slow, and so is their clock.
pub fn cycles() -> u32 {
    (now() >> 6) as u32
}

pub fn wait_cycles(_start: u32, _count: u32) -> u32 {
    cycles()
}

/// Lets the other warps and blocks run.
pub fn idle(polls: u32) {
    current().suspend(Suspension::Idle(polls));
}

pub unsafe fn launch_grid(entry: GridEntry, lanes: usize, on_chip: usize, params: GridParams, _words: usize) -> bool {
    stacks::ensure_headroom();
    current().grids.borrow_mut().push_back(PendingGrid { entry, lanes, on_chip, params, started: 0 });
    true
}

/// Gives the [`GridEntry`] of a service's child grids.
#[doc(hidden)]
#[macro_export]
macro_rules! __grid_entry {
    ($service:ty, $entry:literal) => {
        $crate::__private::run_grid::<$service> as $crate::__private::GridEntry
    };
}

pub fn on_chip() -> *mut u8 {
    current().on_chip.get()
}

pub use on_chip as on_chip_arrays;

pub fn in_buffer(address: u64) -> *mut u8 {
    address as *mut u8
}

pub fn begin() {}

pub fn may_have_used_arrays() -> bool {
    true
}

pub fn count_buffer_use() {}

pub fn buffer_use() -> BufferUse {
    BufferUse::WRITTEN
}

pub fn hoist_nothing() {}

pub fn keep_rolled() {}

pub fn exit() -> ! {
    current().suspend(Suspension::Exited);
    unreachable!("a lane that has exited is never resumed")
}

/// The raw layer is the host's too, and the host reaches its own memory directly.
fn on_bus<T>(access: impl FnOnce(&mut dyn Bus) -> T) -> T {
    if !in_lane() {
        return access(&mut SimulatedBus::default());
    }
    stacks::ensure_headroom();
    access(&mut **current().bus.borrow_mut())
}

pub fn device_fence() {}

pub fn block_fence() {}

pub unsafe fn device_acquire(from: *const u64) -> u64 {
    // SAFETY: the address is a valid, aligned word of device memory, and only one lane runs at a time.
    unsafe { *from }
}

pub unsafe fn device_load_pair(from: *const u64) -> [u64; 2] {
    // SAFETY: the address is a valid, aligned pair of words of device memory, and only one lane runs at a time.
    unsafe { from.cast::<[u64; 2]>().read() }
}

pub unsafe fn device_load_pair_if(wanted: bool, from: *const u64, instead: u64) -> [u64; 2] {
    // SAFETY: the address is a valid, aligned pair of words of device memory.
    if wanted { unsafe { device_load_pair(from) } } else { [instead; 2] }
}

pub unsafe fn device_store_pair(to: *mut u64, words: [u64; 2]) {
    // SAFETY: the address is a valid, aligned pair of words of device memory, and only one lane runs at a time.
    unsafe { to.cast::<[u64; 2]>().write(words) }
}

pub use device_acquire as device_load;

pub unsafe fn device_store(to: *mut u64, word: u64) {
    // SAFETY: the address is a valid, aligned word of device memory, and only one lane runs at a time.
    unsafe { *to = word }
}

pub unsafe fn device_add(to: *mut u64, amount: u64) {
    // SAFETY: the address is a valid, aligned word of device memory, and only one lane runs at a time.
    unsafe { *to = (*to).wrapping_add(amount) }
}

pub fn bus_fence() {
    on_bus(|bus| bus.fence());
}

pub fn bus_total_fence() {
    bus_fence();
    core::sync::atomic::fence(core::sync::atomic::Ordering::SeqCst);
    on_bus(|bus| bus.catch_up());
}

pub unsafe fn bus_load(from: *const u64) -> u64 {
    // SAFETY: the address is a valid, aligned word of host memory, as the bus requires.
    on_bus(|bus| unsafe { bus.load(from, false) })
}

pub unsafe fn bus_load_if(wanted: bool, from: *const u64, acquires: bool) -> u64 {
    // SAFETY: if it is wanted, the address is a valid, aligned word of host memory, as the bus requires.
    if wanted { on_bus(|bus| unsafe { bus.load(from, acquires) }) } else { 0 }
}

pub unsafe fn bus_load_pair(from: *const u64) -> [u64; 2] {
    // SAFETY: the address is a valid, aligned pair of words of host memory.
    unsafe { [bus_load(from), bus_load(from.add(1))] }
}

pub unsafe fn bus_load_half(from: *const u32) -> u32 {
    // SAFETY: the aligned word that holds this half is valid host memory.
    (unsafe { bus_load(from.map_addr(|address| address & !7).cast()) } >> (from.addr() % 8 * 8)) as u32
}

pub unsafe fn bus_store(to: *mut u64, word: u64) {
    // SAFETY: the address is a valid, aligned word of host memory, as the bus requires.
    on_bus(|bus| unsafe { bus.store(to, word) })
}

/// Whether a lane reaches this word over the simulated bus. The bus keeps addresses, so it must not get one on a stack.
fn crosses_bus(word: *const u64) -> bool {
    in_lane() && word.addr().wrapping_sub(current().mailbox.get().addr()) < size_of::<ServiceMailbox>()
}

pub unsafe fn raw_load(from: *const u64) -> u64 {
    if in_lane() {
        current().count_access();
    }
    // SAFETY: the address is a valid, aligned word, and a mailbox outlives the stores that its bus holds back.
    unsafe { if crosses_bus(from) { bus_load(from) } else { racy_load(from) } }
}

pub unsafe fn raw_store(to: *mut u64, word: u64) {
    // SAFETY: the address is a valid, aligned word, and a mailbox outlives the stores that its bus holds back.
    unsafe { if crosses_bus(to) { bus_store(to, word) } else { racy_store(to, word) } }
}

// Another service runs on another thread, and may share the element.
pub unsafe fn add_f32(to: *mut f32, value: f32) -> f32 {
    let add = |bits| (f32::from_bits(bits) + value).to_bits();
    // SAFETY: `to` is a valid, aligned element of cells, with the size and alignment of the atomic.
    f32::from_bits(unsafe { AtomicU32::from_ptr(to.cast()) }.update(Relaxed, Relaxed, add))
}

pub unsafe fn add_f64(to: *mut f64, value: f64) -> f64 {
    let add = |bits| (f64::from_bits(bits) + value).to_bits();
    // SAFETY: `to` is a valid, aligned element of cells, with the size and alignment of the atomic.
    f64::from_bits(unsafe { AtomicU64::from_ptr(to.cast()) }.update(Relaxed, Relaxed, add))
}

pub unsafe fn fetch(to: *mut Chunk, from: *const Chunk) {
    // SAFETY: both addresses are valid, aligned chunks, one on chip and one in device memory.
    unsafe { to.write(from.read()) }
}

pub use fetch as stash;

pub fn has_fetches() -> bool {
    true
}

pub unsafe fn fetch_from_host_if(wanted: bool, to: *mut Chunk, from: *const u64) {
    if wanted {
        // SAFETY: the addresses are a valid chunk on chip, and a valid, aligned pair of words of host memory.
        unsafe { to.cast::<[u64; 2]>().write(bus_load_pair(from)) }
    }
}

pub unsafe fn acquire_landed(_word: *const u32) {
    on_bus(|bus| bus.acquire());
}

pub fn commit_fetches() {}

pub fn await_older_fetches<const LEFT: usize>() {}

pub fn await_fetches() {}

pub unsafe fn fetch_bytes(to: *mut Chunk, from: *const u8, bytes: u32, lane: u32, _lanes: u32) {
    if lane == 0 {
        // SAFETY: the bytes are valid, and so are the chunks on chip that they fall in.
        unsafe { to.cast::<u8>().add(from.addr() % size_of::<Chunk>()).copy_from_nonoverlapping(from, bytes as usize) }
    }
}

pub fn has_bulk_copies() -> bool {
    false
}

pub unsafe fn open_bulk_barrier(_barrier: *mut u64) {}

pub use open_bulk_barrier as close_bulk_barrier;

pub unsafe fn fetch_in_bulk(_to: *mut Chunk, _from: *const u8, _bytes: u32, _barrier: *mut u64) {}

pub unsafe fn has_bulk_landed(_barrier: *mut u64, _parity: u32) -> bool {
    true
}

/// What the macros below expand to.
pub mod exports {
    pub use linkme;
}

/// Gives the key of a log site with this text, and makes the text known to the simulator.
#[doc(hidden)]
#[macro_export]
macro_rules! __log_site {
    ($text:expr) => {{
        #[$crate::__private::linkme::distributed_slice($crate::__private::LINKED_SITES)]
        #[linkme(crate = $crate::__private::linkme)]
        static SITE: &str = $text;
        const { $crate::__private::LogSite::key($text) }
    }};
}

/// Makes a service known to the simulator.
#[doc(hidden)]
#[macro_export]
macro_rules! __entry {
    ($service:ty, $entry:literal) => {
        const _: () = {
            #[$crate::__private::linkme::distributed_slice($crate::__private::LINKED_SERVICES)]
            #[linkme(crate = $crate::__private::linkme)]
            static SERVICE: $crate::__private::Registered = $crate::__private::Registered::of::<$service>();
        };
    };
}
