//! Reporting a panic to the host.

use dwell_shared::{mailbox::Fault, steps};

use super::workspace::{Desk, desk};
use crate::hardware::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};
use crate::hardware::{self, OnHost};

/// Marks the service as faulted, and writes the record if no other lane has. The lane must then end.
#[cold]
#[inline(never)]
pub fn raise(file: &str, line: u32, message: &str) {
    // SAFETY: device code runs only after the desk is set up, and one lane gets past the swap.
    unsafe {
        if AtomicU32::from_ptr(&raw mut (*desk()).faulted).swap(1, Relaxed) != 0 {
            return;
        }
        // A successor that is already queued restores this, and leaves. A grid's block has none.
        if let Some(saved) = (*desk()).saved.cast::<Desk>().as_mut() {
            saved.faulted = 1;
        }
        let hub = (*desk()).hub;
        if !hub.is_null() {
            // The supervisor may not live to dismiss the workers.
            AtomicU64::from_ptr(&raw mut (*hub).flags.leave).fetch_max(u64::MAX, Relaxed);
            if AtomicU32::from_ptr(&raw mut (*hub).flags.faulted).swap(1, Relaxed) != 0 {
                return;
            }
        }
        let record = &raw mut (*(*desk()).mailbox).fault;
        (*record).method = (*desk()).polled.checked_sub(1).unwrap_or((*desk()).request.method);
        ((*record).block, (*record).lane, (*record).line) = (hardware::block() as u32, hardware::lane() as u32, line);
        // No slicing: Rust-CUDA keeps its bounds check, and a path to a panic makes this function recursive.
        let len = file.len().min(Fault::FILE_BYTES);
        (&raw mut (*record).file).cast::<u8>().copy_from_nonoverlapping(file.as_ptr().add(file.len() - len), len);
        let len = message.len().min(Fault::MESSAGE_BYTES);
        (&raw mut (*record).message).cast::<u8>().copy_from_nonoverlapping(message.as_ptr(), len);
        steps::end(OnHost::new(&raw mut (*record).raised));
    }
}
