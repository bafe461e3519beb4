//! Each method's time on the device, and the timeline.
//!
//! Every function here needs a lane of the supervisor that has what it counts to itself.

use dwell_shared::journal::{SPANS, Span};
use dwell_shared::mailbox::Lease;
use dwell_shared::packet::{BATCHED, Batch, CANCEL};

use super::journal;
use super::workspace::{self, Layout, desk};
use crate::hardware;

/// Notes that a request starts.
#[inline(always)]
pub unsafe fn start() {
    // SAFETY: the caller's promise.
    unsafe { (*desk()).started_at = hardware::now() }
}

/// When the request started. It is then the caller's to count.
#[inline(always)]
pub unsafe fn take_start() -> u64 {
    // SAFETY: the caller's promise.
    unsafe { core::mem::take(&mut (*desk()).started_at) }
}

/// Counts the request on the desk, whose handler has returned.
#[inline(always)]
pub unsafe fn finish(layout: Layout) {
    // SAFETY: the caller's promise. The request is in its place until the next poll.
    unsafe {
        let (start, request) = (take_start(), (*desk()).request);
        let (method, batch) = (request.method as u16, workspace::at::<Batch>(layout.request));
        if start != 0 && method < CANCEL {
            let span = Span { kind: Span::HANDLER, track: request.client as u8, number: method % BATCHED };
            served(layout, span, if method >= BATCHED { (*batch).count } else { 1 }, start);
        }
    }
}

/// Adds requests that end now to their method's totals.
#[inline(always)]
pub unsafe fn served(layout: Layout, span: Span, requests: u64, start: u64) {
    // SAFETY: the caller's promise, and the method is a real one.
    unsafe {
        let (end, method) = (hardware::now(), usize::from(span.number));
        let totals = &mut *workspace::at::<[u64; 2]>(layout.times).add(method);
        *totals = [totals[0] + requests, totals[1] + end.saturating_sub(start)];
        let copy = (&raw mut (*(*desk()).mailbox).times).cast::<u64>().add(2 * method);
        (0..2).for_each(|i| hardware::bus_store(copy.add(i), totals[i]));
        if u64::from((*desk()).watch) & Lease::TIMELINE != 0 {
            send(span, start, end);
        }
    }
}

/// Puts a span on the timeline.
#[inline(always)]
pub unsafe fn send(span: Span, start: u64, end: u64) {
    let words = [start as u32, (start >> 32) as u32, end as u32, (end >> 32) as u32, bytemuck::cast(span)];
    // SAFETY: the desk has the pen, and a span is that long.
    unsafe { journal::write(SPANS, &raw mut (*desk()).pens[SPANS.index], &words) }
}
