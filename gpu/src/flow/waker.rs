//! The waker of a flow's turn.
//!
//! The scheduler knows when to poll, so waking does nothing. The waker only carries the service's state to `Flow::with`.

use core::mem::ManuallyDrop;
use core::task::{Context, RawWaker, RawWakerVTable, Waker};

/// A clone has no state, since it could outlive the turn.
static TABLE: RawWakerVTable =
    RawWakerVTable::new(|_| RawWaker::new(core::ptr::null(), &TABLE), |_| (), |_| (), |_| ());

#[inline(always)]
pub fn carrying(state: *const ()) -> ManuallyDrop<Waker> {
    // SAFETY: no function of the table follows the pointer.
    ManuallyDrop::new(unsafe { Waker::new(state, &TABLE) })
}

/// The service's state, from the context of a flow's turn.
#[inline(always)]
pub fn state(context: &Context<'_>) -> *const () {
    let waker = context.waker();
    assert!(
        core::ptr::eq(waker.vtable(), &TABLE) && !waker.data().is_null(),
        "await `Flow::with` directly in the flow"
    );
    waker.data()
}
