//! The part of a service's state that is under its lifecycle's lock.

use std::sync::Arc;
use std::time::Instant;

use super::holds::Holds;
use super::socket_file::SocketFile;
use crate::driver::LoadedCode;
use crate::endpoint::FlowBarrier;
use crate::mailbox::MailboxView;

/// Identifies the last request that the supervisor has taken from any client.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct LatestRequest {
    client: usize,
    /// Its [`Taken`](dwell_shared::mailbox::Taken), or 0 before the first request.
    pub taken: u64,
}

impl LatestRequest {
    pub fn read(mailbox: &MailboxView) -> Self {
        let client = mailbox.served_client();
        Self { client, taken: bytemuck::cast(mailbox.taken(client)) }
    }
}

pub struct Control {
    /// The code for the next lease, until the service retires.
    pub code: Option<Arc<LoadedCode>>,
    /// How many leases the keeper has begun to launch.
    pub launched: u64,
    /// How many of those the driver has accepted.
    pub queued: u64,
    /// How many leases have code that an upgrade has replaced.
    pub superseded: u64,
    /// Keeps flows back until those leases have left, since a future's layout belongs to one build.
    pub flow_barrier: Option<FlowBarrier>,
    pub is_paused: bool,
    pub is_parked: bool,
    /// The driver calls that need it off the device.
    pub holds: Holds,
    /// How many threads need it off the device, to read or write its saved state.
    pub freezes: usize,
    /// Whether a client has waited since the last launch.
    pub is_wanted: bool,
    /// The socket at which it is shared, until it ends.
    pub socket: Option<SocketFile>,
    /// When a lease last ended, or the first of a run was launched.
    pub progress_at: Instant,
    /// The last request that the keeper saw taken, and when it first saw that.
    pub latest_request: LatestRequest,
    pub latest_request_at: Instant,
}

impl Control {
    pub fn new(code: Arc<LoadedCode>) -> Self {
        Self {
            code: Some(code),
            launched: 0,
            queued: 0,
            superseded: 0,
            flow_barrier: None,
            is_paused: false,
            is_parked: false,
            holds: Holds::new(),
            freezes: 0,
            is_wanted: true,
            socket: None,
            progress_at: Instant::now(),
            latest_request: LatestRequest::default(),
            latest_request_at: Instant::now(),
        }
    }

    /// Whether dwell itself needs the service off the device for a moment.
    pub fn is_held(&self) -> bool {
        self.holds.is_held() || self.freezes > 0
    }
}
