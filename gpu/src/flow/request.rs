//! The requests that concern flows: starting one, reading the arguments that only flows take, and cancelling one.
//!
//! These run during a call, when the scheduler's warp waits in the dispatch like any other. So any one lane can have its role.

use core::slice;

use dwell_shared::control_block::MAX_MESSAGE;
use dwell_shared::mailbox::LeaseParams;
use dwell_shared::packet::{CANCEL, EXPIRED, MAX_IDS, Span};

use super::callback::Callback;
use super::handle::Flow;
use super::ids::{FlowId, FlowSet};
use super::sender::Sender;
use super::state::{Asking, FUTURE_BYTES, FlowStage};
use super::{launch, teams, turn};
use crate::collectives::{array::Slice, block::Block};
use crate::context::on_chip::{self, field};
use crate::context::{self, SchedulerRole, UNPACED};
use crate::endpoint::call::Call;
use crate::hardware;
use crate::primitives::{Chunk, WARP};
use crate::service::Message;

/// Puts a new flow in a free record, and gives it its first turn. It replies later. `has_stashed` says that [`stash_slice`]
/// came before.
///
/// # Safety
///
/// `service` must be the running one, and `make` that of the call's method, which is a flow.
///
/// # Panics
///
/// If every flow's record is in use, which the host's count of flows prevents.
#[inline(always)]
pub unsafe fn start_flow<'a, S: 'a, F: Future>(
    call: Call<'a>,
    service: &S,
    block: &mut Block,
    has_buffers: bool,
    has_stashed: bool,
    make: impl FnOnce(Flow<'a, S>, &Call<'a>) -> F,
) {
    // `#[service]` has checked these at the user's own line.
    const { assert!(size_of::<F>() <= FUTURE_BYTES && align_of::<F>() <= 16 && size_of::<F::Output>() <= MAX_MESSAGE) };
    if hardware::lane() == 0 {
        // The flow keeps its own time, and has not replied yet.
        call.endpoint.profiler().started_at().set(0);
        field!(call.endpoint.pacer(), misses).set(UNPACED);
    }
    // A fence in the first warp would wait for its polls.
    if hardware::lane() == WARP {
        if has_buffers {
            call.acquire_for_flow();
        }
        // SAFETY: the service has flows, and its other lanes wait at the barrier below.
        let scheduler = unsafe { SchedulerRole::assume() };
        let schedule = scheduler.schedule();
        let request = call.endpoint.request().get();
        let live = schedule.live.get();
        let due = schedule.due.get();
        let Some(id) = FlowId::new(live.first_absent(), call.layout) else {
            panic!("the host sent more flows than the service runs at once")
        };
        let record = scheduler.record(id);
        record.request.set(request);
        record.stage.set(FlowStage::Running);
        // A handle that an earlier flow forgot may still hold a slot.
        record.held.set(0);
        record.is_private.set(!has_buffers);
        record.has_written.set(has_stashed);
        record.reply_bytes.set(size_of::<F::Output>() as u8);
        record.question.stage.set(Asking::No);
        if context::watch() & LeaseParams::TIMES != 0 {
            record.started_at.set(hardware::now());
        }
        schedule.live.set(live.union(FlowSet::only(id)));
        schedule.due.set(due.union(FlowSet::only(id)));
        // SAFETY: the record is this flow's until its reply, and the future fits it.
        unsafe {
            hardware::count_buffer_use();
            record.future.get().cast::<F>().write(make(Flow::new(scheduler, id), &call));
            turn::poll_future::<F>(record, core::ptr::from_ref(service).cast());
        }
        schedule.may_wait_in_turn.set(live.is_empty() && !(call.layout.has_teams && teams::is_running(scheduler)));
        schedule.reads_in_turn.set(0);
    }
    block.sync();
}

/// Copies the inline slice that ends a flow's request into device memory, with all lanes. [`start_flow`] must follow.
///
/// # Safety
///
/// The call's method must be a flow that has such a slice at this offset.
#[inline(always)]
pub unsafe fn stash_slice(call: &Call<'_>, block: &mut Block, offset: usize) {
    // SAFETY: the service has flows, and until the barrier below lanes only read the schedule.
    let scheduler = unsafe { SchedulerRole::assume() };
    let to = scheduler.control_block().inline_slice(scheduler.schedule().live.get().first_absent());
    let from = on_chip::at::<Chunk>(call.layout.request);
    let chunks = offset / size_of::<Chunk>()..(call.bytes() as usize).div_ceil(size_of::<Chunk>());
    // SAFETY: both places hold a whole request. The flow will get the first free record, whose place no block is reading.
    block.stride(chunks.len(), |i| unsafe { hardware::stash(to.add(chunks.start + i), from.add(chunks.start + i)) });
    hardware::barrier();
}

/// The copy that [`stash_slice`] made.
///
/// # Safety
///
/// `flow` must be the one that this call starts, with a slice of `T` at this offset.
#[inline(always)]
pub unsafe fn stashed_slice<'a, S, T: Message>(flow: Flow<'a, S>, call: &Call<'a>, offset: usize) -> Slice<'a, T> {
    let copy = flow.scheduler.control_block().inline_slice(flow.id.number());
    // SAFETY: the copy has the request's offsets, and stays until the flow's record is free.
    unsafe { Slice(slice::from_raw_parts(copy.byte_add(offset).cast(), call.slice::<T>(offset).len())) }
}

/// A closure on the host.
///
/// # Safety
///
/// `flow` must be the one that this call starts, with a callback of these types at this offset.
#[inline(always)]
pub unsafe fn callback<'a, S, Q: Message, A: Message>(
    flow: Flow<'a, S>,
    call: &Call<'a>,
    offset: usize,
) -> Callback<'a, Q, A> {
    // The host has zeroed its memory, which may have held another flow's answers.
    call.acquire_for_flow();
    // SAFETY: a callback travels as the span of its memory, which the host keeps until the reply.
    unsafe { Callback::new(flow.scheduler, flow.id, call.value::<Span>(offset).address) }
}

/// The flow's end of a stream.
///
/// # Safety
///
/// `flow` must be the one that this call starts, with a stream of `T` at this offset.
#[inline(always)]
pub unsafe fn sender<'a, S, T: Message>(flow: Flow<'a, S>, call: &Call<'a>, offset: usize) -> Sender<'a, T> {
    // The host has zeroed its memory, which may have held another stream's count.
    call.acquire_for_flow();
    // SAFETY: a stream travels as the span of its memory, which the host keeps until the reply.
    unsafe { Sender::new(flow.scheduler, flow.id, call.value::<Span>(offset).address) }
}

/// Answers a packet that is for no handler: a cancellation, or a request that has expired.
///
/// # Panics
///
/// If it is neither.
#[inline(always)]
pub fn serve_control(call: Call<'_>, block: &mut Block) {
    let cancels = call.layout.has_flows() && call.method() == u32::from(CANCEL);
    assert!(cancels || call.method() == u32::from(EXPIRED), "no such method");
    if cancels && hardware::lane() == 0 {
        // SAFETY: the service has flows, its other lanes wait at the reply's barrier, and a cancellation's payload is an id.
        let (scheduler, id) = unsafe { (SchedulerRole::assume(), *call.value(0)) };
        cancel(scheduler, field!(call.endpoint.request(), client).get(), id);
    }
    // SAFETY: both kinds of packet have an empty reply.
    unsafe { call.reply(block, (), false) };
}

/// Cancels a client's flow, unless it has replied.
#[inline(always)]
fn cancel(scheduler: SchedulerRole, client: u16, id: u32) {
    let schedule = scheduler.schedule();
    for flow in schedule.live.get().iter() {
        let record = scheduler.record(flow);
        let request = record.request.get();
        if request.client == client && request.id % MAX_IDS as u32 == id {
            let has_future = matches!(record.stage.get(), FlowStage::Running | FlowStage::Cancelling);
            record.stage.set(if has_future { FlowStage::Cancelling } else { FlowStage::Cancelled });
            // Nothing will take its children's results, which may now never come.
            record.held.set(0);
            schedule.due.update(|due| due.union(FlowSet::only(flow)));
            launch::cancel_children(scheduler, flow);
        }
    }
}
