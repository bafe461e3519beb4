//! The keeper: a thread for each service that keeps its next lease queued, parks it when idle, and retires it.
//!
//! It sleeps on a timer and reads the mailbox. Waiting on a CUDA event instead would break a graph
//! capture elsewhere in the process.
//!
//! A device synchronise waits for every lease that is queued at that moment. So the keeper queues the successor only in the
//! last quarter of a lease. If it comes too late, that lease serves on until it has.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use dwell_shared::mailbox::{LeaseParams, MAX_CLIENTS};
use parking_lot::MutexGuard;

use super::control::{Control, LatestRequest};
use super::started::StartedService;
use crate::driver::{LoadedCode, Resident};
use crate::{Error, Result, log};

/// The longest sleep while a lease is out, and how long none may end before the stream is checked.
/// A dead context writes no flag, and some platforms start a launch only when asked about it.
const WATCH: Duration = Duration::from_millis(10);

struct Keeper {
    service: Arc<StartedService>,
    /// What every lease is launched with, apart from its number and the log's level.
    lease: LeaseParams,
    /// The bytes of each block's landing area.
    landing: usize,
    /// How many leases to have launched and not yet left.
    depth: u64,
    /// How long it sleeps while a lease is out.
    tick: Duration,
    /// How long it lets a lease run before it queues the successor.
    delay: Duration,
    park_after: Option<Duration>,
    /// The code of the leases that may not have ended.
    recent: VecDeque<Arc<LoadedCode>>,
    /// The count of leases left, and the doorbells, when it last looked.
    left: u64,
    doorbells: [u8; MAX_CLIENTS],
    /// When it last saw a client at work.
    active_at: Instant,
    /// When it last asked the driver about the stream.
    watched_at: Instant,
}

/// Starts a service's keeper. `lease` must describe the service's resources.
pub fn spawn(
    service: &Arc<StartedService>,
    lease: LeaseParams,
    landing: usize,
    park_after: Option<Duration>,
) -> Result<()> {
    let is_leased = !service.lifecycle.is_exclusive();
    let length = service.lifecycle.lease.unwrap_or(Duration::MAX);
    let mut keeper = Keeper {
        service: service.clone(),
        lease: LeaseParams { length: length.as_nanos().try_into().unwrap_or(u64::MAX), ..lease },
        landing,
        depth: if is_leased { 2 } else { 1 },
        tick: (length / 4).clamp(Duration::from_micros(10), WATCH),
        // A raw kernel does not wait for its successor.
        delay: if service.description.listing.is_raw() { Duration::ZERO } else { length / 4 * 3 },
        park_after: park_after.filter(|_| is_leased),
        recent: VecDeque::new(),
        left: 0,
        doorbells: [0; MAX_CLIENTS],
        active_at: Instant::now(),
        watched_at: Instant::now(),
    };
    let thread = std::thread::Builder::new().name("dwell-keeper".into()).spawn(move || {
        let Err(why) = keeper.keep();
        keeper.retire(why);
    });
    thread.map(drop).map_err(Error::system("start the keeper's thread"))
}

impl Keeper {
    /// Returns only with the reason why the service has ended.
    fn keep(&mut self) -> Result<Infallible> {
        let service = self.service.clone();
        let lifecycle = &*service.lifecycle;
        let mut control = lifecycle.control.lock();
        loop {
            lifecycle.check()?;
            MutexGuard::unlocked(&mut control, || {
                service.endpoint.publish_time();
                service.endpoint.take_replies();
                service.log.read_in_background();
            });
            self.observe(&mut control);
            let out = control.launched - self.left;
            let is_due = out == 0 || control.progress_at.elapsed() >= self.delay;
            if lifecycle.may_run(&control) && out < self.depth && is_due {
                self.launch(&mut control, out)?;
            } else if out == 0 && !control.is_paused && !service.endpoint.events.has_receiver() {
                if !lifecycle.has_ended() {
                    lifecycle.changed.wait(&mut control);
                }
                // A caller is waiting, and everything else can follow the launch.
                if lifecycle.may_run(&control) {
                    self.active_at = Instant::now();
                    self.launch(&mut control, 0)?;
                }
            } else if control.progress_at.max(self.watched_at).elapsed() >= WATCH {
                MutexGuard::unlocked(&mut control, || lifecycle.resources.is_idle())?;
                self.watched_at = Instant::now();
            } else {
                let nap = self.nap(&control, out);
                lifecycle.changed.wait_for(&mut control, nap);
            }
        }
    }

    /// How long to sleep while `out` leases have not left.
    fn nap(&self, control: &Control, out: u64) -> Duration {
        let until_due = self.delay.checked_sub(control.progress_at.elapsed());
        match out {
            // Off the device, somebody may still be waiting, who must hear if the context dies.
            0 => WATCH,
            1 if self.depth > 1 => until_due.map_or(self.tick, |left| left.min(self.tick)),
            // The next delay counts from when the hand-off is seen.
            2 if !self.delay.is_zero() => self.tick / 4,
            _ => self.tick,
        }
    }

    /// Notes hand-offs and calls, and parks the service once it has been quiet for long enough.
    fn observe(&mut self, control: &mut Control) {
        let StartedService { mailbox, endpoint, lifecycle, .. } = &*self.service;
        let now = Instant::now();
        let left = mailbox.leases_left();
        if std::mem::replace(&mut self.left, left) != left {
            control.progress_at = now;
        }
        let request = LatestRequest::read(mailbox);
        if std::mem::replace(&mut control.latest_request, request) != request {
            control.latest_request_at = now;
        }
        let doorbells = mailbox.doorbells();
        let has_rung = std::mem::replace(&mut self.doorbells, doorbells) != doorbells;
        if has_rung || control.is_wanted || endpoint.queued() > 0 {
            self.active_at = now;
            control.is_parked = false;
        } else if !control.is_parked && self.park_after.is_some_and(|quiet| now - self.active_at >= quiet) {
            lifecycle.try_park(control);
        }
        lifecycle.publish(control);
    }

    /// Queues one more lease, behind the `out` that have not left.
    fn launch(&mut self, control: &mut MutexGuard<'_, Control>, out: u64) -> Result<()> {
        let lifecycle = &self.service.lifecycle;
        let code = control.code.clone().expect("the code stays until the service retires");
        let lease =
            LeaseParams { number: control.launched, watch: self.lease.watch | log::wanted_level(), ..self.lease };
        control.launched += 1;
        control.is_wanted = false;
        if out == 0 {
            control.progress_at = Instant::now();
        }
        // The command may still say what held a moment ago.
        lifecycle.publish(control);
        // SAFETY: `start` sized the resources for the lease, which is the next in order, and `recent` keeps the code.
        MutexGuard::unlocked(control, || unsafe { lifecycle.resources.launch(code.function(), lease, self.landing) })?;
        control.queued = control.launched;
        self.service.mailbox.set_leases_queued(control.queued);
        // A lease has ended for certain once the one after it has left.
        self.recent.push_front(code);
        self.recent.truncate(self.depth as usize + 1);
        Ok(())
    }

    /// Waits for the device to finish with the service, however long that takes, since until then
    /// nothing that it uses may be freed. Nobody waits for this thread.
    fn retire(self, why: Error) {
        let StartedService { lifecycle, log, .. } = &*self.service;
        lifecycle.end(why);
        let mut nap = Duration::from_micros(20);
        while let Ok(false) = lifecycle.resources.is_idle() {
            std::thread::sleep(nap);
            nap = (nap * 2).min(WATCH);
        }
        lifecycle.retire();
        log.finish();
    }
}
