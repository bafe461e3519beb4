//! The hardware layer on the CPU. `ptx.rs` documents each function.

mod arithmetic;
mod check;
mod link;
mod linked;
mod machine;
mod panics;
mod stacks;
mod turns;

use core::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};
use std::sync::LazyLock;
use std::time::Instant;

use dwell_shared::mailbox::Mailbox;
pub use dwell_shared::relaxed::{load as racy_load, store as racy_store};

pub use self::arithmetic::*;
pub use self::check::{access, collective, finished, launched, running, taken};
use self::link::Link;
use self::machine::{Wait, current};
use super::{Chunk, Fold, Grid};
use crate::WARP;

pub fn lane() -> usize {
    current().lane.get()
}

pub fn block() -> usize {
    current().block.get()
}

pub fn barrier() {
    current().suspend(Wait::Block);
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

pub fn cycles() -> u32 {
    now() as u32
}

pub fn wait_cycles(_start: u32, _count: u32) {}

/// Lets the other warps and blocks run.
pub fn idle(polls: u32) {
    current().suspend(Wait::Idle(polls));
}

/// A kernel that takes a [`Grid`].
pub type GridEntry = unsafe fn(Grid);

pub unsafe fn launch_grid(entry: GridEntry, lanes: usize, on_chip: usize, grid: Grid, _words: usize) -> bool {
    stacks::ensure_headroom();
    current().grids.borrow_mut().push_back(machine::Launch { entry, lanes, on_chip, grid, started: 0 });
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

pub fn begin() {}

pub fn exit() -> ! {
    current().suspend(Wait::Exited);
    unreachable!("a lane that has exited is never resumed")
}

/// The raw layer is the host's too, and the host reaches its own memory directly.
fn on_link<T>(access: impl FnOnce(&mut Link) -> T) -> T {
    if !machine::in_lane() {
        return access(&mut Link::default());
    }
    stacks::ensure_headroom();
    access(&mut current().link.borrow_mut())
}

pub fn device_fence() {}

pub unsafe fn device_acquire(from: *const u64) -> u64 {
    // SAFETY: the caller vouches for the address, and lanes take turns.
    unsafe { *from }
}

pub unsafe fn device_store_pair(to: *mut u64, words: [u64; 2]) {
    // SAFETY: as above.
    unsafe { to.cast::<[u64; 2]>().write(words) }
}

pub unsafe fn device_increment(to: *mut u64) {
    // SAFETY: as above.
    unsafe { *to += 1 }
}

pub fn bus_fence() {
    on_link(Link::fence);
}

pub fn bus_total_fence() {
    bus_fence();
    core::sync::atomic::fence(core::sync::atomic::Ordering::SeqCst);
    on_link(Link::catch_up);
}

pub unsafe fn bus_load(from: *const u64) -> u64 {
    // SAFETY: the caller vouches for the address.
    on_link(|link| unsafe { link.load(from, false) })
}

pub unsafe fn bus_load_if(wanted: bool, from: *const u64, acquires: bool) -> u64 {
    // SAFETY: the caller vouches for the address.
    if wanted { on_link(|link| unsafe { link.load(from, acquires) }) } else { 0 }
}

pub unsafe fn bus_load_half(from: *const u32) -> u32 {
    // SAFETY: the caller vouches for the whole word.
    (unsafe { bus_load(from.map_addr(|address| address & !7).cast()) } >> (from.addr() % 8 * 8)) as u32
}

pub unsafe fn bus_store(to: *mut u64, word: u64) {
    // SAFETY: the caller vouches for the address.
    on_link(|link| unsafe { link.store(to, word) })
}

/// Whether a lane reaches this word over the simulated bus. The bus keeps addresses, so it must not get one on a stack.
fn crosses_bus(word: *const u64) -> bool {
    machine::in_lane() && word.addr().wrapping_sub(current().mailbox.get().addr()) < size_of::<Mailbox>()
}

pub unsafe fn raw_load(from: *const u64) -> u64 {
    if machine::in_lane() {
        current().count_access();
    }
    // SAFETY: the caller vouches for the address, and a mailbox outlives its machine's leases.
    unsafe { if crosses_bus(from) { bus_load(from) } else { racy_load(from) } }
}

pub unsafe fn raw_store(to: *mut u64, word: u64) {
    // SAFETY: the caller vouches for the address, and a mailbox outlives its machine's leases.
    unsafe { if crosses_bus(to) { bus_store(to, word) } else { racy_store(to, word) } }
}

// Another service runs on another thread, and may share the element.
pub unsafe fn add_f32(to: *mut f32, value: f32) -> f32 {
    let add = |bits| (f32::from_bits(bits) + value).to_bits();
    // SAFETY: the caller vouches for the address.
    f32::from_bits(unsafe { AtomicU32::from_ptr(to.cast()) }.update(Relaxed, Relaxed, add))
}

pub unsafe fn add_f64(to: *mut f64, value: f64) -> f64 {
    let add = |bits| (f64::from_bits(bits) + value).to_bits();
    // SAFETY: the caller vouches for the address.
    f64::from_bits(unsafe { AtomicU64::from_ptr(to.cast()) }.update(Relaxed, Relaxed, add))
}

pub unsafe fn fetch(to: *mut Chunk, from: *const Chunk) {
    // SAFETY: the caller vouches for both addresses.
    unsafe { to.write(from.read()) }
}

pub use fetch as stash;

pub fn await_fetches() {}

#[allow(missing_docs, reason = "only the host library uses these")]
pub mod exports {
    pub use linkme;

    pub use super::linked::{EXPORTS_SYMBOL, Export, Exports, Linked, Registered};

    #[linkme::distributed_slice]
    pub static LINKED_SERVICES: [Registered];

    /// The texts of the log sites that are compiled into this program.
    #[linkme::distributed_slice]
    pub static LINKED_SITES: [&'static str];
}

/// Gives the key of a log site with this text, and makes the text known to the simulator.
#[doc(hidden)]
#[macro_export]
macro_rules! __log_site {
    ($text:expr) => {{
        #[$crate::__private::linkme::distributed_slice($crate::__private::LINKED_SITES)]
        #[linkme(crate = $crate::__private::linkme)]
        static SITE: &str = $text;
        const { $crate::__private::Site::key($text) }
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
