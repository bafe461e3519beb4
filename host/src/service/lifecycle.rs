//! Whether a service should be on the device, and whether it has ended.
//!
//! ```text
//!                  1               2
//!    Starting ──────────▶ Running ───▶ Away: paused, parked or held
//!        │                 │   ▲   3    │  │
//!        │ 4             4 │   └────────┘  │ 4
//!        └─────────────▶ Ended ◀───────────┘
//!                          │ 5
//!                          ▼
//!                       Retired
//! ```
//!
//! 1. The first lease has run `init`. From here on the keeper keeps the next lease queued.
//! 2. A client pauses it, the keeper parks it for being idle, or it is held for a driver call or a look at its state. It saves
//!    that state and leaves the device. Requests wait in the rings.
//! 3. None of those reasons is left. The keeper launches a lease.
//! 4. It is stopped, it panics, or the back end fails. The endpoint closes, but a handler may still be running.
//! 5. The device has finished with it. Only now do its loans end, and its memory and code go.
//!
//! Whoever wants the service to leave writes the mailbox's command. That needs neither the keeper nor the driver, so it
//! works while either is stuck.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use dwell_shared::mailbox::{LEAVE, RUN, YIELD};
use dwell_shared::steps;
use parking_lot::{Condvar, Mutex};

use super::control::Control;
use super::description::Description;
use crate::driver::{DriverRole, LEAVING, LoadedCode, ReservedResources, Resident};
use crate::endpoint::Endpoint;
use crate::exit::Stoppable;
use crate::mailbox::MailboxView;
use crate::{Error, Residency, Result};

/// How long a caller waits for a service that has ended to retire. Only then is it certain which requests have run.
const SETTLING: Duration = Duration::from_millis(50);

struct Ending {
    why: Error,
    at: Instant,
}

pub struct Lifecycle {
    description: Arc<Description>,
    endpoint: Arc<Endpoint>,
    mailbox: MailboxView,
    pub(super) resources: Arc<ReservedResources>,
    /// The length of a lease, unless the service is exclusive.
    pub(super) lease: Option<Duration>,
    pub(super) control: Mutex<Control>,
    /// Wakes the keeper.
    pub(super) changed: Condvar,
    ending: OnceLock<Ending>,
    /// When a caller first saw that it had ended and was not serving.
    settling_since: OnceLock<Instant>,
    retired: AtomicU64,
}

impl Lifecycle {
    pub(super) fn new(
        description: Arc<Description>,
        endpoint: Arc<Endpoint>,
        mailbox: MailboxView,
        resources: Arc<ReservedResources>,
        code: Arc<LoadedCode>,
        residency: Residency,
    ) -> Self {
        Self {
            description,
            endpoint,
            mailbox,
            resources,
            lease: if let Residency::Leased(length) = residency { Some(length) } else { None },
            control: Mutex::new(Control::new(code)),
            changed: Condvar::new(),
            ending: OnceLock::new(),
            settling_since: OnceLock::new(),
            retired: AtomicU64::new(0),
        }
    }

    /// Whether the service should be on the device.
    pub(super) fn may_run(&self, control: &Control) -> bool {
        // An exclusive lease has no other reason to make way for its upgrade.
        let is_upgrading = self.is_exclusive() && self.mailbox.leases_left() < control.superseded;
        !(control.is_paused || control.is_parked || control.is_held() || is_upgrading || self.has_ended())
    }

    /// Tells the device and the clients what `control` now says.
    pub(super) fn publish(&self, control: &mut Control) {
        self.mailbox.set_command(match self.may_run(control) {
            true => RUN,
            false if control.is_paused || self.has_ended() => LEAVE,
            false => YIELD,
        });
        self.endpoint.counters().parked.store(control.is_parked.into(), Relaxed);
        if self.mailbox.leases_left() >= control.superseded {
            control.flow_barrier = None;
        }
    }

    /// Changes the control state, publishes it, and wakes the keeper.
    pub(super) fn change<T>(&self, change: impl FnOnce(&mut Control) -> T) -> T {
        let mut control = self.control.lock();
        let result = change(&mut control);
        self.publish(&mut control);
        self.changed.notify_one();
        result
    }

    /// Has the keeper look at the service again.
    pub fn wake_keeper(&self) {
        self.change(|_| ());
    }

    /// Parks the service, unless a client has sent a request meanwhile.
    pub(super) fn try_park(&self, control: &mut Control) {
        let counters = self.endpoint.counters();
        control.is_parked = steps::try_park(&counters.parked, self.endpoint.queued_counts());
        counters.parks.fetch_add(control.is_parked.into(), Relaxed);
    }

    /// Says that a client is waiting, which ends or puts off parking.
    #[cold]
    pub fn note_waiting_client(&self) {
        let mut control = self.control.lock();
        control.is_wanted = true;
        let was_parked = std::mem::take(&mut control.is_parked);
        if was_parked || control.launched == self.mailbox.leases_left() && self.may_run(&control) {
            self.publish(&mut control);
            self.changed.notify_one();
        }
    }

    /// Fails with the cause if the service has ended.
    pub fn check(&self) -> Result<()> {
        if let Some(fault) = self.mailbox.fault() {
            return Err(Error::Panicked(Box::new(self.description.panic(fault))));
        }
        self.ending.get().map_or(Ok(()), |ending| Err(ending.why.clone()))
    }

    /// As `check`, for a caller that awaits a reply. It gives a stopped service's handler the time to reply, and any
    /// service a moment to retire.
    pub fn check_for_caller(&self) -> Result<()> {
        let Err(why) = self.check() else { return Ok(()) };
        if self.is_retired() || !is_orderly(&why) {
            return Err(why);
        }
        let first_sight = || {
            self.changed.notify_one();
            Instant::now()
        };
        let may_reply = matches!(why, Error::Stopped { .. }) && self.mailbox.is_serving();
        if may_reply || self.settling_since.get_or_init(first_sight).elapsed() < SETTLING { Ok(()) } else { Err(why) }
    }

    /// Ends the service: transition 4. The first cause stands.
    pub(super) fn end(&self, why: Error) {
        self.change(|control| {
            // The next owner can have the path as soon as this one has ended.
            control.socket = None;
            // The cause comes first, so that a client which finds the endpoint closed can read it.
            if !is_orderly(&self.ending.get_or_init(|| Ending { why, at: Instant::now() }).why) {
                self.resources.forbid_reuse();
            }
            self.endpoint.close();
            self.endpoint.events.close();
        });
    }

    /// Gives up all that the service held: transition 5. The device must have finished with it.
    pub(super) fn retire(&self) {
        // A blocking call takes no loan once it sees this, so the endpoint misses none.
        steps::end(&self.retired);
        self.endpoint.retire();
        let code = self.control.lock().code.take();
        drop(code);
    }
}

/// Whether a service that ended for this cause left its back end in working order.
fn is_orderly(why: &Error) -> bool {
    matches!(why, Error::Stopped { .. } | Error::Panicked(_))
}

impl Stoppable for Lifecycle {
    fn request_stop(&self) {
        self.end(Error::Stopped { service: self.name().into(), never_ran: false });
    }
}

impl Resident for Lifecycle {
    fn name(&self) -> &str {
        self.description.name()
    }

    fn workers(&self) -> usize {
        self.description.workers
    }

    fn is_exclusive(&self) -> bool {
        self.lease.is_none()
    }

    fn has_ended(&self) -> bool {
        self.ending.get().is_some()
    }

    fn is_leaving(&self) -> bool {
        self.ending.get().is_some_and(|ending| ending.at.elapsed() < LEAVING) && !self.is_retired()
    }

    fn is_retired(&self) -> bool {
        steps::has_ended(&self.retired)
    }

    fn takes_room(&self) -> bool {
        self.mailbox.fault().is_none() && (!self.has_ended() || self.is_leaving() || self.mailbox.is_serving())
    }

    fn set_held(&self, role: DriverRole, is_held: bool) {
        self.change(|control| control.holds.set(role, is_held, Instant::now()));
    }

    fn is_owed_a_turn(&self) -> bool {
        let control = self.control.lock();
        !(control.is_paused || control.is_parked || self.has_ended()) && control.holds.is_owed_a_turn(Instant::now())
    }

    fn is_off_device(&self) -> bool {
        let control = self.control.lock();
        let is_launching = control.launched > control.queued;
        drop(control);
        // A dead context runs nothing.
        !is_launching && self.resources.is_idle().unwrap_or(true)
    }
}
