//! Everything that can go wrong.

use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

/// The result of dwell's operations.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why an operation failed.
#[derive(Clone, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages describe the variants and their fields")]
pub enum Error {
    #[error("no CUDA device: {reason}")]
    #[non_exhaustive]
    NoDevice { reason: String },

    #[error(
        "{name:?} names no device; a name, as in DWELL_DEVICE, is `cuda`, `cuda:N`, `sim`, `strict:SEED`, `sim:GPU` or \
         `strict:SEED:GPU`, where GPU is one of {}",
        crate::gpus::names()
    )]
    #[non_exhaustive]
    DeviceName { name: String },

    #[error("the CUDA driver's {call} failed with {name} ({code})")]
    #[non_exhaustive]
    Driver { call: &'static str, code: u32, name: String },

    /// A fault such as an illegal address has killed the CUDA context, for every library in the process.
    #[error("the GPU's context has died of {name} ({code}); only a new process can use it again")]
    #[non_exhaustive]
    DeviceLost { code: u32, name: String },

    #[error("cannot {what}: {reason}")]
    #[non_exhaustive]
    System { what: &'static str, reason: String },

    #[error("the device cannot allocate {bytes} bytes")]
    #[non_exhaustive]
    OutOfMemory { bytes: u128 },

    #[error(
        "service `{service}` needs {needed} bytes on chip; {device} allows {limit} a block. That counts its state, \
         its longest messages, `Options::spare_on_chip`, and 2.1 KiB for each of `flows = N` if it has flows"
    )]
    #[non_exhaustive]
    DoesNotFit { service: String, device: String, needed: usize, limit: usize },

    #[error(
        "service `{service}` needs {needed} bytes of stack for each lane, and {reason}; \
         lower `Options::stack_size`, or move large local arrays into buffers"
    )]
    #[non_exhaustive]
    StackTooLarge { service: String, needed: usize, reason: String },

    #[error("service `{service}` does not fit: {device} runs {limit} services at once and has {limit}; stop one")]
    #[non_exhaustive]
    TooManyServices { service: String, device: String, limit: usize },

    #[error(
        "service `{service}` needs a block and {workers} workers, which take one each; {device} has {free} of its \
         {limit} blocks free. Stop a service, or ask for fewer with `Options::workers`"
    )]
    #[non_exhaustive]
    TooManyBlocks { service: String, device: String, workers: usize, free: usize, limit: usize },

    #[error("service `{service}` has rings for {limit} clients, all in use; drop one, or share rings with `clone`")]
    #[non_exhaustive]
    TooManyClients { service: String, limit: usize },

    #[error("the arguments of `{method}` take {bytes} bytes and a packet holds {limit}; pass large data in a buffer")]
    #[non_exhaustive]
    TooLarge { method: &'static str, bytes: usize, limit: usize },

    /// A request that was sent may still run. Its reply is discarded, and a flow is cancelled.
    #[error("{what} did not finish within {after:?}{}{doing}{}", if doing.is_empty() { "" } else { ": " }, fate(never_ran))]
    #[non_exhaustive]
    Timeout {
        what: String,
        after: Duration,
        doing: String,
        #[doc(hidden)]
        never_ran: bool,
    },

    #[error("`{service}::{method}` expired before it could start{}", fate(&true))]
    #[non_exhaustive]
    Expired { service: String, method: &'static str },

    #[error("`{service}::{method}` was cancelled, and may have done part of its work")]
    #[non_exhaustive]
    Cancelled { service: String, method: &'static str },

    #[error("a handler's error has bits that are no `{ty}`; the module was built with another definition of it")]
    #[non_exhaustive]
    InvalidReply { ty: &'static str },

    #[error("{0}")]
    Panicked(Box<Panic>),

    #[error("service `{service}` has been stopped{}", fate(never_ran))]
    #[non_exhaustive]
    Stopped {
        service: String,
        #[doc(hidden)]
        never_ran: bool,
    },

    #[error("cannot use {module}: {reason}")]
    #[non_exhaustive]
    Module { module: String, reason: String },

    #[error("service `{service}` in {module} does not match: {reason}")]
    #[non_exhaustive]
    Mismatch { service: String, module: String, reason: String },

    #[error("the buffer has {buffer} elements and the operation needs {needed}")]
    #[non_exhaustive]
    Length { buffer: usize, needed: usize },

    #[error("the buffer is still in use by a request that has had no reply")]
    #[non_exhaustive]
    BufferBusy,

    #[error("the buffer is in device memory; copy it with `to_vec` or `write`, or allocate it with `Device::mapped`")]
    #[non_exhaustive]
    NotMapped,

    #[error("cannot use the memory at {address:#x}: {reason}")]
    #[non_exhaustive]
    Address { address: u64, reason: String },

    #[error("the events of service `{service}` already have a receiver; drop it first")]
    #[non_exhaustive]
    ReceiverTaken { service: String },

    #[error("the buffer belongs to another device or context; make it with the `device` of the service's own client")]
    #[non_exhaustive]
    WrongDevice,

    #[error("cannot {what} snapshot {}: {reason}", path.display())]
    #[non_exhaustive]
    Snapshot { what: &'static str, path: PathBuf, reason: String },

    #[error("cannot {what} {}: {reason}", path.display())]
    #[non_exhaustive]
    Sharing { what: &'static str, path: PathBuf, reason: String },

    #[error("this process is attached to another's service, and only the owner can {what}")]
    #[non_exhaustive]
    NotOwner { what: &'static str },

    /// A request that had no reply may have run, in whole or in part.
    #[error("the process that owned service `{service}` has died or exited{}", fate(never_ran))]
    #[non_exhaustive]
    OwnerDied {
        service: String,
        #[doc(hidden)]
        never_ran: bool,
    },

    /// A forked child cannot use its parent's handles. If a device was open, it cannot open one either.
    #[error(
        "this process was forked while a device was open, so all that it can do with dwell is attach to a shared service; \
         fork before opening one, or start a new process, as with Python's `spawn` method"
    )]
    #[non_exhaustive]
    Forked,
}

/// The message, since this is what `main` and `unwrap` print.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// What the dynamic loader said, which `libloading` keeps behind a message of its own.
pub(crate) fn cause(error: &libloading::Error) -> String {
    std::error::Error::source(error).map_or_else(|| error.to_string(), ToString::to_string)
}

fn fate(never_ran: &bool) -> &'static str {
    if *never_ran { "; the request never ran" } else { "" }
}

impl Error {
    /// Whether the request that failed is sure not to have run, and never will, so that it is safe to send
    /// again. Otherwise it may have run, in whole or in part.
    pub fn never_ran(&self) -> bool {
        match self {
            Self::Timeout { never_ran, .. } | Self::Stopped { never_ran, .. } | Self::OwnerDied { never_ran, .. } => {
                *never_ran
            }
            Self::Panicked(panic) => panic.never_ran,
            Self::Expired { .. }
            | Self::TooLarge { .. }
            | Self::BufferBusy
            | Self::WrongDevice
            | Self::NotOwner { .. }
            | Self::Sharing { .. } => true,
            _ => false,
        }
    }

    pub(crate) fn with_never_ran(mut self, sure: bool) -> Self {
        match &mut self {
            Self::Timeout { never_ran, .. } | Self::Stopped { never_ran, .. } | Self::OwnerDied { never_ran, .. } => {
                *never_ran = sure
            }
            Self::Panicked(panic) => panic.never_ran = sure,
            _ => {}
        }
        self
    }

    /// Tells a timeout what the service was doing.
    pub(crate) fn while_doing(mut self, describe: impl FnOnce() -> Option<String>) -> Self {
        if let Self::Timeout { doing, .. } = &mut self {
            *doing = describe().unwrap_or_default();
        }
        self
    }

    pub(crate) fn timeout(what: String, after: Duration) -> Self {
        Self::Timeout { what, after, doing: String::new(), never_ran: false }
    }

    pub(crate) fn system(what: &'static str) -> impl Fn(std::io::Error) -> Self {
        move |error| Self::System { what, reason: error.to_string() }
    }
}

/// A panic on the device. It ends the service, and leaves the device and other services working.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Panic {
    /// The service's name.
    pub service: String,
    /// The handler or flow that was running, `init`, or a raw kernel's `run`.
    pub method: &'static str,
    /// The child of that method in which it happened, if any.
    pub child: Option<String>,
    /// The block: 0 for the supervisor, one more than a worker's number, or a block's number in its grid.
    pub block: u32,
    /// The first lane that panicked.
    pub lane: u32,
    /// The source file.
    pub file: String,
    /// The line in it.
    pub line: u32,
    /// The message. On a GPU it is empty unless it is a plain literal.
    pub message: String,
    pub(crate) never_ran: bool,
}

impl fmt::Display for Panic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "`{}::{}` panicked in ", self.service, self.method)?;
        match &self.child {
            // A keyed method runs as a child of the same name.
            Some(child) if child == self.method => write!(f, "worker {}, which is ", self.block.saturating_sub(1))?,
            Some(child) => write!(f, "child `{child}`, ")?,
            None => {}
        }
        write!(f, "block {}, lane {}", self.block, self.lane)?;
        if !self.file.is_empty() {
            write!(f, " at {}:{}", self.file, self.line)?;
        }
        // The device has little room for text, so the advice on the runtime's own faults is added here.
        match self.message.as_str() {
            "" => write!(f, "; run with DWELL_DEVICE=sim to see the formatted message"),
            message if message.starts_with("stack overflow") => {
                write!(f, ": {message}; recurse less, or raise `Options::stack_size`")
            }
            message if message.starts_with("lanes have diverged") => {
                write!(f, ": {message}; branch on atomics and `Cells` only in a closure, as that of `block.once`")
            }
            message => write!(f, ": {message}"),
        }?;
        f.write_str(fate(&self.never_ran))
    }
}
