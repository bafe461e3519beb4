//! An array while many lanes may write it.

use core::marker::PhantomData;

use bytemuck::Pod;

use super::number::sealed::Update;
use super::number::{Integer, Number};
use crate::hardware;
use crate::primitives::Access;

/// An array that all lanes may read and write at once. Every access is relaxed and bounds-checked.
///
/// A collective lends one for each array that it writes. As an argument it is a buffer that every block
/// and the host may write, and the client passes `&dwell::Cells<T>`. Read those inside closures only.
///
/// Lanes that race on an element wider than its alignment, or than 8 bytes, can leave a mix of
/// their values. The `fetch_` methods are atomic and return the old value. The strict simulator reports
/// a race in which one side is a [`set`](Self::set) that changes the element.
///
/// Each method that takes an index panics if that is out of bounds. [`Block`](crate::Block) has an example.
#[derive(Clone, Copy)]
pub struct Cells<'a, T> {
    pub(crate) parts: (*mut T, usize),
    collective: PhantomData<&'a T>,
}

// SAFETY: every access is relaxed or atomic.
unsafe impl<T: Pod> Sync for Cells<'_, T> {}

/// The address of an element. The message is a literal so that the GPU can report it.
#[inline(always)]
#[track_caller]
pub(super) fn element<T>((start, len): (*mut T, usize), index: usize) -> *mut T {
    assert!(index < len, "index out of bounds");
    start.wrapping_add(index)
}

impl<T: Pod> Cells<'_, T> {
    /// The elements must be valid, and read plainly by no lane, for the handle's life.
    #[inline(always)]
    pub(crate) unsafe fn new(parts: (*mut T, usize)) -> Self {
        Self { parts, collective: PhantomData }
    }

    #[inline(always)]
    #[track_caller]
    fn at(self, index: usize, access: Access<'_>) -> *mut T {
        hardware::access(element(self.parts, index), access)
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

    /// Reads an element.
    #[inline(always)]
    #[track_caller]
    pub fn get(self, index: usize) -> T {
        // SAFETY: it is in bounds.
        unsafe { hardware::racy_load(self.at(index, Access::Get)) }
    }

    /// Writes an element.
    #[inline(always)]
    #[track_caller]
    pub fn set(self, index: usize, value: T) {
        // SAFETY: it is in bounds, and every access to the elements is relaxed or atomic.
        unsafe { hardware::racy_store(self.at(index, Access::Set(bytemuck::bytes_of(&value))), value) }
    }
}

impl<T: Number> Cells<'_, T> {
    /// Adds to an element. Integers wrap.
    #[inline(always)]
    #[track_caller]
    #[doc(alias = "atomicAdd")]
    pub fn fetch_add(self, index: usize, value: T) -> T {
        // SAFETY: it is in bounds.
        unsafe { T::fetch_add(self.at(index, Access::Update), value) }
    }
}

macro_rules! updates {
    ($($(#[$doc:meta])* $name:ident => $update:ident;)*) => {$(
        $(#[$doc])*
        #[inline(always)]
        #[track_caller]
        pub fn $name(self, index: usize, value: T) -> T {
            // SAFETY: it is in bounds.
            unsafe { T::update(self.at(index, Access::Update), Update::$update, value) }
        }
    )*};
}

impl<T: Integer> Cells<'_, T> {
    updates! {
        /// Lowers an element to `value`.
        fetch_min => Min;
        /// Raises an element to `value`.
        fetch_max => Max;
        /// Keeps the bits of an element that `value` has.
        fetch_and => And;
        /// Sets the bits of an element that `value` has.
        fetch_or => Or;
        /// Flips the bits of an element that `value` has.
        fetch_xor => Xor;
        /// Replaces an element atomically, and returns the old value.
        swap => Swap;
    }

    /// Replaces an element if it equals `current`. Either way the result holds the old value.
    ///
    /// # Errors
    ///
    /// If the element did not equal `current`, and so was left as it is.
    #[inline(always)]
    #[track_caller]
    #[doc(alias = "atomicCAS")]
    pub fn compare_exchange(self, index: usize, current: T, new: T) -> Result<T, T> {
        // SAFETY: it is in bounds.
        unsafe { T::compare_exchange(self.at(index, Access::Update), current, new) }
    }
}
