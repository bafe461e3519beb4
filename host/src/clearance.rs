//! Taking services off the device for a driver call.
//!
//! A call that waits for every kernel holds the driver's lock meanwhile, so no service gets another lease. Were it made
//! beside a long handler, all would stall for as long. So it is made only once every service has left.
//!
//! A service that has left must not wait for that handler either. It is let back when another has taken twice as long to
//! leave as it did itself. When the slow one has left, those that went back are asked again. The slowest is never let back,
//! so this ends even if all are always busy.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::roster::Roster;
use crate::service::Core;
use crate::wait::Waiter;

/// How long even a service that left at once waits for the others.
const LEAST_PATIENCE: Duration = Duration::from_millis(1);
/// The longest wait for services to have their turn on the device.
const LONGEST_TURN: Duration = Duration::from_millis(100);

/// One of a device's two threads for the driver.
#[derive(Clone, Copy)]
pub enum Holder {
    /// It loads, unloads and frees, and runs plain kernels.
    Janitor,
    /// It allocates and copies.
    Copier,
}

/// The services that a driver call could wait for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Scope {
    /// Those that never hand over: the call's stream can share a hardware queue with theirs.
    Exclusive,
    /// All of them: the call waits for every kernel.
    All,
}

impl Scope {
    pub fn covers(self, service: &Core) -> bool {
        self == Self::All || service.is_exclusive() || service.device.0.backend.facts().sanitized
    }
}

#[derive(Clone, Copy)]
enum Stage {
    /// It was asked to leave at this time.
    Leaving(Instant),
    /// It has waited for the others since this time.
    Off(Instant),
    Back,
}

struct Standing {
    service: Arc<Core>,
    stage: Stage,
    /// The longest that it has taken to leave.
    slowest: Duration,
}

impl Standing {
    fn ask(&mut self, holder: Holder) {
        self.service.hold(holder, true);
        self.stage = Stage::Leaving(Instant::now());
    }

    fn note_if_off(&mut self) {
        if let Stage::Leaving(asked_at) = self.stage
            && self.service.is_off_device()
        {
            self.slowest = self.slowest.max(asked_at.elapsed());
            self.stage = Stage::Off(Instant::now());
        }
    }

    fn let_back_if_due(&mut self, holder: Holder) {
        if let Stage::Off(since) = self.stage
            && since.elapsed() > 2 * self.slowest + LEAST_PATIENCE
        {
            self.service.hold(holder, false);
            self.stage = Stage::Back;
        }
    }

    fn is_leaving(&self) -> bool {
        matches!(self.stage, Stage::Leaving(_))
    }
}

/// Keeps services off the device while it lives.
pub struct Clearance<'a> {
    roster: &'a Roster,
    holder: Holder,
}

impl<'a> Clearance<'a> {
    /// Waits until the services in `scope` are off the device, which a handler that never returns prevents for good.
    pub fn obtain(roster: &'a Roster, holder: Holder, scope: Scope) -> Self {
        let waiter = Waiter::new(LONGEST_TURN);
        while roster.in_scope(scope).iter().any(|core| core.is_owed_a_turn()) && waiter.pause(String::new).is_ok() {}

        roster.set_scope(holder, Some(scope));
        let mut standings: HashMap<*const Core, Standing> = HashMap::new();
        let waiter = Waiter::new(Duration::MAX);
        loop {
            // Services can start meanwhile.
            for service in roster.in_scope(scope) {
                standings.entry(Arc::as_ptr(&service)).or_insert_with(|| {
                    let mut standing = Standing { service, stage: Stage::Back, slowest: Duration::ZERO };
                    standing.ask(holder);
                    standing
                });
            }
            standings.retain(|_, standing| !standing.service.is_retired());
            standings.values_mut().for_each(Standing::note_if_off);
            if standings.values().any(Standing::is_leaving) {
                standings.values_mut().for_each(|standing| standing.let_back_if_due(holder));
            } else if standings.values().all(|standing| matches!(standing.stage, Stage::Off(_))) {
                return Self { roster, holder };
            } else {
                standings.values_mut().for_each(|standing| standing.ask(holder));
            }
            let _ = waiter.pause(String::new);
        }
    }
}

impl Drop for Clearance<'_> {
    fn drop(&mut self) {
        self.roster.set_scope(self.holder, None);
    }
}
