//! Receiving a service's events.

use std::ffi::c_void;
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};
use runtime::__private::UntypedReceiver;
use runtime::Overflow;
use smallvec::{SmallVec, smallvec};

use crate::handles::{self, Handle};
use crate::pointers::{output, room};
use crate::services::{DwellService, given_time};
use crate::status::{DwellStatus, Failure, Result, guard, invalid};

/// The one reader of a service's events.
pub struct DwellReceiver;

pub struct Listener {
    receiver: Mutex<UntypedReceiver>,
    ty: &'static str,
    size: usize,
    /// The service's own.
    timeout: Duration,
}

impl Handle for DwellReceiver {
    type Target = Listener;
    const NAME: &str = "receiver";
}

impl Listener {
    fn receiver(&self) -> Result<MutexGuard<'_, UntypedReceiver>> {
        let busy = || Failure::new(DwellStatus::DWELL_ERROR_BUSY, "another thread is waiting on the receiver");
        self.receiver.try_lock().ok_or_else(busy)
    }
}

/// Makes the receiver of a service's events, which starts at the oldest that nobody has read. While there is another, it gives
/// `DWELL_ERROR_BUSY`.
///
/// With `handler_waits`, a handler that finds the ring full waits for the receiver, up to the service's timeout. Otherwise its
/// events are counted as lost.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn dwell_listen(
    service: *mut DwellService,
    handler_waits: bool,
    receiver: *mut *mut DwellReceiver,
) -> DwellStatus {
    guard(|| {
        // SAFETY: dwell.h requires that `receiver` is null or can be written.
        let out = unsafe { output(receiver, "receiver") }?;
        let client = &handles::get(service)?.first;
        let listing = client.listing;
        let (ty, size) = listing.event().ok_or_else(|| invalid(format!("`{}` emits no events", listing.name)))?;
        let receiver = client.events(if handler_waits { Overflow::Wait } else { Overflow::Lose })?.into();
        out.write(handles::insert(Listener { receiver, ty, size, timeout: client.timeout() }));
        Ok(())
    })
}

/// Waits up to `timeout_us`, which may be 0, for the next event. `sequence` is how many the service emitted before it, lost ones
/// included. Once the service has ended and no event is left, the status says what ended it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn dwell_receive(
    receiver: *mut DwellReceiver,
    timeout_us: u64,
    event: *mut c_void,
    event_bytes: usize,
    sequence: *mut u64,
) -> DwellStatus {
    guard(|| {
        // SAFETY: dwell.h requires that `event` has `event_bytes`, and that `sequence` is null or can be written.
        let (event, out) = unsafe { (room(event.cast(), event_bytes, "event")?, output(sequence, "sequence")?) };
        let listener = handles::get(receiver)?;
        let Listener { ty, size, timeout, .. } = *listener;
        if event.len() != size {
            return Err(invalid(format!("an event is a `{ty}` of {size} bytes, and {event_bytes} were given")));
        }
        // A failure must leave `event` as it was, and half of one may have come.
        let mut value: SmallVec<[u8; 128]> = smallvec![0; size];
        out.write(listener.receiver()?.receive(&mut value, given_time(timeout_us).unwrap_or(timeout))?);
        event.copy_from_slice(&value);
        Ok(())
    })
}

/// Gives how many events have been lost so far. The gaps in the sequence numbers say which.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn dwell_events_lost(receiver: *mut DwellReceiver, lost: *mut u64) -> DwellStatus {
    guard(|| {
        // SAFETY: dwell.h requires that `lost` is null or can be written.
        unsafe { output(lost, "lost") }?.write(handles::get(receiver)?.receiver()?.lost());
        Ok(())
    })
}

/// Frees a receiver. The service can then have another.
#[unsafe(no_mangle)]
pub extern "C" fn dwell_unlisten(receiver: *mut DwellReceiver) -> DwellStatus {
    guard(|| handles::remove(receiver).map(drop))
}
