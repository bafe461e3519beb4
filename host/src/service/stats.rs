//! A service's counters.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::core::{Core, Port};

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

impl Core {
    pub fn stats(&self) -> Stats {
        let total = |count: fn(&Port) -> u64| self.ports.iter().map(count).sum();
        let (requests, queued) = (total(|port| port.sent.load(Relaxed)), total(|port| port.queued.load(Relaxed)));
        let control = self.control.lock();
        Stats {
            requests,
            queued,
            leases: self.mailbox.entered(),
            last_pause: Duration::from_nanos(self.mailbox.pause()),
            parks: control.parks,
            workers: self.workers,
            resident: !self.is_retired() && control.launched > self.mailbox.left(),
            lost_log_lines: self.lost_log_lines(),
        }
    }

    pub fn method_times(&self) -> Vec<MethodTime> {
        let totals = self.methods.iter().enumerate().map(|(number, method)| (method.name, self.mailbox.times(number)));
        totals.map(|(method, [requests, ns])| MethodTime { method, requests, time: Duration::from_nanos(ns) }).collect()
    }
}
