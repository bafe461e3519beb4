//! A child's arguments, on their way into its task and out of it.

use bytemuck::Pod;

use crate::collectives::{array::Slice, cells::Cells};
use crate::hardware;

/// What can be an argument of a child: `Pod`, [`Slice`] or [`Cells`].
///
/// # Safety
///
/// It must have no padding, and a copy must mean the same on another block for as long as the flow lasts.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be passed to a child",
    note = "a child runs on other blocks, and takes `Pod` values, `Slice<T>` and `Cells<T>`"
)]
pub unsafe trait Portable: Copy {
    /// The same value, with what the compiler knew of it before it travelled.
    #[doc(hidden)]
    #[inline(always)]
    fn arrived(self) -> Self {
        self
    }
}

// SAFETY: it is plain bytes.
#[diagnostic::do_not_recommend]
unsafe impl<T: Pod> Portable for T {}
// SAFETY: a flow has only those that came with its request, which are in device memory.
unsafe impl<T: Pod> Portable for Slice<'_, T> {}
// SAFETY: a flow has only those that came with its request, which every block can reach.
unsafe impl<T: Pod> Portable for Cells<'_, T> {
    #[inline(always)]
    fn arrived(self) -> Self {
        let (start, len) = self.parts;
        // SAFETY: these are the same elements, and cells that come with a request are in a buffer.
        unsafe { Self::new((hardware::in_buffer(start as u64).cast(), len)) }
    }
}

/// A list of arguments: `()`, or a list and one more. They travel one by one, since a tuple has padding.
#[allow(clippy::missing_safety_doc, reason = "each pointer must be to `BYTES` bytes, aligned to 16")]
pub trait Arguments: Copy {
    /// The room that they take.
    const BYTES: usize;

    /// Writes them.
    unsafe fn put(self, to: *mut u8);

    /// Reads what `put` wrote.
    unsafe fn take(from: *const u8) -> Self;
}

impl Arguments for () {
    const BYTES: usize = 0;

    #[inline(always)]
    unsafe fn put(self, _: *mut u8) {}

    #[inline(always)]
    unsafe fn take(_: *const u8) {}
}

impl<Earlier: Arguments, Last: Portable> Arguments for (Earlier, Last) {
    const BYTES: usize = Earlier::BYTES.next_multiple_of(align_of::<Last>()) + size_of::<Last>();

    #[inline(always)]
    unsafe fn put(self, to: *mut u8) {
        // SAFETY: `BYTES` has room for the earlier arguments, and then for the last at its alignment.
        unsafe {
            self.0.put(to);
            to.add(Self::BYTES - size_of::<Last>()).cast::<Last>().write(self.1);
        }
    }

    #[inline(always)]
    unsafe fn take(from: *const u8) -> Self {
        // SAFETY: `put` wrote the earlier arguments and the last at these offsets.
        unsafe { (Earlier::take(from), from.add(Self::BYTES - size_of::<Last>()).cast::<Last>().read().arrived()) }
    }
}
