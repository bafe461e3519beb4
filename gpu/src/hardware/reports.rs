//! The functions that the builder's PTX passes call, just before they end a lane. They write the fault record.

use core::{slice, str};

use crate::supervisor::fault;

/// Stands where the compiler wrote a `trap`, which would kill the CUDA context.
#[cfg_attr(target_feature = "compute_70", nvvm_internal::used)]
#[unsafe(no_mangle)]
extern "C" fn dwell_report_trap() {
    fault::raise("", 0, "");
}

/// What the builder knows of a recursive function. The file's path and then the message follow it in memory.
#[repr(C)]
struct Site {
    line: u32,
    file_len: u32,
    message_len: u32,
}

/// Called by a recursive function that has found the stack full.
#[cfg_attr(target_feature = "compute_70", nvvm_internal::used)]
#[unsafe(no_mangle)]
unsafe extern "C" fn dwell_report_overflow(site: *const Site) {
    // SAFETY: the builder passes a constant with this layout, whose two texts are UTF-8.
    let (file, line, message) = unsafe {
        let text = |start, len: u32| str::from_utf8_unchecked(slice::from_raw_parts(start, len as usize));
        let Site { line, file_len, message_len } = site.read();
        let file = site.add(1).cast::<u8>();
        (text(file, file_len), line, text(file.add(file_len as usize), message_len))
    };
    fault::raise(file, line, message);
}
