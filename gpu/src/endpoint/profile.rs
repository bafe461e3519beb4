//! Each method's time on the device, and the timeline.

use dwell_shared::journal::TimelineSpan;
use dwell_shared::mailbox::LeaseParams;
use dwell_shared::packet::{BATCHED, BatchRequest, CANCEL};
use dwell_shared::steps::Atom;

use crate::context::journal::JournalWriter;
use crate::context::{self, EndpointRole, Layout, ProfilerRole, on_chip};
use crate::hardware;

/// Whether the host wants a timeline.
#[inline(always)]
pub fn has_timeline() -> bool {
    context::watch() & LeaseParams::TIMELINE != 0
}

/// Notes that a request starts. Only the first lane calls it.
#[inline(always)]
pub fn start_request(endpoint: EndpointRole) {
    endpoint.profiler().started_at().set(hardware::now());
}

/// Counts the current request, whose handler has returned, unless a flow has taken its start over.
///
/// # Safety
///
/// Only the first lane may call it, with the service's layout.
#[inline(always)]
pub unsafe fn finish_request(endpoint: EndpointRole, layout: Layout) {
    let start = endpoint.profiler().started_at().take();
    let request = endpoint.request().get();
    let method = request.method as u16;
    if start != 0 && method < CANCEL {
        let span = TimelineSpan { kind: TimelineSpan::HANDLER, track: request.client as u8, number: method % BATCHED };
        // SAFETY: a batch's description stays in the request's place until the next poll.
        let count = if method >= BATCHED { unsafe { (*on_chip::at::<BatchRequest>(layout.request)).count } } else { 1 };
        // SAFETY: the dispatch has accepted the method, so the service has it.
        unsafe { count_served(endpoint.profiler(), layout, span, count, start) };
    }
}

/// Adds requests that end now to their method's totals.
///
/// # Safety
///
/// `layout` must be the service's, and the span's number one of its methods.
#[inline(always)]
pub unsafe fn count_served(profiler: ProfilerRole, layout: Layout, span: TimelineSpan, requests: u64, start: u64) {
    let end = hardware::now();
    let method = usize::from(span.number);
    // SAFETY: each method has two totals, which only the lane with the profiler's role uses.
    let [total_requests, total_time] = unsafe { &mut *on_chip::at::<[u64; 2]>(layout.times).add(method) };
    *total_requests += requests;
    *total_time += end.saturating_sub(start);
    let totals = [*total_requests, *total_time];
    let mailbox = context::mailbox();
    mailbox.method_requests(method).store(totals[0]);
    mailbox.method_time(method).store(totals[1]);
    if has_timeline() {
        send_span(profiler, span, start, end);
    }
}

/// Puts a span on the timeline.
#[inline(always)]
pub fn send_span(_: ProfilerRole, span: TimelineSpan, start: u64, end: u64) {
    let payloads = [start as u32, (start >> 32) as u32, end as u32, (end >> 32) as u32, bytemuck::cast(span)];
    // SAFETY: a line of the spans' journal has five words.
    unsafe { JournalWriter::spans().write(&payloads) }
}
