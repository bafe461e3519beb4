//! Reporting a panic to the host.

use dwell_shared::{mailbox::Fault, steps};

use super::header::{SavedHeader, header};
use super::on_chip::field;
use crate::hardware;
use crate::hardware::atomic::{AtomicU32, Ordering::Relaxed};

/// Marks the service as faulted, and writes the record if no other lane has. The lane must then end.
#[inline(always)]
pub fn raise(file: &str, line: u32, message: &str) {
    // No slicing: Rust-CUDA keeps its bounds check, and a path to a panic would make this function recursive.
    let file_len = file.len().min(Fault::FILE_BYTES);
    let message_len = message.len().min(Fault::MESSAGE_BYTES);
    let end_of_path = file.as_ptr().wrapping_add(file.len() - file_len);
    // SAFETY: both lengths fit their texts and their fields.
    unsafe { dwell_report_fault(end_of_path, file_len as u32, line, message.as_ptr(), message_len as u32) }
}

/// The body of [`raise`]. The builder copies its PTX into the places that call it, so it must be short and call nothing.
///
/// Each text must have that many bytes, which must fit its field of the record.
#[cold]
#[inline(never)]
#[cfg_attr(target_os = "cuda", unsafe(no_mangle))]
unsafe extern "C" fn dwell_report_fault(
    file: *const u8,
    file_len: u32,
    line: u32,
    message: *const u8,
    message_len: u32,
) {
    let header = header();
    // SAFETY: after set-up, every access to the flag is atomic or volatile.
    if unsafe { AtomicU32::from_ptr(header.faulted.as_ptr()) }.swap(1, Relaxed) != 0 {
        return;
    }
    // A successor that is already queued restores this flag, and leaves. A grid's block has no saved copy.
    // SAFETY: the copy is this block's own and outlives the lease, and one lane gets past the swap.
    if let Some(saved) = unsafe { header.saved.get().cast::<SavedHeader>().as_ref() } {
        saved.faulted.set(1);
    }
    if let Some(control_block) = header.control_block.get() {
        // The supervisor may not live to dismiss the workers.
        control_block.dismiss_workers(u64::MAX);
        if !control_block.claim_fault() {
            return;
        }
    }
    let method = header.polled_method.get().checked_sub(1).unwrap_or(field!(&header.request, method).get());
    let mailbox = header.mailbox.get();
    let record = mailbox.fault_record();
    // SAFETY: one lane of the whole service gets here, the host reads the record only once it is raised, and both lengths
    // fit their texts and their fields.
    unsafe {
        (*record).method = method;
        (*record).block = hardware::block() as u32;
        (*record).lane = hardware::lane() as u32;
        (*record).line = line;
        copy(file, (&raw mut (*record).file).cast(), file_len);
        copy(message, (&raw mut (*record).message).cast(), message_len);
    }
    steps::end(mailbox.fault_raised());
}

/// Copies bytes in as little code as can be. Both addresses must be valid for that many.
#[inline(always)]
unsafe fn copy(from: *const u8, to: *mut u8, mut len: u32) {
    while len > 0 {
        hardware::keep_rolled();
        len -= 1;
        // SAFETY: the index is below the first `len`.
        unsafe { to.add(len as usize).write(from.add(len as usize).read()) };
    }
}

/// As [`raise`], for the faults that the simulator finds. `mailbox` must be the running service's.
///
/// A large state overflows the kernel's own frame before the kernel has set up the header, so this does that if need be.
#[cfg(not(target_os = "cuda"))]
pub unsafe fn raise_for_simulator(
    mailbox: *mut dwell_shared::mailbox::ServiceMailbox,
    file: &str,
    line: u32,
    message: &str,
) {
    if header().mailbox.get().address() != mailbox as u64 {
        let lease = dwell_shared::mailbox::LeaseParams { mailbox: mailbox as u64, ..bytemuck::Zeroable::zeroed() };
        // SAFETY: simulated lanes take turns, so this one has the header to itself, and the mailbox is valid.
        unsafe {
            super::on_chip::at::<SavedHeader>(0).write_bytes(0, 1);
            super::header::set_up(&lease, 0);
        }
    }
    raise(file, line, message);
}
