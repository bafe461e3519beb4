//! Flows: `async fn` methods that launch children and call the host.
//!
//! The supervisor's second warp runs them. Its first lane polls a flow's future and launches children.
//! The whole warp watches for their ends, and speaks to the host.

pub mod agreement;
mod arguments;
mod callback;
mod child;
mod homecoming;
mod launch;
pub(crate) mod record;
mod scheduler;
mod turn;
pub(crate) mod worker;

use core::future::poll_fn;
use core::marker::PhantomData;
use core::task::Poll;

use bytemuck::Pod;

pub use self::arguments::{Arguments, Portable};
pub use self::callback::{Callback, CallbackError};
pub use self::child::{Child, Parent, Part, Running};
pub use self::homecoming::{Gather, Lookout};
pub use self::launch::launch_waiting;
pub use self::record::{Record, Schedule, schedule, slice_place};
pub use self::scheduler::{cancel, report, run_flows, start};
pub use self::turn::Turn;
pub use self::worker::{Share, run_grid, work};
use crate::supervisor::workspace::desk;
use crate::{Service, hardware};

/// The first argument of a flow, through which it launches children.
///
/// A flow runs on one lane and is suspended at each `await`, so it holds up neither other flows, nor
/// handlers, nor a hand-off. It replies once it has returned and all its children have finished.
///
/// ```
/// use dwell_gpu::{Block, Cells, Flow, Parent, Part, State};
///
/// #[derive(State)]
/// pub struct Halver;
///
/// #[dwell_gpu::service(lanes = 256, workers = all)]
/// impl Halver {
///     fn init(_: &mut Block) -> Self {
///         Self
///     }
///
///     #[child(max)]
///     fn halve(block: &mut Block, part: Part, values: Cells<'_, u32>) -> u32 {
///         let own = part.of(values.len());
///         block.for_each(own.len(), (), |i, ()| values.set(own.start + i, values.get(own.start + i) / 2));
///         block.max(own.len(), |i| values.get(own.start + i))
///     }
///
///     /// Halves the values until all are zero, and returns how often.
///     pub async fn flatten(flow: Flow<'_, Self>, values: Cells<'_, u32>) -> u32 {
///         let mut turns = 1;
///         while flow.run(Self::child().halve(values)).await > 0 {
///             turns += 1;
///         }
///         turns
///     }
/// }
/// ```
pub struct Flow<'a, S> {
    record: u32,
    request: PhantomData<(&'a S, *mut ())>,
}

impl<S> Clone for Flow<'_, S> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<S> Copy for Flow<'_, S> {}

impl<'a, S: Service> Flow<'a, S> {
    /// How many worker blocks the service has.
    #[inline(always)]
    pub fn workers(self) -> usize {
        // SAFETY: a flow exists only while its desk does.
        unsafe { (*desk()).workers as usize }
    }

    /// Nanoseconds on the device's clock. Only differences mean anything.
    #[inline(always)]
    pub fn now(self) -> u64 {
        hardware::now()
    }

    /// Reads the supervisor's state, which block handlers may change between any two `await`s.
    #[inline(always)]
    pub fn with<R: Pod>(self, read: impl Fn(&S) -> R) -> impl Future<Output = R> {
        // SAFETY: the scheduler polls a flow of `S` with that service's state.
        poll_fn(move |context| Poll::Ready(read(unsafe { &*turn::state(context).cast() })))
    }

    /// Launches a child, and gives the handle to await. The child sees the flow's earlier writes.
    ///
    /// A flow has up to eight children at once, so this waits until one that has no handle finishes.
    /// It panics if the flow holds eight handles.
    #[inline(always)]
    pub fn spawn<A: Arguments, R: Pod, const ANYWHERE: bool>(
        self,
        child: Child<S, A, R, ANYWHERE>,
    ) -> impl Future<Output = Running<'a, R>> {
        // SAFETY: only the flow's own lane has it, and a flow outlives its children.
        let mut running = unsafe { child.try_launch::<true>(self.record) };
        poll_fn(move |_| {
            if running.slot().is_none() {
                core::hint::cold_path();
                // SAFETY: as above.
                running = unsafe { child.try_launch::<false>(self.record) };
            }
            running.slot().map_or(Poll::Pending, |_| Poll::Ready(core::mem::replace(&mut running, Running::none())))
        })
    }

    /// Launches a child and waits for it. Its writes are then visible to the flow and to later children.
    #[inline(always)]
    pub fn run<A: Arguments, R: Pod, const ANYWHERE: bool>(
        self,
        child: Child<S, A, R, ANYWHERE>,
    ) -> impl Future<Output = R> {
        // SAFETY: as in `spawn`. Awaiting that would do, but would copy the child twice more.
        let mut running = unsafe { child.try_launch::<true>(self.record) };
        poll_fn(move |_| {
            if running.slot().is_none() {
                core::hint::cold_path();
                // SAFETY: as above.
                running = unsafe { child.try_launch::<false>(self.record) };
            }
            running.try_take().map_or(Poll::Pending, Poll::Ready)
        })
    }
}
