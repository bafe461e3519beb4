//! What a service's clients and its keeper share.
//!
//! Whoever wants the service to leave writes the mailbox's command. That needs neither the keeper
//! nor the driver, so it works while either is stuck.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed, Ordering::SeqCst, fence};
use std::sync::{Arc, OnceLock};
use std::thread::Thread;
use std::time::{Duration, Instant};

use dwell_shared::mailbox::{INIT, MAX_CLIENTS};
use dwell_shared::manifest::Method;
use dwell_shared::module::Listing;
use dwell_shared::packet::{MAX_METHODS, Span};
use parking_lot::{Condvar, Mutex};

use super::flows::Flows;
use super::mailbox::Mailbox;
use crate::backend::Berth;
use crate::buffer::Memory;
use crate::client::{SPINS, channel::Channel};
use crate::device::Loaded;
use crate::{Device, Error, Options, Panic, Residency, Result};

pub struct Core {
    pub device: Device,
    /// The first code's manifest. An upgrade changes nothing in it that matters here.
    pub listing: Listing,
    pub(super) methods: &'static [Method],
    pub(super) residency: Residency,
    /// Whether the service needs a core of the host's, so that a caller should not spin.
    pub(super) simulated: bool,
    pub(super) berth: Arc<dyn Berth>,
    pub mailbox: Mailbox,
    pub ports: [Port; MAX_CLIENTS],
    /// How many clients each port has.
    pub users: Mutex<[usize; MAX_CLIENTS]>,
    /// A bit for each port whose tickets are being awaited, and the thread that watches them.
    pub awaited: AtomicU64,
    pub waker: Mutex<Option<Thread>>,
    /// The buffers that the service owns.
    pub kept: Mutex<Vec<Memory>>,
    pub has_receiver: AtomicBool,
    pub flows: Flows,
    /// Its worker blocks.
    pub workers: usize,
    pub(super) control: Mutex<Control>,
    /// Wakes the keeper.
    pub(super) changed: Condvar,
    /// A copy of [`Control::parked`] that a client can watch without the lock.
    pub(super) parked: AtomicBool,
    /// Why the service has ended.
    pub(super) ended: OnceLock<Error>,
    /// Whether the device has finished with the service.
    pub(super) retired: AtomicBool,
}

/// Aligned so that two clients share no cache line.
#[derive(Default)]
#[repr(align(128))]
pub struct Port {
    pub channel: Mutex<Channel>,
    /// Whether it has requests in flight that no caller may be watching.
    pub busy: AtomicBool,
}

pub(super) struct Control {
    /// The code for the next lease, until the service ends.
    pub code: Option<Arc<Loaded>>,
    /// Leases that the keeper has begun to launch.
    pub launched: u64,
    /// Leases that the driver has accepted.
    pub queued: u64,
    /// The last lease that must end before an upgrade is in force, plus one.
    pub superseded: u64,
    pub paused: bool,
    pub parked: bool,
    /// Whether a blocking operation needs it out of the way.
    pub cleared: bool,
    /// Whether a client has waited since the last launch.
    pub wanted: bool,
    pub parks: u64,
    /// When a lease last ended, or the first of a run was launched.
    pub progress_at: Instant,
}

impl Core {
    /// No service may be using `berth`.
    pub(super) unsafe fn new(
        code: Arc<Loaded>,
        listing: Listing,
        methods: &'static [Method],
        berth: Arc<dyn Berth>,
        workers: usize,
        options: &Options,
    ) -> Self {
        Self {
            device: code.device.clone(),
            flows: Flows::new(listing.team.flows),
            workers,
            listing,
            methods,
            residency: options.residency,
            simulated: code.device.is_simulator(),
            // SAFETY: the caller vouches for the berth, which is kept beside the view.
            mailbox: unsafe { Mailbox::fresh(berth.addresses().mailbox) },
            berth,
            ports: std::array::from_fn(|_| Port::default()),
            users: Mutex::new([0; _]),
            awaited: AtomicU64::new(0),
            waker: Mutex::default(),
            kept: Mutex::default(),
            has_receiver: AtomicBool::new(false),
            control: Mutex::new(Control {
                code: Some(code),
                launched: 0,
                queued: 0,
                superseded: 0,
                paused: false,
                parked: false,
                cleared: false,
                wanted: true,
                parks: 0,
                progress_at: Instant::now(),
            }),
            changed: Condvar::new(),
            parked: AtomicBool::new(false),
            ended: OnceLock::new(),
            retired: AtomicBool::new(false),
        }
    }

    pub fn is_exclusive(&self) -> bool {
        self.residency == Residency::Exclusive
    }

    pub fn is_retired(&self) -> bool {
        self.retired.load(Relaxed)
    }

    /// Whether it counts against the device's limit.
    pub fn takes_room(&self) -> bool {
        self.check().is_ok() || self.mailbox.fault().is_none() && self.mailbox.entered() > self.mailbox.left()
    }

    pub(super) fn may_run(&self, control: &Control) -> bool {
        // An exclusive lease has no other reason to make way for its upgrade.
        let upgrading = self.is_exclusive() && self.mailbox.left() < control.superseded;
        !(control.paused || control.parked || control.cleared || upgrading || self.ended.get().is_some())
    }

    /// Tells the device and the clients what `control` now says.
    pub(super) fn publish(&self, control: &Control) {
        self.mailbox.command(self.may_run(control));
        self.parked.store(control.parked, Relaxed);
    }

    pub(super) fn change<T>(&self, change: impl FnOnce(&mut Control) -> T) -> T {
        let mut control = self.control.lock();
        let result = change(&mut control);
        self.publish(&control);
        self.changed.notify_one();
        result
    }

    /// Says that a client is waiting, which ends or puts off parking.
    #[cold]
    pub fn attend(&self) {
        let mut control = self.control.lock();
        control.wanted = true;
        if std::mem::take(&mut control.parked) || control.launched == self.mailbox.left() && self.may_run(&control) {
            self.publish(&control);
            self.changed.notify_one();
        }
    }

    /// Sees to it that a request which nobody waits for still runs.
    #[inline]
    pub fn wake_if_parked(&self) {
        // Pairs with the keeper's fence between announcing a parking and looking for busy ports.
        fence(SeqCst);
        if self.parked.load(Relaxed) {
            self.attend();
        }
    }

    /// How often a caller should look for its reply before it starts to give way.
    #[inline(always)]
    pub fn spins(&self) -> u32 {
        if self.simulated || self.parked.load(Relaxed) { 0 } else { SPINS }
    }

    #[inline(always)]
    pub fn has_ended(&self) -> bool {
        self.ended.get().is_some()
    }

    /// Takes back a buffer that a handler has returned.
    pub fn reclaim(&self, span: Span) -> Option<Memory> {
        let mut kept = self.kept.lock();
        let place = kept.iter().position(|memory| memory.span() == span)?;
        Some(kept.swap_remove(place))
    }

    /// Sets how long a handler waits for room for its events. A service that has ended never waits.
    pub fn set_event_patience(&self, patience: Duration) {
        let _control = self.control.lock();
        self.mailbox.set_event_patience(if self.has_ended() { Duration::ZERO } else { patience });
    }

    /// Like `check`, but a stop lets the running handler finish and reply.
    pub fn check_for_caller(&self) -> Result<()> {
        match self.check() {
            Err(Error::Stopped { .. }) if !self.is_retired() && self.mailbox.entered() > self.mailbox.left() => Ok(()),
            other => other,
        }
    }

    /// Fails if the service has ended.
    pub fn check(&self) -> Result<()> {
        if let Some(fault) = self.mailbox.fault() {
            let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).trim_end_matches('\0').to_owned();
            return Err(Error::Panicked(Box::new(Panic {
                service: self.listing.name.clone(),
                method: match fault.method {
                    INIT => "init",
                    number => self.methods.get(number as usize % MAX_METHODS).map_or("run", |method| method.name),
                },
                lane: fault.lane,
                file: text(&fault.file),
                line: fault.line,
                message: text(&fault.message),
            })));
        }
        self.ended.get().cloned().map_or(Ok(()), Err)
    }

    pub(super) fn end(&self, why: Error) {
        self.change(|_| drop(self.ended.set(why)));
        self.set_event_patience(Duration::ZERO);
    }
}

impl Drop for Core {
    fn drop(&mut self) {
        // The keeper holds the core until the device has finished with the berth.
        if self.ended.get().is_none_or(|why| matches!(why, Error::Stopped { .. } | Error::Panicked(_))) {
            self.device.0.spare_berths.lock().push(self.berth.clone());
        }
    }
}
