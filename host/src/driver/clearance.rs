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

use super::registry::Registry;
use super::resident::{DriverRole, Resident, Scope};
use crate::wait::Waiter;

/// How long even a service that left at once waits for the others.
const LEAST_PATIENCE: Duration = Duration::from_millis(1);
/// The longest wait for services to have their turn on the device.
const LONGEST_TURN: Duration = Duration::from_millis(100);

#[derive(Clone, Copy)]
enum Whereabouts {
    /// It was asked to leave at this time.
    Leaving(Instant),
    /// It has waited for the others since this time.
    Off(Instant),
    /// It has been let back on the device.
    Back,
}

/// One service that a clearance is taking off the device.
struct Eviction {
    service: Arc<dyn Resident>,
    stage: Whereabouts,
    /// The longest that it has taken to leave.
    slowest: Duration,
}

impl Eviction {
    fn ask(&mut self, role: DriverRole) {
        self.service.set_held(role, true);
        self.stage = Whereabouts::Leaving(Instant::now());
    }

    fn note_if_off(&mut self) {
        if let Whereabouts::Leaving(asked_at) = self.stage
            && self.service.is_off_device()
        {
            self.slowest = self.slowest.max(asked_at.elapsed());
            self.stage = Whereabouts::Off(Instant::now());
        }
    }

    fn let_back_if_due(&mut self, role: DriverRole) {
        if let Whereabouts::Off(since) = self.stage
            && since.elapsed() > 2 * self.slowest + LEAST_PATIENCE
        {
            self.service.set_held(role, false);
            self.stage = Whereabouts::Back;
        }
    }

    fn is_leaving(&self) -> bool {
        matches!(self.stage, Whereabouts::Leaving(_))
    }
}

/// Keeps services off the device while it lives.
pub struct Clearance<'a> {
    registry: &'a Registry,
    role: DriverRole,
}

impl<'a> Clearance<'a> {
    /// Waits until the services in `scope` are off the device, which a handler that never returns prevents for good.
    pub fn obtain(registry: &'a Registry, role: DriverRole, scope: Scope) -> Self {
        let waiter = Waiter::new(LONGEST_TURN);
        while registry.in_scope(scope).iter().any(|service| service.is_owed_a_turn())
            && waiter.pause(String::new).is_ok()
        {}

        registry.set_scope(role, Some(scope));
        let mut evictions: HashMap<*const (), Eviction> = HashMap::new();
        let waiter = Waiter::new(Duration::MAX);
        loop {
            // Services can start meanwhile.
            for service in registry.in_scope(scope) {
                evictions.entry(Arc::as_ptr(&service).cast()).or_insert_with(|| {
                    let mut eviction = Eviction { service, stage: Whereabouts::Back, slowest: Duration::ZERO };
                    eviction.ask(role);
                    eviction
                });
            }
            evictions.retain(|_, eviction| !eviction.service.is_retired());
            evictions.values_mut().for_each(Eviction::note_if_off);
            if evictions.values().any(Eviction::is_leaving) {
                evictions.values_mut().for_each(|eviction| eviction.let_back_if_due(role));
            } else if evictions.values().all(|eviction| matches!(eviction.stage, Whereabouts::Off(_))) {
                return Self { registry, role };
            } else {
                evictions.values_mut().for_each(|eviction| eviction.ask(role));
            }
            let _ = waiter.pause(String::new);
        }
    }
}

impl Drop for Clearance<'_> {
    fn drop(&mut self) {
        self.registry.set_scope(self.role, None);
    }
}
