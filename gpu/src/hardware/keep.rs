//! Keeping data that only the host reads in the PTX.

/// Keeps a static in the PTX, at no cost when it runs.
#[inline(always)]
pub fn keep<T>(data: &'static T) {
    // SAFETY: the text is a comment, so nothing runs.
    unsafe { core::arch::asm!("// keeps {}", in(reg64) data, options(nostack, readonly)) }
}
