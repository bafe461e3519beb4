//! Keeping a forked child away from its parent's devices and sockets.
//!
//! Pinned memory stays shared after `fork`, so a child's request would land in its parent's rings. The child has none of
//! dwell's threads either, and locks that they held stay locked. So every operation on an inherited handle fails before it
//! takes a lock, and every `Drop` leaks what it owns. A child that was forked while a device was open cannot open one
//! either. It can attach to a shared service, which needs no driver and none of the process's global locks.

use std::cell::Cell;
use std::mem::ManuallyDrop;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize, Ordering};
use std::sync::{MutexGuard, Once};

use crate::mutex::Mutex;
use crate::{Error, Result};

static OPEN_DEVICES: AtomicUsize = AtomicUsize::new(0);
static HAS_INHERITED_DEVICE: AtomicBool = AtomicBool::new(false);
static GENERATION: AtomicU32 = AtomicU32::new(0);
/// The descriptors that a child closes.
static UNINHERITED: Mutex<Vec<RawFd>> = Mutex::new(Vec::new());

thread_local! {
    /// The lock on [`UNINHERITED`], while this thread forks. It has no destructor, so a thread that is ending has it too.
    static FORKING: Cell<Option<ManuallyDrop<MutexGuard<'static, Vec<RawFd>>>>> = const { Cell::new(None) };
}

/// The error for an inherited handle.
pub const FORKED: Error = Error::Forked;

/// How many forks lie behind a process. It tells what this process has made from what it has inherited.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Generation(pub u32);

impl Generation {
    /// This process's, counted from the first device or socket that it or an ancestor opened.
    #[inline(always)]
    pub fn current() -> Self {
        Self(GENERATION.load(Ordering::Relaxed))
    }

    /// Whether it is an ancestor's.
    #[inline(always)]
    pub fn is_past(self) -> bool {
        self != Self::current()
    }

    /// Fails if it is an ancestor's.
    #[inline(always)]
    pub(crate) fn check(self) -> Result<()> {
        if self.is_past() { Err(Error::Forked) } else { Ok(()) }
    }
}

/// Fails in a process that was forked while a device was open.
///
/// # Errors
///
/// [`Error::Forked`].
pub fn check() -> Result<()> {
    if HAS_INHERITED_DEVICE.load(Ordering::Relaxed) { Err(Error::Forked) } else { Ok(()) }
}

/// Counts a device as open while it lives.
pub struct OpenDevice(());

impl OpenDevice {
    pub fn new() -> Result<Self> {
        check()?;
        watch_forks();
        OPEN_DEVICES.fetch_add(1, Ordering::SeqCst);
        Ok(Self(()))
    }
}

impl Drop for OpenDevice {
    fn drop(&mut self) {
        OPEN_DEVICES.fetch_sub(1, Ordering::SeqCst);
    }
}

/// A descriptor that a forked child does not keep. A socket's peer learns of a death only when every copy has closed.
pub struct UninheritedFd {
    fd: ManuallyDrop<OwnedFd>,
    generation: Generation,
}

impl UninheritedFd {
    /// `open` must not block, since no thread can fork meanwhile.
    pub fn open<E>(open: impl FnOnce() -> Result<OwnedFd, E>) -> Result<Self, E> {
        watch_forks();
        let mut uninherited = UNINHERITED.lock();
        let fd = ManuallyDrop::new(open()?);
        uninherited.push(fd.as_raw_fd());
        Ok(Self { fd, generation: Generation::current() })
    }
}

/// A child must not use it.
impl AsFd for UninheritedFd {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}

impl Drop for UninheritedFd {
    fn drop(&mut self) {
        if !self.generation.is_past() {
            let mut uninherited = UNINHERITED.lock();
            uninherited.retain(|&fd| fd != self.fd.as_raw_fd());
            // SAFETY: nothing uses the descriptor after this.
            unsafe { ManuallyDrop::drop(&mut self.fd) };
        }
    }
}

fn watch_forks() {
    static REGISTER: Once = Once::new();
    // SAFETY: in the child the handlers use only atomics and `close`, as those that run straight after `fork` must.
    REGISTER.call_once(|| _ = unsafe { libc::pthread_atfork(Some(before_fork), Some(in_parent), Some(in_child)) });
}

extern "C" fn before_fork() {
    FORKING.set(Some(ManuallyDrop::new(UNINHERITED.lock())));
}

extern "C" fn in_parent() {
    drop(FORKING.take().map(ManuallyDrop::into_inner));
}

extern "C" fn in_child() {
    HAS_INHERITED_DEVICE.store(OPEN_DEVICES.load(Ordering::SeqCst) > 0, Ordering::Relaxed);
    GENERATION.fetch_add(1, Ordering::Relaxed);
    if let Some(mut uninherited) = FORKING.take().map(ManuallyDrop::into_inner) {
        // SAFETY: each belongs to an `UninheritedFd` of a past generation, which neither uses nor closes it.
        uninherited.drain(..).for_each(|fd| _ = unsafe { libc::close(fd) });
    }
}
