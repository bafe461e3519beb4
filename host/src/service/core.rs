//! What a service's clients and its keeper share, and the ways to control the service.
//!
//! Whoever wants the service to leave writes the mailbox's command. That needs neither the keeper
//! nor the driver, so it works while either is stuck.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use dwell_shared::mailbox::MAX_CLIENTS;
use dwell_shared::manifest::Method;
use dwell_shared::module::Listing;
use parking_lot::{Condvar, Mutex};

use super::channel::Channel;
use super::mailbox::Mailbox;
use super::wait::Waiter;
use crate::backend::Berth;
use crate::device::Loaded;
use crate::{Device, Error, Options, Panic, Residency, Result};

/// How far past its lease a handler may run before blocking operations are held back.
const OVERRUN: Duration = Duration::from_millis(100);

pub struct Core {
    pub device: Device,
    /// The first code's manifest. An upgrade changes nothing in it that matters here.
    pub listing: Listing,
    pub(super) methods: &'static [Method],
    pub(super) residency: Residency,
    /// Whether the service needs a core of the host's, so that a caller should not spin.
    pub(super) simulated: bool,
    pub(super) berth: Arc<dyn Berth>,
    pub(super) mailbox: Mailbox,
    pub(super) channels: [Mutex<Channel>; MAX_CLIENTS],
    /// A bit for each channel that a client has.
    pub(super) connected: AtomicU64,
    /// A bit for each channel whose caller gave up on its request.
    pub(super) abandoned: AtomicU64,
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
        options: &Options,
    ) -> Self {
        Self {
            device: code.device.clone(),
            listing,
            methods,
            residency: options.residency,
            simulated: code.device.is_simulator(),
            // SAFETY: the caller vouches for the berth, which is kept beside the view.
            mailbox: unsafe { Mailbox::fresh(berth.addresses().mailbox) },
            berth,
            channels: std::array::from_fn(|_| Mutex::default()),
            connected: AtomicU64::new(0),
            abandoned: AtomicU64::new(0),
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
    pub(super) fn attend(&self) {
        let mut control = self.control.lock();
        control.wanted = true;
        if std::mem::take(&mut control.parked) || control.launched == self.mailbox.left() && self.may_run(&control) {
            self.publish(&control);
            self.changed.notify_one();
        }
    }

    /// Fails if the service has ended.
    pub(super) fn check(&self) -> Result<()> {
        if let Some(fault) = self.mailbox.fault() {
            let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).trim_end_matches('\0').to_owned();
            return Err(Error::Panicked(Box::new(Panic {
                service: self.listing.name.clone(),
                method: self.methods.get(fault.method as usize).map_or("init", |method| method.name),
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
    }

    pub fn request_stop(&self) {
        self.end(Error::Stopped { service: self.listing.name.clone() });
    }

    /// Waits for a condition, whether or not the service ends.
    pub(super) fn until(&self, what: &str, timeout: Duration, mut done: impl FnMut() -> Result<bool>) -> Result<()> {
        let waiter = Waiter::new(timeout);
        while !done()? {
            waiter.pause(|| format!("{what} service `{}`", self.listing.name))?;
        }
        Ok(())
    }

    /// Waits until this many leases have stopped serving. Fails if the service ends.
    pub(super) fn await_left(&self, what: &str, timeout: Duration, leases: u64) -> Result<()> {
        self.until(what, timeout, || self.check().map(|()| self.mailbox.left() >= leases))
    }

    /// Ends the service, and waits until it is not serving. A launch that is stuck in the driver is
    /// not waited for: that lease will see the command.
    pub(super) fn stop(&self, timeout: Duration) -> Result<()> {
        self.request_stop();
        self.until("stopping", timeout, || match self.check() {
            Ok(()) | Err(Error::Stopped { .. }) => {
                Ok(self.is_retired() || self.mailbox.left() >= self.control.lock().queued.max(self.mailbox.entered()))
            }
            Err(error) => Err(error),
        })
    }

    /// Keeps an exclusive service off the device, or lets it back.
    pub fn keep_clear(&self, cleared: bool) {
        if self.is_exclusive() {
            self.change(|control| control.cleared = cleared);
        }
    }

    /// Waits until an operation that waits for this service's kernel is sure to return.
    pub fn await_clear(&self, timeout: Duration) -> Result<()> {
        self.until("the running handler of", timeout, || {
            let control = self.control.lock();
            let handing_over = match self.residency {
                Residency::Leased(lease) => control.progress_at.elapsed() < lease.saturating_add(OVERRUN),
                Residency::Exclusive => false,
            };
            Ok(handing_over || self.is_retired() || self.mailbox.left() >= control.launched)
        })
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
