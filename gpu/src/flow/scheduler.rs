//! The warp that runs flows. Lane `i` watches flow `i`, and every 32nd slot from `i` on.
//!
//! Every `unsafe` function here needs a whole warp that has the records to itself.

use core::marker::PhantomData;
use core::pin::Pin;
use core::task::{Context, Poll, RawWaker, RawWakerVTable, Waker};

use bytemuck::Pod;
use dwell_shared::hub::{CHILDREN, MAX_MESSAGE};
use dwell_shared::mailbox::Mailbox;
use dwell_shared::packet::{self, Header, LINE_WORDS, Word};

use super::record::{FUTURE_BYTES, Stage, cell, record};
use super::{Flow, callback, worker};
use crate::hardware::{self, Grid};
use crate::supervisor::call::Call;
use crate::supervisor::workspace::{self, Layout, Request, desk};
use crate::{Service, WARP, warp};

const LANES: u32 = WARP as u32;

#[inline(always)]
fn lane() -> u32 {
    hardware::lane() as u32 % LANES
}

/// Visits each set bit, then lets the warp's lanes see what the visits wrote. Says whether there were any.
#[inline(always)]
fn each(mut bits: u32, mut visit: impl FnMut(u32)) -> bool {
    let any = bits != 0;
    while bits != 0 {
        visit(bits.trailing_zeros());
        bits &= bits - 1;
        hardware::warp_barrier();
    }
    any
}

/// Puts a new flow in a free record.
#[inline(always)]
pub unsafe fn start<'a, S: 'a, F: Future>(
    layout: Layout,
    request: Request,
    has_buffers: bool,
    make: impl FnOnce(Flow<'a, S>, u32) -> F,
) {
    const {
        assert!(
            size_of::<F>() <= FUTURE_BYTES,
            "a flow holds 1,536 bytes at most across its awaits; keep data in a buffer"
        )
    };
    const { assert!(size_of::<F::Output>() <= MAX_MESSAGE, "a flow's reply holds 128 bytes at most") };
    const { assert!(align_of::<F>() <= 16, "what a flow holds may be aligned to 16 bytes at most") };
    if has_buffers {
        // Pairs with the host's releasing fence before a request.
        hardware::bus_fence();
    }
    // SAFETY: the caller has the records to itself, and the future fits.
    unsafe {
        let flow =
            hardware::ballot(lane() < layout.flows as u32 && (*record(lane())).stage == Stage::Free).trailing_zeros();
        if lane() == 0 {
            assert!(flow < LANES, "the host sent more flows than the service runs at once");
            let record = record(flow);
            (&raw mut (*record).future).cast::<F>().write(make(Flow { record: flow, request: PhantomData }, flow));
            ((*record).request, (*record).stage, (*record).woken) = (request, Stage::Running, true);
            ((*record).has_buffers, (*record).reply_bytes) = (has_buffers, size_of::<F::Output>() as u8);
        }
    }
}

/// Moves every flow on, at least once and then until `interrupted` or until none is left.
#[inline(always)]
pub unsafe fn run_flows<S: Service>(
    service: &S,
    mailbox: *mut Mailbox,
    layout: Layout,
    interrupted: impl Fn() -> bool,
) {
    let mut quiet = 0u32;
    // SAFETY: the caller's promise is passed on.
    unsafe {
        loop {
            let own = record(lane().min(layout.flows as u32 - 1));
            let those = |test: bool| hardware::ballot(test & (lane() < layout.flows as u32));
            let asking = |stage| (*own).callback.stage == stage;
            let mut moved = false;
            each(those(asking(Stage::Running)), |flow| moved |= callback::converse(flow));

            // A flow that waits for nothing of ours has yielded, and is polled again.
            let is_quiet = || ((*own).children == 0) & !asking(Stage::Waiting) & !asking(Stage::Running);
            let mut due = those(((*own).stage == Stage::Running) & ((*own).woken | is_quiet()));
            // Not a closure, which LLVM might not inline, and the state would then leave its registers.
            while due != 0 {
                let flow = due.trailing_zeros();
                if lane() == 0 {
                    ((*record(flow)).woken, (*desk()).polled) = (false, (*record(flow)).request.method + 1);
                    service.poll_flow(Turn { flow, state: core::ptr::from_ref(service).cast(), request: PhantomData });
                    (*desk()).polled = 0;
                }
                hardware::warp_barrier();
                (due, moved) = (due & (due - 1), true);
            }
            moved |= launch_ready::<S>(layout);
            each(those(asking(Stage::Waiting)), |flow| moved |= callback::converse(flow));
            if hardware::ballot((&raw const (*desk()).faulted).read_volatile() != 0) != 0 {
                return;
            }
            each(those(((*own).stage == Stage::Done) & is_quiet()), |flow| reply(mailbox, flow));

            // Only children can change anything now, so watch them alone.
            let (live, patient) = (
                those((*own).stage != Stage::Free),
                those(asking(Stage::Running) | is_quiet() & ((*own).stage == Stage::Running)) == 0,
            );
            if live == 0 {
                return;
            }
            loop {
                moved |= note_homecomings::<S>(layout);
                let woken = moved && those((*own).woken | ((*own).stage == Stage::Done)) != 0;
                quiet = if core::mem::take(&mut moved) { 0 } else { quiet.saturating_add(1) };
                if hardware::ballot(interrupted()) != 0 {
                    return;
                }
                if woken {
                    break;
                }
                hardware::idle(quiet);
                // A grid that the runtime had no room for is tried again.
                if !patient || const { S::MANIFEST.team.grid_lanes > 0 } {
                    break;
                }
            }
        }
    }
}

/// Notes the children whose shares are all home, combines their results, and wakes their flows.
#[inline(always)]
pub unsafe fn note_homecomings<S: Service>(layout: Layout) -> bool {
    let slots = (layout.flows * CHILDREN) as u32;
    // SAFETY: the caller's promise, and each slot is a real one.
    unsafe {
        let (hub, mut home) = ((*desk()).hub, 0u32);
        for round in 0..slots.div_ceil(LANES) {
            let slot = (round * LANES + lane()).min(slots - 1);
            let count = (&raw const (*hub).flags.home).cast::<u32>().add(slot as usize).read_volatile();
            let is_home = ((*cell(slot)).stage == Stage::Running) & (count == (*cell(slot)).mark);
            home |= u32::from(is_home & (round * LANES + lane() < slots)) << round;
        }
        let lanes = hardware::ballot(home != 0);
        if lanes != 0 {
            // Pairs with each block's fence before it counts itself home.
            hardware::device_fence();
        }
        each(lanes, |owner| {
            each(hardware::shuffle(home, owner as usize), |round| {
                let slot = round * LANES + owner;
                S::gather(Gather { slot });
                hardware::warp_barrier();
                if lane() == 0 {
                    let record = record(slot / CHILDREN as u32);
                    (*cell(slot)).stage = if (*cell(slot)).held { Stage::Done } else { Stage::Free };
                    ((*record).children, (*record).woken) = ((*record).children - 1, true);
                }
            });
        })
    }
}

/// Launches the children that no longer wait for another.
#[inline(always)]
pub unsafe fn launch_ready<S: Service>(layout: Layout) -> bool {
    let slots = (layout.flows * CHILDREN) as u32;
    // SAFETY: the caller's promise, and each slot is a real one. A lane writes only its own slots.
    unsafe {
        let (hub, mut ready) = ((*desk()).hub, 0u32);
        for round in 0..slots.div_ceil(LANES) {
            let own = cell((round * LANES + lane()).min(slots - 1));
            let (earlier, generation) = (cell((*own).after.0), (*own).after.1);
            let unfinished =
                matches!((*earlier).stage, Stage::Waiting | Stage::Running) & ((*earlier).generation == generation);
            ready |=
                u32::from(((*own).stage == Stage::Waiting) & !unfinished & (round * LANES + lane() < slots)) << round;
        }
        if hardware::ballot(ready != 0) == 0 {
            return false;
        }
        // Publishes the tasks, and what the flows and their finished children wrote. Pairs with a worker's fence.
        hardware::device_fence();
        while ready != 0 {
            let slot = ready.trailing_zeros() * LANES + lane();
            let (own, mut launched) = (cell(slot), true);
            match S::grid_entry() {
                Some(entry) if (*own).is_grid => {
                    let grid =
                        Grid { hub: hub as u64, mailbox: (*desk()).mailbox as u64, slot, shares: (*own).shares.into() };
                    let (lanes, on_chip) = const { (S::MANIFEST.team.grid_lanes, worker::grid_layout::<S>().pool) };
                    launched = hardware::launch_grid(entry, lanes, on_chip, grid);
                }
                _ => (&raw mut (*hub).flags.headers).cast::<u64>().add(slot as usize).write_volatile((*own).header.0),
            }
            if launched {
                (*own).stage = Stage::Running;
            }
            ready &= ready - 1;
        }
        hardware::warp_barrier();
        true
    }
}

/// Sends a finished flow's reply, with one word to a lane, and frees its record.
#[inline(always)]
unsafe fn reply(mailbox: *mut Mailbox, flow: u32) {
    // SAFETY: the caller's promise. No handler is running, so nothing else uses the reply rings.
    unsafe {
        let (record, i) = (record(flow), lane() as usize);
        let (Request { method, id, client, .. }, bytes) = ((*record).request, usize::from((*record).reply_bytes));
        let (header, cursor) =
            (Header { method: method as u16, bytes: bytes as u16, id }, workspace::cursors(client.into()).1);
        let (position, ring) = (*cursor, (&raw mut (*workspace::rings(mailbox, client.into())).replies).cast::<u64>());
        if (*record).has_buffers {
            // Pairs with the host's acquiring fence after a reply.
            hardware::bus_fence();
        }
        if i < packet::lines(bytes) * LINE_WORDS {
            let payload = (&raw const (*record).future).cast::<u32>().add(i).read();
            hardware::bus_store(ring.add(position.slot(i)), Word::new(position.tag(i), header.side(i), payload).0);
        }
        hardware::warp_barrier();
        // A handle that was forgotten still holds its slot.
        let own = &mut (*record).cells[i % CHILDREN];
        (own.stage, own.held) = (Stage::Free, false);
        (*cursor, (*record).stage, (*record).callback.stage) = (position.after(bytes), Stage::Free, Stage::Free);
        (*record).woken = false;
    }
}

/// A flow's turn to be polled.
pub struct Turn<'a> {
    flow: u32,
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

impl<'a> Turn<'a> {
    /// The flow's method.
    #[inline(always)]
    pub fn method(&self) -> u32 {
        // SAFETY: the flow is a real one.
        unsafe { (*record(self.flow)).request.method }
    }

    /// Polls the future, and leaves its reply in its place.
    ///
    /// # Safety
    ///
    /// `_make` must be what started the flow. It only names the future's type.
    #[inline(always)]
    pub unsafe fn poll<S: 'a, F: Future>(self, _make: impl FnOnce(Flow<'a, S>, u32, &Call<'a>) -> F) {
        // SAFETY: the caller vouches for the type, and the future stays where it is until it is dropped.
        unsafe {
            let (record, waker) = (record(self.flow), core::mem::ManuallyDrop::new(Waker::new(self.state, &WAKER)));
            let future = (&raw mut (*record).future).cast::<F>();
            if let Poll::Ready(reply) = Pin::new_unchecked(&mut *future).poll(&mut Context::from_waker(&waker)) {
                future.drop_in_place();
                future.cast::<F::Output>().write(reply);
                (*record).stage = Stage::Done;
            }
        }
    }
}

/// A finished child whose shares' results are to be combined.
pub struct Gather {
    slot: u32,
}

impl Gather {
    /// The child's number.
    #[inline(always)]
    pub fn child(&self) -> u32 {
        // SAFETY: the slot is a real one.
        unsafe { (*cell(self.slot)).child.into() }
    }

    /// Combines them in an order that depends only on how many there are.
    ///
    /// # Safety
    ///
    /// `R` must be the child's result.
    #[inline(always)]
    pub unsafe fn with<R: Pod>(self, combine: impl Fn(R, R) -> R) {
        const DEPTH: u32 = 5;
        // SAFETY: every share has written its result, and the fence has been passed.
        unsafe {
            let (shares, lane) = (u32::from((*cell(self.slot)).shares), lane());
            let results = (&raw const (*(*desk()).hub).results[self.slot as usize]).cast::<u128>();
            let result = |share: u32| results.add(share.min(shares - 1) as usize).cast::<R>().read();
            let (mut value, mut first) = (R::zeroed(), lane);
            while first < shares {
                // All the loads come first, so that they overlap.
                let loaded: [R; DEPTH as usize] = core::array::from_fn(|i| result(first + i as u32 * LANES));
                for (i, &other) in loaded.iter().enumerate() {
                    match first + i as u32 * LANES {
                        share if share == lane => value = other,
                        share if share < shares => value = combine(value, other),
                        _ => {}
                    }
                }
                first += DEPTH * LANES;
            }
            for step in (0..WARP.ilog2()).map(|level| 1 << level) {
                let other = warp::shuffle(value, (lane + step) as usize);
                if lane + step < shares.min(LANES) {
                    value = combine(value, other);
                }
            }
            if lane == 0 {
                (&raw mut (*cell(self.slot)).result).cast::<R>().write(value);
            }
        }
    }
}
