//! An array while many lanes may write it.

use core::cell::UnsafeCell;
use core::marker::PhantomData;
use core::ops::Deref;

use bytemuck::Pod;

use super::index::{self, ArrayIndex, Rows, indexable, slice_of};
use super::number::sealed::Update;
use super::number::{Integer, Number};
use crate::hardware;
use crate::primitives::Access;

/// An array that all lanes may read and write at once. Every access is relaxed and bounds-checked.
///
/// A collective lends one for each array that it writes. As an argument it is a buffer that every block
/// and the host may write, and the client passes `&dwell::Cells<T>`. Read those inside closures only.
///
/// It dereferences to a slice of [`Cell`]s, so `cells[i].set(x)` is `cells.set(i, x)` with any kind of index, and
/// `cells[a..b]` is a part to iterate over. Each method that takes an index panics if that is out of bounds.
/// [`Block`](crate::Block) has an example.
#[derive(Clone, Copy)]
pub struct Cells<'a, T> {
    pub(crate) parts: (*mut T, usize),
    collective: PhantomData<&'a T>,
}

// SAFETY: every access is relaxed or atomic.
unsafe impl<T: Pod> Sync for Cells<'_, T> {}

/// An element of [`Cells`].
///
/// An element that is aligned to its size, up to 16 bytes, takes one instruction. Lanes that race on one that is wider than
/// its alignment, or than 8 bytes, can leave a mix of their values. The `fetch_` methods are atomic and return the old value.
/// The strict simulator reports a race in which one side is a [`set`](Self::set) that changes the element.
///
/// ```
/// # use dwell_gpu::*;
/// # fn example(block: &mut Block, text: Slice<u8>, counts: &mut OnChip<u32, 256>) {
/// block.for_each(text.len(), counts, |i, counts| {
///     counts[text[i]].fetch_add(1);
/// });
/// # }
/// ```
#[repr(transparent)]
pub struct Cell<T>(UnsafeCell<T>);

// SAFETY: every access is relaxed or atomic.
unsafe impl<T: Pod> Sync for Cell<T> {}

impl<T: Pod> Deref for Cells<'_, T> {
    type Target = [Cell<T>];

    #[inline(always)]
    fn deref(&self) -> &[Cell<T>] {
        // SAFETY: the elements are valid for the handle's life, and a `Cell` has the layout of its value.
        unsafe { slice_of(self.parts.0.cast(), self.parts.1) }
    }
}

indexable!([T: Pod] Cells<'_, T> => Cell<T>, element);

impl<'a, T: Pod> Cells<'a, T> {
    /// The elements must be valid, and read plainly by no lane, for the handle's life.
    #[inline(always)]
    pub(crate) unsafe fn new(parts: (*mut T, usize)) -> Self {
        Self { parts, collective: PhantomData }
    }

    /// The number of elements.
    #[inline(always)]
    pub fn len(self) -> usize {
        self.parts.1
    }

    /// Whether it has no elements.
    #[inline(always)]
    pub fn is_empty(self) -> bool {
        self.len() == 0
    }

    /// Its elements as rows of `width`.
    ///
    /// # Panics
    ///
    /// As [`Rows::new`].
    #[inline(always)]
    #[track_caller]
    pub fn rows(&self, width: impl ArrayIndex) -> Rows<'_, Cell<T>> {
        Rows::new(self, width)
    }

    /// The same bytes as elements of another type, such as `f32`s as [`F32x4`](crate::F32x4)s for 16-byte accesses. Bytes
    /// after the last whole element are left out. The strict simulator does not find a race between two types.
    ///
    /// ```
    /// # use dwell_gpu::*;
    /// # fn example(block: &mut Block, table: &mut OnChip<f32, 1024>) {
    /// block.for_each(256, table, |i, table| table.cast()[i].set(F32x4::from([1.0, 2.0, 3.0, 4.0])));
    /// # }
    /// ```
    ///
    /// # Panics
    ///
    /// If the first element is not aligned for a `U`. That of an on-chip array always is.
    #[inline(always)]
    #[track_caller]
    pub fn cast<U: Pod>(self) -> Cells<'a, U> {
        // SAFETY: the new elements are aligned and lie within the old, and any bytes are a `Pod`.
        unsafe { Cells::new(index::cast(self.parts)) }
    }
}

/// Defines each operation on a [`Cell`], and on [`Cells`] with an index before its other arguments.
macro_rules! operations {
    ($bound:ident: $($(#[$doc:meta])* fn $name:ident($cell:ident $(, $argument:ident)*) $(-> $result:ty)? $body:block)*) => {
        impl<T: $bound> Cell<T> {$(
            $(#[$doc])*
            #[inline(always)]
            #[track_caller]
            pub fn $name(&self $(, $argument: T)*) $(-> $result)? {
                let $cell = self.0.get();
                // SAFETY: the cell is valid and aligned, and every access to it is relaxed or atomic.
                unsafe { $body }
            }
        )*}

        impl<T: $bound> Cells<'_, T> {$(
            $(#[$doc])*
            #[inline(always)]
            #[track_caller]
            pub fn $name(self, index: usize $(, $argument: T)*) $(-> $result)? {
                self[index].$name($($argument),*)
            }
        )*}
    };
}

operations! { Pod:
    /// Reads an element.
    fn get(cell) -> T { hardware::racy_load(hardware::access(cell, Access::Get)) }
    /// Writes an element.
    fn set(cell, value) { hardware::racy_store(hardware::access(cell, Access::Set(bytemuck::bytes_of(&value))), value) }
}

operations! { Number:
    /// Adds to an element. Integers wrap.
    #[doc(alias = "atomicAdd")]
    fn fetch_add(cell, value) -> T { T::fetch_add(updated(cell), value) }
}

operations! { Integer:
    /// Lowers an element to `value`.
    fn fetch_min(cell, value) -> T { T::update(updated(cell), Update::Min, value) }
    /// Raises an element to `value`.
    fn fetch_max(cell, value) -> T { T::update(updated(cell), Update::Max, value) }
    /// Keeps the bits of an element that `value` has.
    fn fetch_and(cell, value) -> T { T::update(updated(cell), Update::And, value) }
    /// Sets the bits of an element that `value` has.
    fn fetch_or(cell, value) -> T { T::update(updated(cell), Update::Or, value) }
    /// Flips the bits of an element that `value` has.
    fn fetch_xor(cell, value) -> T { T::update(updated(cell), Update::Xor, value) }
    /// Replaces an element atomically, and returns the old value.
    fn swap(cell, value) -> T { T::update(updated(cell), Update::Swap, value) }
    /// Replaces an element if it equals `current`. Either way the result holds the old value.
    ///
    /// # Errors
    ///
    /// If the element did not equal `current`, and so was left as it is.
    #[doc(alias = "atomicCAS")]
    fn compare_exchange(cell, current, new) -> Result<T, T> { T::compare_exchange(updated(cell), current, new) }
}

/// Notes an atomic update for the strict simulator, and gives its address back.
#[inline(always)]
#[track_caller]
fn updated<T>(cell: *mut T) -> *mut T {
    hardware::access(cell, Access::Update)
}
