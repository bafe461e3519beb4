//! Letting the process exit while services are live, or are being compiled.
//!
//! The driver's own clean-up must not wait for a resident kernel, nor run under the feet of a thread that is in the driver.
//! So a handler of ours runs first, stops the services, and waits for such threads.
#![cfg_attr(not(feature = "cuda"), expect(dead_code, reason = "the simulator's threads just end"))]

use std::sync::Weak;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize, Ordering::SeqCst};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::{Error, Result};

/// How long an exit waits for an ordinary driver call, which may be stuck for good.
const CALL_GRACE: Duration = Duration::from_secs(1);
/// How long it waits for the driver to start or to compile, which takes long but always ends.
const SET_UP_GRACE: Duration = Duration::from_secs(120);
/// How often the handler is registered again meanwhile.
const RENEWAL: Duration = Duration::from_millis(2);

/// The process that registered the handler.
static PROCESS: AtomicU32 = AtomicU32::new(0);
static SERVICES: Mutex<Vec<Weak<dyn Stoppable>>> = Mutex::new(Vec::new());
static EXITING: AtomicBool = AtomicBool::new(false);
static IN_DRIVER: AtomicUsize = AtomicUsize::new(0);
static SETTING_UP: AtomicUsize = AtomicUsize::new(0);

/// A service, as an exit sees it.
pub trait Stoppable: Send + Sync {
    /// Tells the service to leave the device, and does not wait.
    fn request_stop(&self);
}

/// Has a service stopped at exit.
pub fn stop_at_exit(service: Weak<dyn Stoppable>) {
    let mut services = SERVICES.lock();
    services.retain(|service| service.strong_count() > 0);
    services.push(service);
}

/// Delays an exit while it lives.
pub struct Delay(&'static AtomicUsize);

impl Delay {
    fn new(count: &'static AtomicUsize) -> Result<Self> {
        count.fetch_add(1, SeqCst);
        let delay = Self(count);
        if EXITING.load(SeqCst) {
            return Err(Error::System { what: "call the driver", reason: "the process is exiting".into() });
        }
        Ok(delay)
    }
}

impl Drop for Delay {
    fn drop(&mut self) {
        self.0.fetch_sub(1, SeqCst);
    }
}

/// Grants the right to call the driver, unless the process is exiting.
pub fn hold_off() -> Result<Delay> {
    Delay::new(&IN_DRIVER)
}

/// Starts the driver or has it compile, which an exit then waits for.
///
/// In such work the driver loads further libraries, and they register exit handlers of their own. Handlers run in
/// reverse order, so ours is registered again and again until the work is done. That leaves a gap of [`RENEWAL`], which
/// [`MainThreadGuard`] closes for an exit from the main thread, if that thread has called this, as it does to open a GPU.
pub fn set_up<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    let _delay = Delay::new(&SETTING_UP)?;
    register();
    MainThreadGuard::arm();
    let result = thread::scope(|scope| {
        let (_working, done) = mpsc::channel::<()>();
        let renew = move || {
            while done.recv_timeout(RENEWAL) == Err(RecvTimeoutError::Timeout) {
                register();
            }
        };
        let thread = thread::Builder::new().name("dwell-exit".into());
        thread.spawn_scoped(scope, renew).map_err(Error::system("start a thread"))?;
        work()
    });
    register();
    result
}

/// Awaits set-up before any exit handler runs, since `exit` first destroys its own thread's values.
struct MainThreadGuard;

impl MainThreadGuard {
    /// It does nothing on another thread, whose values are also destroyed when only that thread ends.
    fn arm() {
        thread_local!(static GUARD: MainThreadGuard = const { MainThreadGuard });
        // SAFETY: the call has no requirements.
        if unsafe { libc::syscall(libc::SYS_gettid) } == libc::c_long::from(std::process::id()) {
            let _ = GUARD.try_with(|_| ());
        }
    }
}

impl Drop for MainThreadGuard {
    fn drop(&mut self) {
        if PROCESS.load(SeqCst) == std::process::id() {
            await_none(&SETTING_UP, SET_UP_GRACE);
        }
    }
}

fn await_none(count: &AtomicUsize, grace: Duration) {
    let start = Instant::now();
    while count.load(SeqCst) > 0 && start.elapsed() < grace {
        thread::sleep(Duration::from_micros(100));
    }
}

fn register() {
    PROCESS.store(std::process::id(), SeqCst);
    if !EXITING.load(SeqCst) {
        // SAFETY: the handler takes nothing and does not unwind.
        unsafe { libc::atexit(on_exit) };
    }
}

extern "C" fn on_exit() {
    // A forked child has neither the threads nor the mailboxes.
    if PROCESS.load(SeqCst) != std::process::id() || EXITING.swap(true, SeqCst) {
        return;
    }
    let services: Vec<_> = SERVICES.lock().iter().filter_map(Weak::upgrade).collect();
    services.iter().for_each(|service| service.request_stop());
    await_none(&SETTING_UP, SET_UP_GRACE);
    await_none(&IN_DRIVER, CALL_GRACE);
}
