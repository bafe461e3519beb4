//! Failures, as codes with a message.

use std::cell::{Cell, RefCell};
use std::ffi::{CString, c_char, c_void};
use std::panic::{AssertUnwindSafe, catch_unwind};

use runtime::Error;

/// What a function gives. Later releases may add codes.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u32)]
#[allow(non_camel_case_types, clippy::upper_case_acronyms)]
#[must_use]
pub enum DwellStatus {
    /// It worked.
    DWELL_OK = 0,
    /// An argument is null, or has the wrong size or kind. Nothing was done.
    DWELL_ERROR_ARGUMENT = 1,
    /// A handle is null, has been freed, or is of another kind. Nothing was done.
    DWELL_ERROR_HANDLE = 2,
    /// Another request or thread has the buffer, the events or the logger. Nothing was done.
    DWELL_ERROR_BUSY = 3,
    /// There is no such device.
    DWELL_ERROR_NO_DEVICE = 4,
    /// The device has too little memory, or too few free blocks or rings.
    DWELL_ERROR_NO_ROOM = 5,
    /// The library cannot be loaded, or its service cannot run here.
    DWELL_ERROR_LIBRARY = 6,
    /// A wait was too long, or its watcher ended it. A request that was sent may still run.
    DWELL_ERROR_TIMEOUT = 7,
    /// The method returned an `Err` of its own, which is in the reply.
    DWELL_ERROR_HANDLER = 8,
    /// The service has panicked, and has ended. The device and other services go on.
    DWELL_ERROR_PANIC = 9,
    /// The service has been stopped.
    DWELL_ERROR_STOPPED = 10,
    /// The GPU's context has died, for every library in the process.
    DWELL_ERROR_DEVICE_LOST = 11,
    /// The driver, the system or dwell itself has failed.
    DWELL_ERROR_SYSTEM = 12,
    /// This process was forked while a device was open, so it can only attach, and use the handles that it gets
    /// from that. Nothing was done.
    DWELL_ERROR_FORKED = 13,
    /// The ring has no room until some replies have come. Nothing was done.
    DWELL_ERROR_FULL = 14,
    /// The request did not start in the time that it was given, and never will.
    DWELL_ERROR_EXPIRED = 15,
    /// The flow has been cancelled, and may have done part of its work.
    DWELL_ERROR_CANCELLED = 16,
    /// A snapshot cannot be written or read, or does not suit the service. A running service goes on.
    DWELL_ERROR_SNAPSHOT = 17,
    /// No service can be shared or attached to at that path, or only the service's owner can do that. Nothing was done.
    DWELL_ERROR_SHARING = 18,
    /// The process that owned the service has died or exited.
    DWELL_ERROR_OWNER_DIED = 19,
}

pub struct Failure {
    pub status: DwellStatus,
    pub message: String,
    /// As [`Error::never_ran`].
    pub never_ran: bool,
}

impl Failure {
    #[cold]
    pub fn new(status: DwellStatus, message: impl Into<String>) -> Self {
        Self { status, message: message.into(), never_ran: false }
    }

    /// Whether a call's arguments were refused.
    pub fn did_nothing(&self) -> bool {
        matches!(self.status, DwellStatus::DWELL_ERROR_ARGUMENT | DwellStatus::DWELL_ERROR_BUSY)
    }
}

pub type Result<T> = std::result::Result<T, Failure>;

#[cold]
pub fn invalid(message: impl Into<String>) -> Failure {
    Failure::new(DwellStatus::DWELL_ERROR_ARGUMENT, message)
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        use DwellStatus::*;
        let status = match error {
            Error::DeviceName { .. }
            | Error::TooLarge { .. }
            | Error::Length { .. }
            | Error::Address { .. }
            | Error::WrongDevice { .. } => DWELL_ERROR_ARGUMENT,
            Error::BufferBusy { .. } | Error::ReceiverTaken { .. } => DWELL_ERROR_BUSY,
            Error::NoDevice { .. } => DWELL_ERROR_NO_DEVICE,
            Error::OutOfMemory { .. }
            | Error::DoesNotFit { .. }
            | Error::StackTooLarge { .. }
            | Error::TooManyServices { .. }
            | Error::TooManyClients { .. }
            | Error::TooManyBlocks { .. } => DWELL_ERROR_NO_ROOM,
            Error::Module { .. } | Error::Mismatch { .. } => DWELL_ERROR_LIBRARY,
            Error::Timeout { .. } => DWELL_ERROR_TIMEOUT,
            Error::Expired { .. } => DWELL_ERROR_EXPIRED,
            Error::Cancelled { .. } => DWELL_ERROR_CANCELLED,
            Error::Panicked(_) => DWELL_ERROR_PANIC,
            Error::Stopped { .. } => DWELL_ERROR_STOPPED,
            Error::DeviceLost { .. } => DWELL_ERROR_DEVICE_LOST,
            Error::Forked { .. } => DWELL_ERROR_FORKED,
            Error::Snapshot { .. } => DWELL_ERROR_SNAPSHOT,
            Error::Sharing { .. } | Error::NotOwner { .. } => DWELL_ERROR_SHARING,
            Error::OwnerDied { .. } => DWELL_ERROR_OWNER_DIED,
            _ => DWELL_ERROR_SYSTEM,
        };
        Self { status, message: error.to_string(), never_ran: error.never_ran() }
    }
}

thread_local! {
    static MESSAGE: RefCell<CString> = RefCell::default();
    static NEVER_RAN: Cell<bool> = const { Cell::new(false) };
}

/// Text for C, with a space for each zero in it.
pub fn c_string(text: &str) -> CString {
    CString::new(text.replace('\0', " ")).unwrap_or_default()
}

/// Runs the body of a function of the interface, which no panic may leave.
#[inline]
pub fn guard(body: impl FnOnce() -> Result<()>) -> DwellStatus {
    let Failure { status, message, never_ran } = match catch_unwind(AssertUnwindSafe(body)) {
        Ok(Ok(())) => return DwellStatus::DWELL_OK,
        Ok(Err(failure)) => failure,
        Err(panic) => {
            let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
            Failure::new(DwellStatus::DWELL_ERROR_SYSTEM, format!("dwell has a bug: {}", text.unwrap_or_default()))
        }
    };
    // A destructor of a thread that is ending finds no place for it.
    let _ = MESSAGE.try_with(|own| own.replace(c_string(&message)));
    NEVER_RAN.set(never_ran);
    status
}

/// The message of this thread's last failure, in UTF-8. It is never null, and lasts until the next failure.
#[unsafe(no_mangle)]
pub extern "C" fn dwell_last_error() -> *const c_char {
    MESSAGE.try_with(|message| message.borrow().as_ptr()).unwrap_or(c"the thread is ending".as_ptr())
}

/// Whether this thread's last failure was that of a request which is sure not to have run, and never will. It is then safe to
/// send again. After a timeout, a panic or a stop, any other may have run, in whole or in part.
#[unsafe(no_mangle)]
pub extern "C" fn dwell_never_ran() -> bool {
    NEVER_RAN.get()
}

/// Sets the watcher of this thread's waits, or removes it if `goes_on` is null.
///
/// Once a wait has left its fast path, `goes_on(data)` is called at least every 5 ms. If it returns false
/// the wait ends as if it had timed out. Remove it before its library is unloaded.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn dwell_watch(
    goes_on: Option<unsafe extern "C" fn(data: *mut c_void) -> bool>,
    data: *mut c_void,
) {
    // SAFETY: dwell.h requires that the function can be called with `data` until it is replaced.
    unsafe { runtime::__private::set_watcher(goes_on.map(|goes_on| (goes_on, data))) }
}
