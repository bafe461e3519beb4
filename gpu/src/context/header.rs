//! The header of a block's on-chip memory, and the parts of it that any lane may use.

use core::cell::{Cell, UnsafeCell};

use dwell_shared::journal::JournalCursor;
use dwell_shared::mailbox::{INIT, LeaseParams, MAX_CLIENTS};
use dwell_shared::ring::Position;

use super::control_block::ControlBlockRef;
use super::mailbox::MailboxRef;
use super::on_chip::{self, Volatile, field};
use super::pacer::Pacer;
use crate::hardware::atomic::AtomicU32;
use crate::primitives::GridParams;

/// What the runtime knows of a block. Each field's comment starts with who writes it.
///
/// A hand-off saves it whole, and an upgrade hands it to code from any release. So its layout is part of wire version 1, and
/// a test below pins it.
#[repr(C, align(16))]
pub struct SavedHeader {
    /// Set-up. It is seldom read, so it takes offset 0, which `hardware::begin` does not speed up.
    pub(super) mailbox: Cell<MailboxRef>,
    /// Set-up: the saved copy of this header, or null in a grid. A type that points to itself would overflow the stack of
    /// Rust-CUDA's compiler.
    pub(super) saved: Cell<*mut ()>,
    /// The endpoint. A worker writes only the method, for a fault's report.
    pub(super) request: Cell<CurrentRequest>,
    /// The endpoint.
    pub(super) pacer: Cell<Pacer>,
    /// Any lane, atomically: not 0 once a lane has panicked.
    pub(super) faulted: Cell<u32>,
    /// The first lane, in a collective: where the pool's unused part starts.
    pool_used: Cell<u32>,
    /// Set-up: where the pool ends.
    pool_limit: Cell<u32>,
    /// Any lane, atomically: with `odd_arrivals`, the counts by which lanes check that they have converged.
    even_arrivals: Cell<u32>,
    /// The endpoint, or a worker: when this lease runs out.
    pub(super) deadline: Cell<u64>,
    /// The endpoint: when the previous lease stopped serving.
    pub(super) left_at: Cell<u64>,
    /// Set-up.
    pub(super) control_block: Cell<Option<ControlBlockRef>>,
    /// Set-up: how many worker blocks the service has.
    pub(super) workers: Cell<u32>,
    /// The endpoint: not 0 while a request waits for the scheduler's warp to come to the barrier.
    pub(super) request_waits: Cell<u32>,
    /// The scheduler: the method of the flow that is being polled plus one, or 0.
    pub(super) polled_method: Cell<u32>,
    /// Any lane, atomically.
    odd_arrivals: Cell<u32>,
    /// Set-up: the address of this header in the first lease.
    first_address: Cell<*mut ()>,
    /// The start of each lease: its `watch`.
    watch: Cell<u32>,
    /// The first lane, in a collective: the offset of the pool's first free stretch, or 0.
    first_free: Cell<u32>,
    /// The profiler: when the current request started.
    pub(super) started_at: Cell<u64>,
    /// Any lane, atomically. A service that has a control block keeps the log's cursor there instead.
    pub(super) journals: [UnsafeCell<JournalCursor>; 2],
    /// The endpoint.
    pub(super) events: Cell<EventCounts>,
    /// The endpoint: where each client's next request starts.
    pub(super) request_cursors: [Cell<Position>; MAX_CLIENTS],
    /// The endpoint during a request, and the scheduler between requests: where each client's next reply starts.
    pub(super) reply_cursors: [Cell<Position>; MAX_CLIENTS],
}

/// The offsets of the fields that the host reads in a saved copy.
#[cfg(not(target_os = "cuda"))]
impl SavedHeader {
    pub const POOL_USED: usize = core::mem::offset_of!(Self, pool_used);
    pub const FIRST_FREE: usize = core::mem::offset_of!(Self, first_free);
    pub const REQUEST_CURSORS: usize = core::mem::offset_of!(Self, request_cursors);
    pub const REPLY_CURSORS: usize = core::mem::offset_of!(Self, reply_cursors);
}

/// The request being served, or else the last one.
#[derive(Clone, Copy)]
#[repr(C, align(16))]
pub struct CurrentRequest {
    /// Its method, [`INIT`] or [`LEAVING`].
    pub method: u32,
    pub bytes: u32,
    pub id: u32,
    pub client: u16,
    pub unused: u16,
}

/// Stands for "the lease is over" where a method's number is expected.
pub const LEAVING: u32 = u32::MAX - 1;

/// The device's end of the event ring.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct EventCounts {
    pub written: u64,
    pub lost: u64,
    /// What the host had taken when it was last asked.
    pub taken: u64,
    /// `taken` plus one at the last wait that ran out. There is no second wait until the host reads on.
    pub stalled: u64,
}

#[inline(always)]
pub(super) fn header() -> &'static SavedHeader {
    // SAFETY: every block's on-chip memory starts with room for a header, which lasts as long as its lanes. All the fields
    // are cells, and each kernel sets them up before anything reads them.
    unsafe { &*on_chip::at(0) }
}

/// Sets up the header in a service's first lease, with the pool starting at `pool`.
///
/// # Safety
///
/// The header must be all zeros, and this lane's alone until a barrier. The lease's addresses must be valid.
#[inline(always)]
pub unsafe fn set_up(lease: &LeaseParams, pool: usize) {
    let header = header();
    // SAFETY: the lease has the address of a mailbox.
    header.mailbox.set(unsafe { MailboxRef::new(lease.mailbox) });
    header.saved.set(lease.saved as *mut ());
    field!(&header.request, method).set(INIT);
    header.pool_used.set(pool as u32);
    header.pool_limit.set(lease.on_chip as u32);
    header.watch.set(lease.watch as u32);
    // SAFETY: the lease has the address of a control block, or 0.
    header.control_block.set(unsafe { ControlBlockRef::new(lease.control_block) });
    header.workers.set(lease.workers as u32);
    header.first_address.set(on_chip::at(0));
}

/// Sets up the fields that a grid's block uses. Its pool, at `pool`, is empty.
///
/// # Safety
///
/// The header must be this lane's alone until a barrier, and the grid's addresses must be valid.
#[inline(always)]
pub unsafe fn set_up_grid(grid: &GridParams, pool: usize) {
    let header = header();
    // SAFETY: the grid has the address of a mailbox.
    header.mailbox.set(unsafe { MailboxRef::new(grid.mailbox) });
    header.saved.set(core::ptr::null_mut());
    // SAFETY: the grid has the address of a control block.
    header.control_block.set(unsafe { ControlBlockRef::new(grid.control_block) });
    header.faulted.set(0);
    header.even_arrivals.set(0);
    header.odd_arrivals.set(0);
    header.workers.set(0);
    header.pool_used.set(pool as u32);
    header.pool_limit.set(pool as u32);
    header.first_free.set(0);
    field!(&header.request, method).set(grid.task.name);
    header.polled_method.set(0);
    header.watch.set(grid.watch);
}

/// Takes over a new lease's `watch`. Other lanes may read it meanwhile, and see either.
#[inline(always)]
pub fn set_watch(lease: &LeaseParams) {
    header().watch.set_volatile(lease.watch as u32);
}

/// Whether on-chip memory is at another address than in the first lease.
#[inline(always)]
pub fn has_moved() -> bool {
    header().first_address.get() != on_chip::at(0)
}

/// The address of the device memory in which this block saves its state.
#[inline(always)]
pub fn saved_address() -> u64 {
    header().saved.get_volatile() as u64
}

#[inline(always)]
pub fn mailbox() -> MailboxRef {
    header().mailbox.get()
}

/// Only a service with flows or children has one.
#[inline(always)]
pub fn control_block() -> Option<ControlBlockRef> {
    header().control_block.get()
}

/// How many worker blocks the service has. A grid's block sees 0.
#[inline(always)]
pub fn workers() -> u32 {
    header().workers.get()
}

/// When this lease runs out, on the device's clock.
#[inline(always)]
pub fn deadline() -> u64 {
    header().deadline.get()
}

/// The same, read afresh, as [`Volatile`] explains.
#[inline(always)]
pub fn deadline_volatile() -> u64 {
    header().deadline.get_volatile()
}

/// The low half of [`LeaseParams::watch`].
#[inline(always)]
pub fn watch() -> u64 {
    header().watch.get().into()
}

/// The most verbose level to log. A lane can ask before the barrier that follows [`set_watch`].
#[inline(always)]
pub fn log_level() -> u32 {
    header().watch.get_volatile() & LeaseParams::LEVEL as u32
}

/// Whether a lane of this block has panicked.
#[inline(always)]
pub fn has_faulted() -> bool {
    header().faulted.get_volatile() != 0
}

/// One of the two counts by which lanes check that they have converged. Both are zero between requests.
#[inline(always)]
pub fn arrivals(odd: bool) -> &'static AtomicU32 {
    let count = if odd { &header().odd_arrivals } else { &header().even_arrivals };
    // SAFETY: after set-up, every access to the count is atomic or volatile.
    unsafe { AtomicU32::from_ptr(count.as_ptr()) }
}

/// Whether one of those counts is 0. A barrier must have followed this lane's arrival.
///
/// The read is plain, since ptxas slows every loop of a kernel that reports a fault on the strength of a volatile one. It
/// races only if lanes have diverged, and then any value will do.
#[inline(always)]
pub fn have_all_arrived(arrivals: &AtomicU32) -> bool {
    // SAFETY: the reference is valid, and the barrier has ordered the arrivals of all lanes that are in step with this one.
    unsafe { arrivals.as_ptr().read() == 0 }
}

/// Where the pool's unused end starts, and where its first free stretch before that does.
#[inline(always)]
pub(super) fn pool_marks() -> (&'static Cell<u32>, &'static Cell<u32>) {
    (&header().pool_used, &header().first_free)
}

/// The offset at which the pool ends.
#[inline(always)]
pub fn pool_limit() -> u32 {
    header().pool_limit.get()
}

#[cfg(test)]
mod tests {
    use super::on_chip::layout;
    use super::*;

    #[test]
    fn the_header_keeps_the_layout_of_wire_version_1() {
        assert_eq!(
            layout!(SavedHeader:
                mailbox saved request pacer faulted pool_used pool_limit deadline left_at control_block workers
                request_waits polled_method first_address watch first_free started_at journals events request_cursors reply_cursors
            ),
            [0, 8, 16, 32, 48, 52, 56, 64, 72, 80, 88, 92, 96, 104, 112, 116, 120, 128, 176, 208, 336, 464]
        );
        assert_eq!(layout!(CurrentRequest: method bytes id client), [0, 4, 8, 12, 16]);
        assert_eq!(layout!(Pacer: misses delay replied_at), [0, 4, 8, 16]);
        assert_eq!(layout!(JournalCursor: written taken lost), [0, 8, 16, 24]);
        assert_eq!(layout!(EventCounts: written lost taken stalled), [0, 8, 16, 24, 32]);
    }
}
