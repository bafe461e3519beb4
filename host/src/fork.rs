//! Keeping a forked child away from its parent's devices.
//!
//! Pinned memory stays shared after `fork`, so a child's request would land in its parent's rings. The child has none of
//! dwell's threads either, and locks that they held stay locked. So in a child that was forked while a device was open,
//! every operation fails before it takes a lock, and every `Drop` leaks what it owns.

use std::sync::Once;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use crate::{Error, Result};

static OPEN_DEVICES: AtomicUsize = AtomicUsize::new(0);
static IS_CHILD: AtomicBool = AtomicBool::new(false);

/// Whether this process was forked while a device was open. If so, every handle in it is inherited.
#[inline(always)]
pub fn is_child() -> bool {
    IS_CHILD.load(Ordering::Relaxed)
}

/// Fails in such a process.
///
/// # Errors
///
/// [`Error::Forked`].
#[inline(always)]
pub fn check() -> Result<()> {
    if is_child() { Err(Error::Forked) } else { Ok(()) }
}

/// Counts a device as open while it lives.
pub struct OpenDevice(());

impl OpenDevice {
    pub fn new() -> Result<Self> {
        static REGISTER: Once = Once::new();
        check()?;
        // SAFETY: the handler uses only atomics, as one that runs straight after `fork` must.
        REGISTER.call_once(|| _ = unsafe { libc::pthread_atfork(None, None, Some(in_child)) });
        OPEN_DEVICES.fetch_add(1, Ordering::SeqCst);
        Ok(Self(()))
    }
}

impl Drop for OpenDevice {
    fn drop(&mut self) {
        OPEN_DEVICES.fetch_sub(1, Ordering::SeqCst);
    }
}

extern "C" fn in_child() {
    IS_CHILD.store(OPEN_DEVICES.load(Ordering::SeqCst) > 0, Ordering::Relaxed);
}
