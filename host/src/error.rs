//! Everything that can go wrong.

use std::fmt;
use std::time::Duration;

/// The result of dwell's operations.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why an operation failed.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages describe the variants and their fields")]
pub enum Error {
    #[error("no CUDA device: {reason}")]
    #[non_exhaustive]
    NoDevice { reason: String },

    #[error("{name:?} names no device; use `sim`, `cuda` or `cuda:N`")]
    #[non_exhaustive]
    DeviceName { name: String },

    #[error("the CUDA driver's {call} failed with {name} ({code})")]
    #[non_exhaustive]
    Driver { call: &'static str, code: u32, name: String },

    #[error("cannot {what}: {reason}")]
    #[non_exhaustive]
    System { what: &'static str, reason: String },

    #[error("the device cannot allocate {bytes} bytes")]
    #[non_exhaustive]
    OutOfMemory { bytes: u128 },

    #[error("service `{service}` needs {needed} bytes on chip; {device} allows {limit} a block")]
    #[non_exhaustive]
    DoesNotFit { service: String, device: String, needed: usize, limit: usize },

    #[error("service `{service}` does not fit: {device} runs {limit} services at once and has {limit}; stop one")]
    #[non_exhaustive]
    TooManyServices { service: String, device: String, limit: usize },

    #[error("service `{service}` needs a block and {workers} workers; {device} has {free} of its {limit} blocks free")]
    #[non_exhaustive]
    TooManyBlocks { service: String, device: String, workers: usize, free: usize, limit: usize },

    #[error("service `{service}` has rings for {limit} clients, all in use; drop one, or share rings with `clone`")]
    #[non_exhaustive]
    TooManyClients { service: String, limit: usize },

    #[error("the arguments of `{method}` take {bytes} bytes and a packet holds {limit}; pass large data in a buffer")]
    #[non_exhaustive]
    TooLarge { method: &'static str, bytes: usize, limit: usize },

    /// A call that timed out may still run. Its reply is discarded.
    #[error("{what} did not finish within {after:?}")]
    #[non_exhaustive]
    Timeout { what: String, after: Duration },

    #[error("{0}")]
    Panicked(Box<Panic>),

    #[error("service `{service}` has been stopped")]
    #[non_exhaustive]
    Stopped { service: String },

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

    #[error("the buffer is in device memory; copy it with `read` or `write`, or allocate it with `Device::mapped`")]
    #[non_exhaustive]
    NotMapped,

    #[error("the events of service `{service}` already have a receiver; drop it first")]
    #[non_exhaustive]
    ReceiverTaken { service: String },

    #[error("the buffer belongs to another device or context")]
    #[non_exhaustive]
    WrongDevice,
}

impl Error {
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
    /// The handler that was running, `init`, or a raw kernel's `run`.
    pub method: &'static str,
    /// The first lane that panicked.
    pub lane: u32,
    /// The source file.
    pub file: String,
    /// The line in it.
    pub line: u32,
    /// The message. On a GPU it is empty unless it is a plain literal.
    pub message: String,
}

impl fmt::Display for Panic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "`{}::{}` panicked in lane {}", self.service, self.method, self.lane)?;
        if !self.file.is_empty() {
            write!(f, " at {}:{}", self.file, self.line)?;
        }
        match self.message.as_str() {
            "" => write!(f, "; run with DWELL_DEVICE=sim to see the formatted message"),
            message => write!(f, ": {message}"),
        }
    }
}
