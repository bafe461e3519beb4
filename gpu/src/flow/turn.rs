//! Polling one flow's future.

use core::marker::PhantomData;
use core::pin::Pin;
use core::task::{Context, Poll};

use super::completion::RunsChildren;
use super::handle::Flow;
use super::ids::FlowId;
use super::sizes::FlowSizes;
use super::state::{FlowRecord, FlowStage, READS_PER_TURN};
use super::waker;
use crate::context::SchedulerRole;
use crate::context::on_chip::{Volatile, field};
use crate::endpoint::call::Call;
use crate::hardware;

/// The code of a service's flows. `#[service]` implements it.
///
/// # Safety
///
/// It must poll each flow as the type of future that its method started.
pub unsafe trait PollsFlows: RunsChildren {
    /// The sizes of each `async fn` that is a handler, in their order.
    const FLOW_SIZES: &[FlowSizes];

    /// Polls the flow whose turn it is.
    ///
    /// # Safety
    ///
    /// The flow must be one of this service.
    unsafe fn poll_flow(&self, turn: Turn<'_>);
}

/// A flow's turn to be polled.
pub struct Turn<'a> {
    record: &'static FlowRecord,
    method: u32,
    is_cancelled: bool,
    state: *const (),
    request: PhantomData<&'a ()>,
}

/// Polls a flow that has not returned, or drops its future if it has been cancelled. Returns whether it used up its
/// reads of the state, and so needs another turn whatever else it waits for.
///
/// # Safety
///
/// `service` must be the running one, and the flow live.
#[inline(always)]
pub unsafe fn take_turn<S: PollsFlows>(scheduler: SchedulerRole, service: &S, flow: FlowId) -> bool {
    let record = scheduler.record(flow);
    let stage = record.stage.get_volatile();
    let method = field!(&record.request, method).get_volatile();
    if matches!(stage, FlowStage::Running | FlowStage::Cancelling) {
        scheduler.set_polled_method(Some(method));
        let is_cancelled = stage == FlowStage::Cancelling;
        let state = core::ptr::from_ref(service).cast();
        // SAFETY: the flow is one of the running service, and in these stages its record holds a future.
        unsafe { service.poll_flow(Turn { record, method, is_cancelled, state, request: PhantomData }) };
    }
    scheduler.set_polled_method(None);
    scheduler.schedule().may_wait_in_turn.set(false);
    scheduler.schedule().reads_in_turn.take() == READS_PER_TURN
}

impl<'a> Turn<'a> {
    /// The flow's method.
    #[inline(always)]
    pub fn method(&self) -> u32 {
        self.method
    }

    /// Polls the future, or drops it.
    ///
    /// # Safety
    ///
    /// `_make` must be what started the flow. It only names the future's type.
    #[inline(always)]
    pub unsafe fn poll<S: 'a, F: Future>(self, _make: impl FnOnce(Flow<'a, S>, &Call<'a>) -> F) {
        hardware::count_buffer_use();
        if self.is_cancelled {
            // SAFETY: the record holds an `F`, and the new stage keeps it from being used again.
            unsafe { self.record.future.get().cast::<F>().drop_in_place() };
            self.record.note_buffer_use(hardware::buffer_use());
            self.record.stage.set(FlowStage::Cancelled);
            // Its destructors may have launched children, and forgotten their handles.
            self.record.held.set(0);
        } else {
            // SAFETY: the flow is running, and its record holds an `F`.
            unsafe { poll_future::<F>(self.record, self.state) };
        }
    }
}

/// Polls a flow's future, and puts the reply in its place once it is ready.
///
/// # Safety
///
/// The record must hold an `F` that has not finished, and `state` must point to the running service.
#[inline(always)]
pub unsafe fn poll_future<F: Future>(record: &FlowRecord, state: *const ()) {
    let future = record.future.get().cast::<F>();
    // SAFETY: only the scheduler's lane reaches the future, which stays in its record until it is dropped.
    let pinned = unsafe { Pin::new_unchecked(&mut *future) };
    if let Poll::Ready(reply) = pinned.poll(&mut Context::from_waker(&waker::carrying(state))) {
        // SAFETY: the future has finished, and a reply is smaller than the room for one.
        unsafe {
            future.drop_in_place();
            future.cast::<F::Output>().write(reply);
        }
        record.stage.set(FlowStage::Returned);
    }
    record.note_buffer_use(hardware::buffer_use());
}
