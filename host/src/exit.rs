//! Letting the process exit while services are live.
//!
//! The driver's own clean-up must not wait for a resident kernel, nor run under a keeper's feet.
#![cfg_attr(not(feature = "cuda"), expect(dead_code, reason = "the simulator's threads just end"))]

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, OnceLock, Weak};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::service::Core;
use crate::{Error, Result};

/// How long an exit waits for driver calls in progress.
const GRACE: Duration = Duration::from_millis(200);

static PROCESS: OnceLock<u32> = OnceLock::new();
static SERVICES: Mutex<Vec<Weak<Core>>> = Mutex::new(Vec::new());
static EXITING: AtomicBool = AtomicBool::new(false);
static IN_DRIVER: AtomicUsize = AtomicUsize::new(0);

/// Call this once the driver is initialised: exit handlers run in reverse, so ours comes before its own.
pub fn watch() {
    PROCESS.get_or_init(|| {
        // SAFETY: the handler takes nothing and does not unwind.
        unsafe { libc::atexit(on_exit) };
        std::process::id()
    });
}

/// Has a service stopped at exit.
pub fn enlist(service: &Arc<Core>) {
    let mut services = SERVICES.lock();
    services.retain(|service| service.strong_count() > 0);
    services.push(Arc::downgrade(service));
}

/// Delays an exit while it lives.
pub struct InDriver(());

/// Grants the right to call the driver, unless the process is exiting.
pub fn hold_off() -> Result<InDriver> {
    IN_DRIVER.fetch_add(1, SeqCst);
    let guard = InDriver(());
    if EXITING.load(SeqCst) {
        return Err(Error::System { what: "call the driver", reason: "the process is exiting".into() });
    }
    Ok(guard)
}

impl Drop for InDriver {
    fn drop(&mut self) {
        IN_DRIVER.fetch_sub(1, SeqCst);
    }
}

extern "C" fn on_exit() {
    // A forked child has neither the threads nor the mailboxes.
    if PROCESS.get() != Some(&std::process::id()) {
        return;
    }
    EXITING.store(true, SeqCst);
    let services: Vec<_> = SERVICES.lock().iter().filter_map(Weak::upgrade).collect();
    services.iter().for_each(|service| service.request_stop());
    let start = Instant::now();
    while IN_DRIVER.load(SeqCst) > 0 && start.elapsed() < GRACE {
        std::thread::sleep(Duration::from_micros(100));
    }
}
