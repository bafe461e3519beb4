//! Role tokens: the right to write one part of the block context.
//!
//! | Role | Held by | While |
//! |---|---|---|
//! | [`EndpointRole`] | The supervisor's first warp, and during a request all its lanes | It serves |
//! | [`SchedulerRole`] | The supervisor's second warp between requests, or one lane as a flow starts or is cancelled | It has flows |
//! | [`WorkerRole`] | A worker's lanes | It works |
//!
//! A token has no size. The loops in `kernel` make one with `unsafe`, at the place where a barrier hands the role over, and
//! all that they call takes it as an argument. Within a role, either one lane writes and a barrier comes before the others
//! read, or every lane of a warp writes the same value.

use core::cell::Cell;

use dwell_shared::mailbox::MAX_CLIENTS;
use dwell_shared::ring::Position;

use super::control_block::ControlBlockRef;
use super::header::{CurrentRequest, EventCounts, header};
use super::on_chip::{Volatile, field};
use super::pacer::Pacer;

/// The right to take requests, and to send replies and events.
#[derive(Clone, Copy)]
pub struct EndpointRole(());

impl EndpointRole {
    /// Takes the role.
    ///
    /// # Safety
    ///
    /// The lane must be of the supervisor's block, in a lease whose header has been set up or restored.
    #[inline(always)]
    pub unsafe fn assume() -> Self {
        Self(())
    }

    /// The request that is being served.
    #[inline(always)]
    pub fn request(self) -> &'static Cell<CurrentRequest> {
        &header().request
    }

    /// When the poller should next read the request rings.
    #[inline(always)]
    pub fn pacer(self) -> &'static Cell<Pacer> {
        &header().pacer
    }

    /// Where a client's next request starts.
    #[inline(always)]
    pub fn request_cursor(self, client: u32) -> &'static Cell<Position> {
        &header().request_cursors[client as usize % MAX_CLIENTS]
    }

    /// Where a client's next reply starts.
    #[inline(always)]
    pub fn reply_cursor(self, client: u32) -> &'static Cell<Position> {
        &header().reply_cursors[client as usize % MAX_CLIENTS]
    }

    /// How many events have been written and lost.
    #[inline(always)]
    pub fn events(self) -> &'static Cell<EventCounts> {
        &header().events
    }

    /// Sets when the lease ends, on the device's clock.
    #[inline(always)]
    pub fn set_deadline(self, deadline: u64) {
        header().deadline.set(deadline);
    }

    /// When the previous lease stopped serving.
    #[inline(always)]
    pub fn left_at(self) -> &'static Cell<u64> {
        &header().left_at
    }

    /// Asks the scheduler's warp to come to the barrier, or takes that back.
    #[inline(always)]
    pub fn set_request_waits(self, waits: bool) {
        header().request_waits.set_volatile(waits.into());
    }

    /// Only the first lane may use the result.
    #[inline(always)]
    pub fn profiler(self) -> ProfilerRole {
        ProfilerRole(())
    }
}

/// The right to run flows and launch children. `flow/state.rs` gives it the scheduler's state.
#[derive(Clone, Copy)]
pub struct SchedulerRole(());

impl SchedulerRole {
    /// Takes the role.
    ///
    /// # Safety
    ///
    /// The lane must be of the supervisor's block, in a service with flows or children. Until the next barrier, no lane
    /// outside its warp may run a handler or hold this role.
    #[inline(always)]
    pub unsafe fn assume() -> Self {
        Self(())
    }

    /// Reads the address afresh, as [`Volatile`] explains.
    #[inline(always)]
    pub fn control_block_volatile(self) -> ControlBlockRef {
        // SAFETY: a service with flows or children has a control block.
        unsafe { header().control_block.get_volatile().unwrap_unchecked() }
    }

    #[inline(always)]
    pub fn control_block(self) -> ControlBlockRef {
        // SAFETY: a service with flows or children has a control block.
        unsafe { header().control_block.get().unwrap_unchecked() }
    }

    /// Reads the number of workers afresh, as [`Volatile`] explains.
    #[inline(always)]
    pub fn workers_volatile(self) -> u32 {
        header().workers.get_volatile()
    }

    /// Where a client's next reply starts.
    #[inline(always)]
    pub fn reply_cursor(self, client: u32) -> &'static Cell<Position> {
        &header().reply_cursors[client as usize % MAX_CLIENTS]
    }

    /// Whether the endpoint has a request that waits for this warp to come to the barrier.
    #[inline(always)]
    pub fn request_waits(self) -> bool {
        header().request_waits.get_volatile() != 0
    }

    /// Says which flow's method is running, for a fault's report.
    #[inline(always)]
    pub fn set_polled_method(self, method: Option<u32>) {
        header().polled_method.set(method.map_or(0, |method| method + 1));
    }

    /// Only the warp's first lane may use the result.
    #[inline(always)]
    pub fn profiler(self) -> ProfilerRole {
        ProfilerRole(())
    }
}

/// The right to count time. The endpoint has it during a request, and the scheduler between requests.
#[derive(Clone, Copy)]
pub struct ProfilerRole(());

impl ProfilerRole {
    /// When the current request started, or 0 once that has been counted.
    #[inline(always)]
    pub fn started_at(self) -> &'static Cell<u64> {
        &header().started_at
    }
}

/// The right to take tasks from the queue. `flow/worker_state.rs` gives it the worker's state.
#[derive(Clone, Copy)]
pub struct WorkerRole(());

impl WorkerRole {
    /// The lane must be of a worker's block, in a lease whose header has been set up or restored.
    #[inline(always)]
    pub unsafe fn assume() -> Self {
        Self(())
    }

    /// Sets when the lease ends, on the device's clock.
    #[inline(always)]
    pub fn set_deadline(self, deadline: u64) {
        header().deadline.set(deadline);
    }

    /// Says which task the worker runs, for a fault's report.
    #[inline(always)]
    pub fn set_task_name(self, name: u32) {
        field!(&header().request, method).set(name);
    }
}
