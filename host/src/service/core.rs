//! What a service's clients and its keeper share.
//!
//! Whoever wants the service to leave writes the mailbox's command. That needs neither the keeper
//! nor the driver, so it works while either is stuck.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::thread::Thread;
use std::time::{Duration, Instant};

use dwell_shared::mailbox::{LEAVE, MAX_CLIENTS, RUN, Taken, YIELD};
use dwell_shared::manifest::Method;
use dwell_shared::module::Listing;
use dwell_shared::packet::Span;
use dwell_shared::steps;
use parking_lot::{Condvar, Mutex};

use super::flows::Flows;
use super::holds::Holds;
use super::mailbox::Mailbox;
use super::scribe::Scribe;
use crate::backend::Berth;
use crate::buffer::Memory;
use crate::client::{SPINS, channel::Channel};
use crate::device::Loaded;
use crate::{Device, Error, Options, Residency, Result};

/// How long a caller waits for the device to finish with a service that has ended. Only then is it
/// certain which requests have run.
const SETTLING: Duration = Duration::from_millis(50);

/// How long after a service has ended its blocks are worth waiting for. Its handler may never return.
pub const LEAVING: Duration = Duration::from_secs(1);

pub struct Core {
    pub device: Device,
    /// The first code's manifest. An upgrade changes nothing in it that matters here.
    pub listing: Listing,
    /// The options that would start the latest code, and that code's manifest.
    pub(super) current: Mutex<(Options, Listing)>,
    pub(super) methods: &'static [Method],
    pub(super) residency: Residency,
    /// The length of a lease.
    pub(super) lease: Duration,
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
    pub(super) scribe: Scribe,
    /// When the service's clock read 0. Whoever holds the lock may set the device's copy.
    born: (Instant, Mutex<()>),
    /// Its worker blocks.
    pub workers: usize,
    pub(super) control: Mutex<Control>,
    /// Wakes the keeper.
    pub(super) changed: Condvar,
    /// A copy of [`Control::parked`] that a client can watch without the lock.
    pub(super) parked: AtomicU64,
    /// Why the service has ended.
    pub(super) ended: OnceLock<Error>,
    ended_at: OnceLock<Instant>,
    /// When a caller first saw that it had ended and was not serving.
    settling: OnceLock<Instant>,
    /// Whether the device has finished with the service.
    pub(super) retired: AtomicU64,
}

/// Aligned so that two clients share no cache line.
#[derive(Default)]
#[repr(align(128))]
pub struct Port {
    pub channel: Mutex<Channel>,
    /// The requests that it has accepted. Whoever holds the channel may write these two.
    pub sent: AtomicU64,
    /// Those in flight that no caller may be watching.
    pub queued: AtomicU64,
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
    /// The driver calls that need it off the device.
    pub holds: Holds,
    /// Whether a client has waited since the last launch.
    pub wanted: bool,
    pub parks: u64,
    /// When a lease last ended, or the first of a run was launched.
    pub progress_at: Instant,
    /// The last request that the supervisor was seen to take, and when that was first seen.
    pub taken: ((usize, u64), Instant),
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
            current: Mutex::new((options.clone(), listing.clone())),
            listing,
            methods,
            residency: options.residency,
            lease: if let Residency::Leased(length) = options.residency { length } else { Duration::MAX },
            scribe: Scribe::new(),
            born: (Instant::now(), Mutex::new(())),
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
                holds: Holds::new(),
                wanted: true,
                parks: 0,
                progress_at: Instant::now(),
                taken: ((0, 0), Instant::now()),
            }),
            changed: Condvar::new(),
            parked: AtomicU64::new(0),
            ended: OnceLock::new(),
            ended_at: OnceLock::new(),
            settling: OnceLock::new(),
            retired: AtomicU64::new(0),
        }
    }

    pub fn is_exclusive(&self) -> bool {
        self.residency == Residency::Exclusive
    }

    pub fn is_retired(&self) -> bool {
        steps::has_ended(&self.retired)
    }

    /// Whether it has just ended, and a lease that was queued may still be to run.
    pub fn is_leaving(&self) -> bool {
        self.ended_at.get().is_some_and(|ended| ended.elapsed() < LEAVING) && !self.is_retired()
    }

    /// Whether it counts against the device's limit.
    pub fn takes_room(&self) -> bool {
        self.check().is_ok()
            || self.mailbox.fault().is_none() && (self.is_leaving() || self.mailbox.entered() > self.mailbox.left())
    }

    pub(super) fn may_run(&self, control: &Control) -> bool {
        // An exclusive lease has no other reason to make way for its upgrade.
        let upgrading = self.is_exclusive() && self.mailbox.left() < control.superseded;
        !(control.paused || control.parked || control.holds.is_held() || upgrading || self.ended.get().is_some())
    }

    /// Tells the device and the clients what `control` now says.
    pub(super) fn publish(&self, control: &Control) {
        self.mailbox.command(match self.may_run(control) {
            true => RUN,
            false if control.paused || self.has_ended() => LEAVE,
            false => YIELD,
        });
        self.parked.store(control.parked.into(), Relaxed);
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
        if steps::must_wake(&self.parked) {
            self.attend();
        }
    }

    /// How often a caller should look for its reply before it starts to give way.
    #[inline(always)]
    pub fn spins(&self) -> u32 {
        match self.simulated || self.parked.load(Relaxed) != 0 {
            true => 0,
            // Python holds the GIL until its watcher is called.
            false if crate::wait::is_watched() => SPINS / 16,
            false => SPINS,
        }
    }

    #[inline(always)]
    pub fn has_ended(&self) -> bool {
        self.ended.get().is_some()
    }

    /// The time on the service's clock, in microseconds, which fits the side bits of two words.
    pub fn clock_at(&self, time: Instant) -> u64 {
        time.saturating_duration_since(self.born.0).as_micros().min((1 << 48) - 1) as u64
    }

    /// Tells the device the time. A request that has expired, and is not among those that this says have
    /// been taken from the client, will never run.
    pub fn advance_clock(&self, client: usize) -> Taken {
        let (_writer, (clock, taken)) = (self.born.1.lock(), self.mailbox.clock_and_taken(client));
        bytemuck::cast(steps::advance_clock(clock, self.clock_at(Instant::now()), taken))
    }

    /// Counts one more flow, unless the service has no room for it or is being upgraded.
    #[inline]
    pub fn try_enter_flow(&self) -> bool {
        self.flows.try_enter(|| self.mailbox.left())
    }

    /// Takes back a buffer that a handler has returned, or never got.
    pub fn reclaim(&self, span: Span) -> Option<Memory> {
        let mut kept = self.kept.lock();
        let place = kept.iter().position(|memory| memory.span() == span)?;
        Some(kept.swap_remove(place))
    }

    /// Sets how long a handler waits for room for its events. A service that has ended never waits.
    pub fn set_event_patience(&self, patience: Duration) {
        let _control = self.control.lock();
        self.mailbox.set_event_patience(if self.has_ended() { Duration::ZERO } else { patience });
        self.changed.notify_one();
    }

    /// Like `check`, but it lets a stopped service's handler finish and reply, and the device settle.
    pub fn check_for_caller(&self) -> Result<()> {
        let Err(why) = self.check() else { return Ok(()) };
        let is_stop = matches!(why, Error::Stopped { .. });
        if self.is_retired() || !(is_stop || matches!(why, Error::Panicked(_))) {
            return Err(why);
        }
        let first_sight = || {
            self.changed.notify_one();
            Instant::now()
        };
        let serving = is_stop && self.mailbox.entered() > self.mailbox.left();
        if serving || self.settling.get_or_init(first_sight).elapsed() < SETTLING { Ok(()) } else { Err(why) }
    }

    /// Fails if the service has ended.
    pub fn check(&self) -> Result<()> {
        if let Some(fault) = self.mailbox.fault() {
            return Err(Error::Panicked(Box::new(self.describe_panic(fault))));
        }
        self.ended.get().cloned().map_or(Ok(()), Err)
    }

    pub(super) fn end(&self, why: Error) {
        self.ended_at.get_or_init(Instant::now);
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
