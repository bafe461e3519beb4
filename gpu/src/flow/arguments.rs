//! A child's arguments, on their way into its task and out of it.

use bytemuck::Pod;
use dwell_shared::task_queue::{MAX_ARGUMENTS, Task};

use crate::collectives::{array::Slice, cells::Cells};
use crate::hardware;

/// What can be an argument of a child: `Pod`, [`Slice`], [`Cells`], or a struct of those that derives this.
///
/// ```
/// use dwell_gpu::{Cells, Portable, Slice};
///
/// /// A child takes it as `Layer<'_>`.
/// #[derive(Clone, Copy, Portable)]
/// struct Layer<'a> {
///     weights: Slice<'a, f32>,
///     outputs: Cells<'a, f32>,
///     width: u32,
/// }
/// ```
///
/// # Safety
///
/// It must have no padding, unless it is derived, and a copy must mean the same on another block for as long as the flow lasts.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be passed to a child",
    note = "a child runs on other blocks, and takes `Pod` values, `Slice<T>`, `Cells<T>` and structs that derive `Portable`"
)]
pub unsafe trait Portable: Copy {
    /// Writes it to a valid, aligned place, and leaves any padding as it is.
    #[doc(hidden)]
    #[inline(always)]
    unsafe fn write_to(self, place: *mut Self) {
        // SAFETY: the place is valid and aligned.
        unsafe { place.write(self) }
    }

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
// SAFETY: a flow has only parts of those that came with its request, which are in device memory.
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

    /// Whether they do not fit a task, which then holds their address.
    const ARE_LONG: bool = Self::BYTES > MAX_ARGUMENTS;

    /// Writes them.
    unsafe fn put(self, to: *mut u8);

    /// Reads what `put` wrote.
    unsafe fn take(from: *const u8) -> Self;

    /// Writes them into a task, or to `room` in device memory if they are long.
    #[inline(always)]
    unsafe fn put_in(self, task: &mut Task, room: *mut u8) {
        let own = (&raw mut task.arguments).cast::<u8>();
        // SAFETY: they fit the place that they go to, and a task is aligned to 16 bytes.
        unsafe {
            if Self::ARE_LONG {
                own.cast::<u64>().write(room as u64);
            }
            self.put(if Self::ARE_LONG { hardware::in_buffer(room as u64) } else { own });
        }
    }

    /// Reads what `put_in` wrote.
    #[inline(always)]
    unsafe fn take_from(task: &Task) -> Self {
        let own = task.arguments.as_ptr().cast::<u8>();
        // SAFETY: `put_in` wrote the arguments or their address there.
        unsafe { Self::take(if Self::ARE_LONG { hardware::in_buffer(own.cast::<u64>().read()) } else { own }) }
    }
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
            self.1.write_to(to.add(Self::BYTES - size_of::<Last>()).cast());
        }
    }

    #[inline(always)]
    unsafe fn take(from: *const u8) -> Self {
        // SAFETY: `put` wrote the earlier arguments and the last at these offsets.
        unsafe { (Earlier::take(from), from.add(Self::BYTES - size_of::<Last>()).cast::<Last>().read().arrived()) }
    }
}
