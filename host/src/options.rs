//! How a service is started.

use std::path::PathBuf;
use std::time::Duration;

use crate::Module;

/// How long a service holds the GPU at a time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Residency {
    /// It hands over to a queued successor after this long, keeping its state. Anything in the process
    /// that waits for the GPU then returns within a few leases. The default is 2 ms.
    Leased(Duration),
    /// It never leaves of its own accord. dwell's own blocking operations park it first, but a
    /// foreign one, such as PyTorch freeing memory, waits until it is paused or stopped.
    Exclusive,
}

impl Default for Residency {
    fn default() -> Self {
        Self::Leased(Duration::from_millis(2))
    }
}

/// How a client waits for a reply.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Wait {
    /// It keeps its core for a millisecond, then sleeps between looks, for up to a sixteenth of the wait so far.
    #[default]
    SpinThenSleep,
    /// It never sleeps, and gives way only to threads that have no other core.
    Spin,
}

/// What a service measures about itself, beyond its [`Stats`](crate::Stats).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Profile {
    /// Nothing.
    #[default]
    Off,
    /// Each method's time on the device, for [`Handle::method_times`](crate::Handle::method_times).
    Times,
    /// Those, and every call, flow, child and hand-off, for [`Handle::write_timeline`](crate::Handle::write_timeline).
    Timeline,
}

/// Settings for [`Device::start_with`](crate::Device::start_with).
///
/// ```
/// use dwell::{Options, Residency};
///
/// let options = Options::new().residency(Residency::Exclusive).spare_on_chip(64 << 10);
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Options {
    pub(crate) residency: Residency,
    pub(crate) park_after: Option<Duration>,
    pub(crate) timeout: Duration,
    pub(crate) spare_on_chip: usize,
    pub(crate) stack_size: usize,
    pub(crate) workers: Option<usize>,
    pub(crate) profile: Profile,
    pub(crate) module: Option<Module>,
    pub(crate) restore: Option<PathBuf>,
    pub(crate) share: Option<PathBuf>,
}

impl Default for Options {
    fn default() -> Self {
        Self::new()
    }
}

impl Options {
    /// The defaults.
    pub fn new() -> Self {
        Self {
            residency: Residency::default(),
            park_after: Some(Duration::from_secs(1)),
            // Another thread can hold the driver's lock for seconds, and the service waits meanwhile.
            timeout: Duration::from_secs(10),
            spare_on_chip: 0,
            stack_size: 8 << 10,
            workers: None,
            profile: Profile::Off,
            module: None,
            restore: None,
            share: None,
        }
    }

    /// How long the service holds the GPU at a time.
    pub fn residency(self, residency: Residency) -> Self {
        Self { residency, ..self }
    }

    /// The quiet time after which a leased service leaves the GPU until its next call: 1 s by default,
    /// and never with `None`.
    pub fn park_after(self, quiet: Option<Duration>) -> Self {
        Self { park_after: quiet, ..self }
    }

    /// How long `init`, a call, a pause, an upgrade's hand-off or a stop may take: 10 s by default.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// On-chip bytes for `Block::alloc`, beyond what the service's fields reserve: none by default.
    #[doc(alias = "shared memory")]
    pub fn spare_on_chip(self, bytes: usize) -> Self {
        Self { spare_on_chip: bytes, ..self }
    }

    /// The bytes of stack that each lane gets for recursion, beyond what one call of each function needs: 8 KiB by
    /// default, and at most 512 KiB. Going deeper is a panic.
    ///
    /// A service with no recursion takes none of it. For one that has some, as `sort_unstable` and `core::fmt` do, the
    /// driver reserves it for every thread that the GPU can hold: each KiB takes 264 MiB of an H100 or H200, once for
    /// the process. The simulator gives a lane 16 times as much, and at least 256 KiB, for all its frames.
    pub fn stack_size(self, bytes: usize) -> Self {
        Self { stack_size: bytes, ..self }
    }

    /// Gives a service that has workers this many, or one if that is 0, instead of what it asks for.
    pub fn workers(self, workers: usize) -> Self {
        Self { workers: Some(workers.max(1)), ..self }
    }

    /// What the service measures about itself: nothing by default.
    pub fn profile(self, profile: Profile) -> Self {
        Self { profile, ..self }
    }

    /// Takes the code from this module instead of the one embedded in the program.
    pub fn module(self, module: Module) -> Self {
        Self { module: Some(module), ..self }
    }

    /// Replaces the state that `init` makes with that in a file from [`Handle::snapshot`](crate::Handle::snapshot), which has
    /// an example. A later [`restart`](crate::Handle::restart) is still from `init`.
    ///
    /// Unless they are set, `spare_on_chip` is that of the snapshot, and so is the number of workers of a service that asks for all.
    ///
    /// A snapshot holds offsets that the service trusts. Its checksum detects damage, not malice.
    #[doc(alias = "snapshot", alias = "checkpoint")]
    pub fn restore(self, snapshot: impl Into<PathBuf>) -> Self {
        Self { restore: Some(snapshot.into()), ..self }
    }

    /// Lets this user's other processes [`attach`](crate::attach) to the service, through a Unix socket at this path. The socket
    /// lasts until the service ends, and replaces one that a dead process has left.
    pub fn share(self, path: impl Into<PathBuf>) -> Self {
        Self { share: Some(path.into()), ..self }
    }
}
