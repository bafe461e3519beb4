//! The handle that a flow's own code gets.

use core::future::poll_fn;
use core::marker::PhantomData;
use core::task::Poll;

use bytemuck::Pod;

use super::arguments::Arguments;
use super::child::{Child, Running};
use super::ids::FlowId;
use super::state::READS_PER_TURN;
use super::waker;
use crate::context::{self, SchedulerRole};
use crate::hardware;
use crate::service::Service;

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
    pub(super) id: FlowId,
    /// The handle cannot leave its flow, whose code runs only on the scheduler's lane.
    pub(super) scheduler: SchedulerRole,
    request: PhantomData<(&'a S, *mut ())>,
}

impl<S> Clone for Flow<'_, S> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<S> Copy for Flow<'_, S> {}

impl<S> Flow<'_, S> {
    /// `S` must be the running service, and the record that of a flow which outlives the handle.
    #[inline(always)]
    pub(super) unsafe fn new(scheduler: SchedulerRole, id: FlowId) -> Self {
        Self { id, scheduler, request: PhantomData }
    }
}

impl<'a, S: Service> Flow<'a, S> {
    /// How many worker blocks the service has.
    #[inline(always)]
    pub fn workers(self) -> usize {
        context::workers() as usize
    }

    /// Nanoseconds on the device's clock. Only differences mean anything.
    #[inline(always)]
    #[doc(alias = "globaltimer")]
    pub fn now(self) -> u64 {
        hardware::now()
    }

    /// Reads the supervisor's state, which block handlers may change between any two `await`s.
    ///
    /// A loop of these can wait for such a change: it lets handlers and other flows run.
    ///
    /// # Panics
    ///
    /// If it is polled with a waker other than the flow's own.
    #[inline(always)]
    pub fn with<R: Pod>(self, read: impl Fn(&S) -> R) -> impl Future<Output = R> {
        let scheduler = self.scheduler;
        poll_fn(move |context| {
            let state = waker::state(context);
            let reads = &scheduler.schedule().reads_in_turn;
            if reads.get() == READS_PER_TURN {
                return Poll::Pending;
            }
            reads.update(|reads| reads + 1);
            // SAFETY: the scheduler polls a flow of `S` with that service's state, which no handler changes during a turn.
            Poll::Ready(read(unsafe { &*state.cast() }))
        })
    }

    /// Launches a child, and gives the handle to await. The child sees the flow's earlier writes.
    ///
    /// A flow has up to eight children at once, so this waits until one that has no handle finishes.
    ///
    /// # Panics
    ///
    /// If the flow holds eight handles, or the child has no logical blocks or too many.
    ///
    /// # Examples
    ///
    /// ```
    /// # use dwell_gpu::{Block, Flow, Parent, Part, Slice, State};
    /// # #[derive(State)]
    /// # pub struct Sums;
    /// # #[dwell_gpu::service(workers = 2)]
    /// # impl Sums {
    /// # fn init(_: &mut Block) -> Self { Self }
    /// # #[child(sum)]
    /// # fn total(block: &mut Block, part: Part, values: Slice<'_, u32>) -> u32 {
    /// #     let own = part.of(values.len());
    /// #     block.sum(own.len(), |i| values.get(own.start + i))
    /// # }
    /// pub async fn both(flow: Flow<'_, Self>, left: Slice<'_, u32>, right: Slice<'_, u32>) -> [u32; 2] {
    ///     let left = flow.spawn(Self::child().total(left)).await;
    ///     let right = flow.spawn(Self::child().total(right)).await;
    ///     [left.await, right.await]
    /// }
    /// # }
    /// ```
    #[inline(always)]
    pub fn spawn<A: Arguments, R: Pod, const ANYWHERE: bool>(
        self,
        child: Child<S, A, R, ANYWHERE>,
    ) -> impl Future<Output = Running<'a, R>> {
        let mut running = self.try_launch::<true, _, _, _>(&child);
        poll_fn(move |_| {
            if running.slot().is_none() {
                // A long chain comes here for every child.
                running = self.try_launch::<true, _, _, _>(&child);
            }
            match running.slot() {
                Some(_) => Poll::Ready(core::mem::replace(&mut running, Running::none(self.scheduler))),
                None => Poll::Pending,
            }
        })
    }

    /// Launches a child and waits for it. Its writes are then visible to the flow and to later children.
    ///
    /// # Panics
    ///
    /// As [`spawn`](Self::spawn) does.
    #[inline(always)]
    #[doc(alias = "launch")]
    pub fn run<A: Arguments, R: Pod, const ANYWHERE: bool>(
        self,
        child: Child<S, A, R, ANYWHERE>,
    ) -> impl Future<Output = R> {
        // Awaiting `spawn` would do, but would copy the child twice more.
        let mut running = self.try_launch::<true, _, _, _>(&child);
        poll_fn(move |_| {
            if running.slot().is_none() {
                core::hint::cold_path();
                running = self.try_launch::<false, _, _, _>(&child);
            }
            running.try_take().map_or(Poll::Pending, Poll::Ready)
        })
    }

    #[inline(always)]
    fn try_launch<const AT_ONCE: bool, A: Arguments, R: Pod, const ANYWHERE: bool>(
        self,
        child: &Child<S, A, R, ANYWHERE>,
    ) -> Running<'a, R> {
        // SAFETY: a `Flow` is of the running service. Its buffers last until its reply, which waits for all its children.
        unsafe { child.try_launch::<AT_ONCE>(self.scheduler, self.id) }
    }
}
