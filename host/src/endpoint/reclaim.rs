//! Taking a port back from a process that has gone.
//!
//! That process may have died at any instruction, so nothing that it knew can be relied on. What the device knows is enough: a
//! service that is off the device has saved its place in both rings, and its flows. Nobody reads the replies, which the device
//! never waits for.

use std::sync::atomic::Ordering::{Relaxed, Release};

use dwell_gpu::__private::ClientProgress;
use dwell_shared::packet::CANCEL;
use dwell_shared::ring::PacketWriter;

use super::callback::abandon_callback;
use super::ports::Endpoint;
use super::rings::RingStart;

impl Endpoint {
    /// Takes a step towards getting a port back, and returns whether it is back. If not, the service must serve for a while
    /// before the next step.
    ///
    /// Whole requests still run. A packet that was half written is erased, and flows are cancelled.
    ///
    /// # Safety
    ///
    /// The service must be off the device, with this `progress` for the client. The process that had the port must write no
    /// more, and this one must still have its memory mapped.
    pub unsafe fn reclaim_port(&self, client: usize, progress: &ClientProgress) -> bool {
        let doorbell = self.common.mailbox.doorbell(client);
        let queued = &self.counters().requests[client].queued;
        // This keeps the service from parking.
        queued.store(1, Relaxed);
        if progress.next_request.is_behind(doorbell.load(Relaxed)) {
            return false;
        }
        let ring = self.common.mailbox.request_ring(client);
        let mut writer = PacketWriter::take_over(ring, progress.next_request);
        for flow in &progress.flows {
            writer.send(ring, CANCEL, 0, 0, &flow.to_le_bytes());
        }
        doorbell.store(writer.position().doorbell(), Release);
        // SAFETY: a callback's memory is part of that of the process which made it.
        progress.callbacks.iter().for_each(|&address| unsafe { abandon_callback(address) });
        self.counters().flows.settle(client, progress.flows.len());
        if progress.flows.is_empty() {
            queued.store(0, Relaxed);
            self.take_port(client, RingStart { requests: progress.next_request.0, replies: progress.next_reply.0 });
        }
        progress.flows.is_empty()
    }
}
