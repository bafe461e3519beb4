//! A flow from its request to its reply.
//!
//! A lone warp takes several cycles for each instruction, so the way from a child's end to the next
//! launch is kept short: the masks stay in registers, and bookkeeping follows the launch.

use core::marker::PhantomData;

use dwell_shared::hub::MAX_MESSAGE;
use dwell_shared::journal::Span;
use dwell_shared::mailbox::{Awaiting, Lease, Mailbox};
use dwell_shared::packet::{self, CANCELLED, Header, LINE_WORDS, MAX_IDS, Word};

use super::homecoming::{Lookout, has_lone_child};
use super::record::{Asking, CELLS, FUTURE_BYTES, Record, Stage, bits, cell, record, schedule};
use super::{Flow, callback, launch, turn};
use crate::supervisor::profile;
use crate::supervisor::workspace::{self, Layout, Request, desk};
use crate::{Service, WARP, hardware};

/// After this many looks in vain, the host is told what each flow waits for.
const QUIET: u32 = 256;

#[inline(always)]
fn lane() -> u32 {
    hardware::lane() as u32 % WARP as u32
}

/// Puts a new flow in a free record, gives it its first turn, and says whether it is the only one. The
/// lane must have the records to itself.
#[inline(always)]
pub unsafe fn start<'a, S: 'a, F: Future>(
    service: &S,
    layout: Layout,
    request: Request,
    has_buffers: bool,
    make: impl FnOnce(Flow<'a, S>, u32) -> F,
) -> bool {
    const {
        assert!(
            size_of::<F>() <= FUTURE_BYTES,
            "a flow holds 1,536 bytes at most across its awaits; keep data in a buffer"
        )
    };
    const { assert!(size_of::<F::Output>() <= MAX_MESSAGE, "a flow's reply holds 128 bytes at most") };
    const { assert!(align_of::<F>() <= 16, "what a flow holds may be aligned to 16 bytes at most") };
    // SAFETY: the caller's promise, and the future fits.
    unsafe {
        let (live, due) = ((*schedule()).live, (*schedule()).due);
        let flow = live.trailing_ones();
        assert!(flow < layout.flows as u32, "the host sent more flows than the service runs at once");
        let record = record(flow);
        // A handle that was forgotten may still hold a cell.
        ((*record).request, (*record).stage, (*record).held) = (request, Stage::Running, 0);
        ((*record).is_private, (*record).reply_bytes) = (!has_buffers, size_of::<F::Output>() as u8);
        ((*record).callback.stage, (*record).started_at) = (Asking::No, profile::take_start());
        ((*schedule()).live, (*schedule()).due) = (live | 1 << flow, due | 1 << flow);
        (&raw mut (*record).future).cast::<F>().write(make(Flow { record: flow, request: PhantomData }, flow));
        turn::poll::<F>(flow, core::ptr::from_ref(service).cast());
        (*schedule()).may_linger = live == 0;
        live == 0
    }
}

/// Cancels a client's flow, unless it has replied. As [`start`].
#[inline(always)]
pub unsafe fn cancel(client: u16, id: u32) {
    // SAFETY: the caller's promise.
    unsafe {
        for flow in bits((*schedule()).live) {
            let record = record(flow);
            if ((*record).request.client, (*record).request.id % MAX_IDS as u32) == (client, id) {
                let has_future = matches!((*record).stage, Stage::Running | Stage::Cancelling);
                (*record).stage = if has_future { Stage::Cancelling } else { Stage::Cancelled };
                (*schedule()).due |= 1 << flow;
                launch::call_off(flow);
            }
        }
    }
}

/// Moves every flow on, at least once and then until `interrupted` or until none is left. The whole
/// warp must have the records to itself.
#[inline(always)]
pub unsafe fn run_flows<S: Service>(
    service: &S,
    mailbox: *mut Mailbox,
    layout: Layout,
    interrupted: impl Fn() -> bool,
) {
    // SAFETY: the caller's promise. Only the first lane writes, and warp barriers publish that.
    unsafe {
        let (schedule, faulted) = (schedule(), || (&raw const (*desk()).faulted).read_volatile() != 0);
        let (mut live, mut due, mut asking, mut quiet) = ((*schedule).live, (*schedule).due, (*schedule).asking, 0u32);
        let (is_first, mut lingered_for) = (lane() == 0, (*schedule).launch.0 as u32);
        hardware::warp_barrier();
        'flows: while live != 0 {
            for flow in bits(core::mem::take(&mut due)) {
                if is_first {
                    turn::take_turn(service, flow);
                }
                hardware::warp_barrier();
                let (record, bit) = (record(flow), 1 << flow);
                let (stage, unfinished, question) = ((*record).stage, (*record).unfinished, (*record).callback.stage);
                if question == Asking::Unsent {
                    callback::ask(flow);
                    asking |= bit;
                } else if (unfinished != 0) | (question == Asking::Sent) {
                } else if stage == Stage::Running {
                    // It waits for nothing of ours, so it has yielded.
                    due |= bit;
                } else if hardware::ballot(faulted()) == 0 {
                    live &= !bit;
                    reply(mailbox, layout, flow, live);
                }
            }
            if live == 0 {
                break;
            }
            // A flow that has launched a lone child gets another turn at once, in which to wait for it.
            let launch = (*schedule).launch.0 as u32;
            let is_new = core::mem::replace(&mut lingered_for, launch) != launch;
            let stays = is_new & has_lone_child() & (due | asking == 0) & !interrupted() & !faulted();
            if hardware::ballot(!stays) == 0 {
                (due, (*schedule).may_linger) = (live, true);
                hardware::warp_barrier();
                hardware::idle(0);
                continue;
            }
            let (mut lookout, mut waiting, mut polled) = (Lookout::new(), (*schedule).waiting != 0, true);
            loop {
                let leaving = interrupted() | faulted();
                let (home, mut answered) = (lookout.look::<S>(), 0);
                for flow in bits(asking) {
                    answered |= u32::from(callback::hear(flow)) << flow;
                }
                let (leaving, moved) = (hardware::ballot(leaving) != 0, home | answered != 0);
                (due, asking) = (due | home | answered, asking & !answered);
                quiet = if moved { 0 } else { quiet.saturating_add(1) };
                if moved & !(leaving | waiting) {
                    break;
                }
                // A grid that the device runtime had no room for is tried again.
                if waiting && (core::mem::take(&mut polled) || home != 0 || const { S::MANIFEST.team.grid_lanes > 0 }) {
                    hardware::warp_barrier();
                    if is_first {
                        launch::launch_waiting::<S>();
                    }
                    hardware::warp_barrier();
                    (lookout, waiting) = (Lookout::new(), (*schedule).waiting != 0);
                }
                if quiet == QUIET {
                    report(mailbox, layout);
                }
                hardware::idle(quiet);
                if leaving {
                    break 'flows;
                }
                if due != 0 {
                    break;
                }
            }
        }
        if is_first {
            ((*schedule).due, (*schedule).asking) = (due, asking);
        }
    }
}

/// Sends a finished flow's reply, with one word to a lane. `live` has the other flows.
#[inline(always)]
unsafe fn reply(mailbox: *mut Mailbox, layout: Layout, flow: u32, live: u32) {
    // SAFETY: the caller's promise. No handler is running, so nothing else uses the reply rings.
    unsafe {
        let (record, i) = (record(flow), lane() as usize);
        let (Request { method, id, client, .. }, bytes) = ((*record).request, (*record).reply_bytes.into());
        let header = match (*record).stage {
            Stage::Cancelled => Header { method: CANCELLED, bytes: 0, id },
            _ => Header { method: method as u16, bytes, id },
        };
        let (cursor, payload) = (workspace::cursors(client.into()).1, (&raw const (*record).future).cast::<u32>());
        let (position, ring) = (*cursor, (&raw mut (*workspace::rings(mailbox, client.into())).replies).cast::<u64>());
        let word = Word::new(position.tag(i), header.side(i), payload.add(i).read());
        Record::publish(record);
        if i < packet::lines(header.bytes.into()) * LINE_WORDS {
            hardware::bus_store(ring.add(position.slot(i)), word.0);
        }
        hardware::warp_barrier();
        if i == 0 {
            (*cursor, (*schedule()).live) = (position.after(header.bytes.into()), live);
            crate::supervisor::pacer::Forecast::replied(&raw mut (*schedule()).forecast);
            if u64::from((*desk()).watch) & Lease::TIMES != 0 {
                let span = Span { kind: Span::FLOW, track: flow as u8, number: method as u16 };
                profile::served(layout, span, 1, (*record).started_at);
            }
        }
    }
}

/// Tells the host what each flow waits for. A whole warp must call it, while no lane writes the records.
#[inline(always)]
pub unsafe fn report(mailbox: *mut Mailbox, layout: Layout) {
    let flow = lane();
    if flow < layout.flows as u32 {
        // SAFETY: the caller's promise.
        unsafe {
            let (record, Request { id, client, .. }) = (record(flow), (*record(flow)).request);
            let what = match bits((*record).unfinished).next() {
                _ if (*record).callback.stage == Asking::Sent => Awaiting::CALLBACK,
                Some(first) => (*cell(flow * CELLS + first)).number + 1,
                None => 0,
            };
            let word = (&raw mut (*mailbox).activity.flows).cast::<u64>().add(flow as usize);
            hardware::bus_store(word, bytemuck::cast(Awaiting { id, client, what }));
        }
    }
}
