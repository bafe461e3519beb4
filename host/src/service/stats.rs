//! A service's counters.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use dwell_shared::journal::LOG;
use dwell_shared::manifest::Method;

use super::description::Description;
use super::started::StartedService;
use crate::driver::Resident;
use crate::endpoint::Endpoint;
use crate::mailbox::MailboxView;

/// What a service has done so far.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Stats {
    /// Requests sent, by all its clients.
    pub requests: u64,
    /// Requests whose reply has not come. A blocking call counts once it has taken some tens of microseconds.
    pub queued: u64,
    /// Leases begun. Each but the first follows a hand-off.
    pub leases: u64,
    /// The time between the last two leases in which no request could be served, on the device's clock.
    pub last_pause: Duration,
    /// How often it has been parked for being idle.
    pub parks: u64,
    /// Whether a lease is running or queued.
    pub resident: bool,
    /// Its worker blocks.
    pub workers: usize,
    /// Log lines that found the log full, as of the last line or hand-off.
    pub lost_log_lines: u64,
}

impl Stats {
    /// What a forked child sees of its parent's service.
    pub(crate) const NONE: Self = Self {
        requests: 0,
        queued: 0,
        leases: 0,
        last_pause: Duration::ZERO,
        parks: 0,
        resident: false,
        workers: 0,
        lost_log_lines: 0,
    };

    /// What any process that calls the service can tell.
    pub(crate) fn of_endpoint(description: &Description, endpoint: &Endpoint, mailbox: &MailboxView) -> Self {
        Self {
            requests: endpoint.accepted(),
            queued: endpoint.queued(),
            leases: mailbox.leases_entered(),
            last_pause: mailbox.last_pause(),
            parks: endpoint.counters().parks.load(Relaxed),
            workers: description.workers,
            resident: mailbox.is_serving(),
            lost_log_lines: mailbox.lines_lost(LOG),
        }
    }

    /// What its owner can.
    pub(crate) fn of(service: &StartedService) -> Self {
        let control = service.lifecycle.control.lock();
        Self {
            resident: !service.lifecycle.is_retired() && control.launched > service.mailbox.leases_left(),
            lost_log_lines: service.log.lost_lines(),
            ..Self::of_endpoint(&service.description, &service.endpoint, &service.mailbox)
        }
    }
}

/// What one method has cost. A request counts just after its reply.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct MethodTime {
    /// The method's name.
    pub method: &'static str,
    /// The requests served.
    pub requests: u64,
    /// Their time on the device. A flow's runs from its start to its reply.
    pub time: Duration,
}

impl MethodTime {
    pub(crate) fn of_each(description: &Description, mailbox: &MailboxView) -> Vec<Self> {
        let read = |(number, method): (usize, &Method)| {
            let (requests, time) = mailbox.method_time(number);
            Self { method: method.name, requests, time }
        };
        description.methods.iter().enumerate().map(read).collect()
    }
}
