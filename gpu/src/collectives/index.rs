//! Indexing arrays by any kind of integer, and viewing them as rows.

use core::ops::Index;
use core::{hint, slice};

/// An integer that can index an array: `usize`, `u32`, `u16`, `u8` or `i32`.
///
/// A GPU's registers have 32 bits, so arithmetic on a `usize` can take twice the instructions.
pub trait ArrayIndex: Copy + sealed::Widens {}

mod sealed {
    pub trait Widens {
        /// A negative number becomes one that no array reaches.
        fn to_usize(self) -> usize;
    }
}

macro_rules! positions {
    ($($integer:ty),*) => {$(
        impl ArrayIndex for $integer {}

        impl sealed::Widens for $integer {
            #[inline(always)]
            fn to_usize(self) -> usize {
                self as usize
            }
        }
    )*};
}

positions!(usize, u32, u16, u8, i32);

/// As [`slice::from_raw_parts`], with the same requirements.
#[inline(always)]
pub(super) unsafe fn slice_of<'a, T>(start: *const T, len: usize) -> &'a [T] {
    // SAFETY: no slice starts at the null address. Unless it is told so, LLVM tests each item of an iterator for that.
    unsafe {
        hint::assert_unchecked(!start.is_null());
        slice::from_raw_parts(start, len)
    }
}

/// The start and the number of the whole `U`s in some `T`s.
#[inline(always)]
#[track_caller]
pub(super) fn cast<T, U>((start, len): (*mut T, usize)) -> (*mut U, usize) {
    const { assert!(size_of::<U>() > 0, "an array cannot be cast to a type with no size") };
    assert!(start.cast::<U>().is_aligned(), "the elements are not aligned for that type");
    (start.cast(), len * size_of::<T>() / size_of::<U>())
}

/// One of `items`. The message is a literal so that the GPU can report it.
#[inline(always)]
#[track_caller]
pub(super) fn element<T>(items: &[T], index: impl ArrayIndex) -> &T {
    let index = index.to_usize();
    assert!(index < items.len(), "index out of bounds");
    &items[index]
}

/// The same for a `Kept`, which is often empty because another block's state has the buffer.
#[inline(always)]
#[track_caller]
pub(super) fn kept_element<T>(items: &[T], index: impl ArrayIndex) -> &T {
    let index = index.to_usize();
    if index >= items.len() {
        assert!(
            !items.is_empty(),
            "index out of bounds: this block's `Kept` is empty; for a buffer that all blocks read, use `SharedBuffer`"
        );
        panic!("index out of bounds");
    }
    &items[index]
}

/// A run of `items`.
#[inline(always)]
#[track_caller]
pub(super) fn run<T>(items: &[T], start: impl ArrayIndex, end: impl ArrayIndex) -> &[T] {
    let (start, end) = (start.to_usize(), end.to_usize());
    assert!((start <= end) & (end <= items.len()), "range out of bounds");
    &items[start..end]
}

/// Lets a handle that dereferences to a slice be indexed by any [`ArrayIndex`], or by a range of them.
macro_rules! indexable {
    ([$($generics:tt)*] $handle:ty => $element:ty, $find:ident) => {
        $crate::collectives::index::indexable! {
            [$($generics)*] $handle, items, at;
            [I: $crate::collectives::index::ArrayIndex] I => $element { $find(items, at) }
            [I: $crate::collectives::index::ArrayIndex] core::ops::Range<I> => [$element] { run(items, at.start, at.end) }
            [I: $crate::collectives::index::ArrayIndex] core::ops::RangeFrom<I> => [$element] { run(items, at.start, items.len()) }
            [I: $crate::collectives::index::ArrayIndex] core::ops::RangeTo<I> => [$element] { run(items, 0, at.end) }
            [] core::ops::RangeFull => [$element] { run(items, 0, items.len()) }
        }
    };
    ($generics:tt $handle:ty, $items:ident, $at:ident; $($own:tt $index:ty => $output:ty { $($find:tt)* })*) => {$(
        $crate::collectives::index::indexable!(@one $generics $own $handle, $items, $at, $index, $output, $($find)*);
    )*};
    (@one [$($generics:tt)*] [$($own:tt)*] $handle:ty, $items:ident, $at:ident, $index:ty, $output:ty, $($find:tt)*) => {
        impl<$($generics)*, $($own)*> core::ops::Index<$index> for $handle {
            type Output = $output;

            #[inline(always)]
            #[track_caller]
            #[allow(unused_variables, reason = "a full range has no bounds")]
            fn index(&self, $at: $index) -> &$output {
                let $items = &**self;
                $crate::collectives::index::$($find)*
            }
        }
    };
}
pub(super) use indexable;

/// A slice seen as rows of one width. `rows[r]` is a row, and `rows[r][c]` an element.
///
/// Each array's `rows` method makes one. Elements after the last whole row are in none, and there are `u32::MAX` rows at most.
///
/// ```
/// use dwell_gpu::Rows;
///
/// let rows = Rows::new(&[1, 2, 3, 4, 5, 6], 3);
/// assert_eq!((rows.len(), rows[1][0], rows[0].iter().sum()), (2, 4, 6));
/// ```
#[doc(alias = "matrix", alias = "2D")]
pub struct Rows<'a, T> {
    items: &'a [T],
    width: u32,
}

impl<T> Clone for Rows<'_, T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Rows<'_, T> {}

impl<'a, T> Rows<'a, T> {
    /// Cuts `items` into rows.
    ///
    /// # Panics
    ///
    /// Unless `width` is from 1 to `u32::MAX`.
    #[inline(always)]
    #[track_caller]
    pub fn new(items: &'a [T], width: impl ArrayIndex) -> Self {
        let width = width.to_usize();
        assert!(width > 0 && width <= u32::MAX as usize, "a row must have from 1 to `u32::MAX` elements");
        Self { items, width: width as u32 }
    }

    /// The elements in a row.
    #[inline(always)]
    pub fn width(self) -> usize {
        self.width as usize
    }

    /// The number of rows. It takes a division.
    #[inline(always)]
    pub fn len(self) -> usize {
        (self.items.len() / self.width()).min(u32::MAX as usize)
    }

    /// Whether it has no rows.
    #[inline(always)]
    pub fn is_empty(self) -> bool {
        self.items.len() < self.width()
    }

    /// Whether it has `count` rows from `first` on. It takes one multiplication of 32 bits by 32.
    #[inline(always)]
    pub(super) fn has(self, first: usize, count: u32) -> bool {
        first <= (u32::MAX - count) as usize && (first as u32 + count) as usize * self.width() <= self.items.len()
    }

    /// `row` must be below [`len`](Self::len).
    #[inline(always)]
    pub(super) unsafe fn row_unchecked(self, row: usize) -> &'a [T] {
        // SAFETY: each whole row lies within the items.
        unsafe { slice::from_raw_parts(self.items.as_ptr().add(row * self.width()), self.width()) }
    }
}

impl<T, I: ArrayIndex> Index<I> for Rows<'_, T> {
    type Output = [T];

    #[inline(always)]
    #[track_caller]
    fn index(&self, row: I) -> &[T] {
        let row = row.to_usize();
        assert!(self.has(row, 1), "row out of bounds");
        // SAFETY: it is in bounds.
        unsafe { self.row_unchecked(row) }
    }
}
