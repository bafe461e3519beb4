//! How a lane on a GPU comes to report a fault: from the panic handler, or from code that the builder's PTX passes add.

use core::panic::Location;
use core::{slice, str};

use super::fault;
use crate::hardware;

/// The body of the panic handler. It formats nothing: `core::fmt` is large and recursive, so every service would need a deep
/// stack.
#[inline(always)]
pub fn panic(info: &core::panic::PanicInfo<'_>) -> ! {
    let (file, line) = info.location().map_or(("", 0), |at| (at.file(), at.line()));
    fault::raise(file, line, info.message().as_str().unwrap_or_default());
    hardware::exit()
}

/// The builder puts this in the place of `core`'s report of a bad index into a slice, whose message is no literal.
#[unsafe(no_mangle)]
extern "C" fn dwell_panic_on_index(_index: usize, _len: usize, at: &Location<'_>) -> ! {
    fault::raise(at.file(), at.line(), "index out of bounds");
    hardware::exit()
}

/// The same for a bad range.
#[unsafe(no_mangle)]
extern "C" fn dwell_panic_on_range(_start: usize, _end: usize, _len: usize, at: &Location<'_>) -> ! {
    fault::raise(at.file(), at.line(), "range out of bounds");
    hardware::exit()
}

/// Stands where the compiler wrote a `trap`, which would kill the CUDA context.
#[cfg_attr(target_feature = "compute_70", nvvm_internal::used)]
#[unsafe(no_mangle)]
extern "C" fn dwell_report_trap() {
    fault::raise("", 0, "");
}

/// What the builder knows of a recursive function. The file's path and then the message follow it in memory.
#[repr(C)]
struct OverflowSite {
    line: u32,
    file_len: u32,
    message_len: u32,
}

/// Called by a recursive function that has found the stack full.
#[cfg_attr(target_feature = "compute_70", nvvm_internal::used)]
#[unsafe(no_mangle)]
unsafe extern "C" fn dwell_report_overflow(site: *const OverflowSite) {
    // SAFETY: the builder passes a constant with this layout, whose two texts are UTF-8.
    let (file, line, message) = unsafe {
        let text = |start, len: u32| str::from_utf8_unchecked(slice::from_raw_parts(start, len as usize));
        let OverflowSite { line, file_len, message_len } = site.read();
        let file = site.add(1).cast::<u8>();
        (text(file, file_len), line, text(file.add(file_len as usize), message_len))
    };
    fault::raise(file, line, message);
}
