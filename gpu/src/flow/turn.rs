//! Polling one flow's future.

use core::marker::PhantomData;
use core::pin::Pin;
use core::task::{Context, Poll, RawWaker, RawWakerVTable, Waker};

use super::Flow;
use super::record::{Stage, early, record, schedule};
use crate::Service;
use crate::supervisor::{call::Call, workspace::desk};

/// A flow's turn to be polled.
pub struct Turn<'a> {
    flow: u32,
    method: u32,
    is_cancelled: bool,
    state: *const (),
    request: PhantomData<&'a ()>,
}

/// The scheduler knows when to poll, so a waker does nothing. It carries the state to [`Flow::with`],
/// and its clones do not, since they could outlive the turn.
static WAKER: RawWakerVTable =
    RawWakerVTable::new(|_| RawWaker::new(core::ptr::null(), &WAKER), |_| (), |_| (), |_| ());

/// The service's state, from the context of a flow's turn.
#[inline(always)]
pub fn state(context: &Context<'_>) -> *const () {
    let waker = context.waker();
    assert!(
        core::ptr::eq(waker.vtable(), &WAKER) && !waker.data().is_null(),
        "await `Flow::with` directly in the flow"
    );
    waker.data()
}

/// Polls a flow that has not returned, or drops it if it has been cancelled. The lane must have the
/// records to itself.
#[inline(always)]
pub unsafe fn take_turn<S: Service>(service: &S, flow: u32) {
    // SAFETY: the caller's promise.
    unsafe {
        let (stage, method) = (early(&(*record(flow)).stage), early(&(*record(flow)).request.method));
        if matches!(stage, Stage::Running | Stage::Cancelling) {
            let (is_cancelled, state) = (stage == Stage::Cancelling, core::ptr::from_ref(service).cast());
            (*desk()).polled = method + 1;
            service.poll_flow(Turn { flow, method, is_cancelled, state, request: PhantomData });
        }
        ((*desk()).polled, (*schedule()).may_linger) = (0, false);
    }
}

impl<'a> Turn<'a> {
    /// The flow's method.
    #[inline(always)]
    pub fn method(&self) -> u32 {
        self.method
    }

    /// Polls the future, and leaves its reply in its place.
    ///
    /// # Safety
    ///
    /// `_make` must be what started the flow. It only names the future's type.
    #[inline(always)]
    pub unsafe fn poll<S: 'a, F: Future>(self, _make: impl FnOnce(Flow<'a, S>, u32, &Call<'a>) -> F) {
        // SAFETY: the caller vouches for the type.
        unsafe {
            let record = record(self.flow);
            if self.is_cancelled {
                (&raw mut (*record).future).cast::<F>().drop_in_place();
                ((*record).stage, (*record).held) = (Stage::Cancelled, 0);
            } else {
                poll::<F>(self.flow, self.state);
            }
        }
    }
}

/// Polls a running flow, whose future is an `F`, with its service's state. As [`take_turn`].
#[inline(always)]
pub unsafe fn poll<F: Future>(flow: u32, state: *const ()) {
    // SAFETY: the caller's promises. The future stays where it is until it is dropped.
    unsafe {
        let (record, waker) = (record(flow), core::mem::ManuallyDrop::new(Waker::new(state, &WAKER)));
        let future = (&raw mut (*record).future).cast::<F>();
        if let Poll::Ready(reply) = Pin::new_unchecked(&mut *future).poll(&mut Context::from_waker(&waker)) {
            future.drop_in_place();
            future.cast::<F::Output>().write(reply);
            (*record).stage = Stage::Returned;
        }
    }
}
