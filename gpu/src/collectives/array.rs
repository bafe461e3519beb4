//! Handles to arrays in on-chip and device memory.
//!
//! Reading needs `&` and is plain. Writing needs `&mut` and goes through a collective, which puts a
//! barrier on each side. So while any lane reads plainly, none writes, and each handle can dereference to a slice.

use core::iter;
use core::marker::PhantomData;
use core::ops::{Deref, Range};

use bytemuck::{Pod, Zeroable};
use dwell_shared::packet::Span;

use super::cells::Cells;
use super::index::{self, ArrayIndex, Rows, indexable, slice_of};
use super::state::{self, State, Store};
use crate::context::on_chip::{ChangedBytes, SIZE_BITS};
use crate::hardware;

/// The `N` of an [`OnChip`] whose length is chosen at run time.
pub(crate) const RUN_TIME: usize = usize::MAX;

/// An array in the block's on-chip memory.
///
/// `OnChip<T, N>` comes from [`Block::on_chip`](crate::Block::on_chip); as a field of a service it reserves its own room.
/// `OnChip<T>` comes from [`Block::alloc`](crate::Block::alloc), out of the spare room that the host grants at start.
#[doc(alias = "shared memory", alias = "__shared__")]
pub struct OnChip<T, const N: usize = RUN_TIME> {
    offset: u32,
    len: u32,
    /// Not `Send`: an offset means nothing to another service.
    element: PhantomData<*mut T>,
}

// SAFETY: a shared handle only reads.
unsafe impl<T: Sync, const N: usize> Sync for OnChip<T, N> {}

impl<T: Pod, const N: usize> OnChip<T, N> {
    /// `offset` must be the start of `len` elements that no other handle covers.
    #[inline(always)]
    pub(crate) unsafe fn new(offset: usize, len: usize) -> Self {
        Self { offset: offset as u32, len: len as u32, element: PhantomData }
    }

    #[inline(always)]
    fn parts(&self) -> (*mut T, usize) {
        // The masks change nothing. They show the compiler that it may merge accesses, and that indices fit 32 bits.
        let start = hardware::on_chip_arrays().wrapping_add((self.offset & !15) as usize);
        let len = if size_of::<T>() == 0 { self.len } else { self.len & SIZE_BITS };
        (start.cast(), if N == RUN_TIME { len as usize } else { N })
    }

    /// Where it starts in on-chip memory, and the bytes that it takes there.
    #[inline(always)]
    pub(crate) fn place(&self) -> (u32, u32) {
        (self.offset, state::padded::<T>(self.len()) as u32)
    }
}

/// An empty array, to stand in until the length is known.
impl<T: Pod> Default for OnChip<T> {
    #[inline(always)]
    fn default() -> Self {
        // SAFETY: it covers nothing.
        unsafe { Self::new(0, 0) }
    }
}

// SAFETY: the handle is saved as a `Pod`, and on-chip memory comes back at the same offsets.
unsafe impl<T: Pod, const N: usize> State for OnChip<T, N> {
    const LAYOUT: u64 = state::layout::<T>("on chip", N);
    const ON_CHIP: usize = if N == RUN_TIME { 0 } else { state::padded::<T>(N) };
    const HAS_OFFSET: bool = true;
    const UNIFORM: usize = <[u32; 2]>::UNIFORM;

    #[inline(always)]
    unsafe fn save(&self, store: &mut Store) {
        // SAFETY: the store has the room that `UNIFORM` declares, which is that of the two numbers.
        unsafe { [self.offset, self.len() as u32].save(store) }
    }

    #[inline(always)]
    unsafe fn restore(store: &mut Store) -> Self {
        // SAFETY: `save` wrote the two numbers at this place in the store.
        let [offset, len] = unsafe { State::restore(store) };
        Self { offset, len, element: PhantomData }
    }
}

/// A buffer in device memory that a handler reads. The host passes `&Buffer<T>`.
#[derive(Clone, Copy)]
#[doc(alias = "global memory")]
pub struct Slice<'a, T>(pub(crate) &'a [T]);

/// As a flow's last argument, a slice that travels in the packet. The host passes `&[T]`, and the flow and
/// its children read a copy in device memory.
pub type Inline<'a, T> = Slice<'a, T>;

impl<T> Slice<'_, T> {
    #[inline(always)]
    fn parts(&self) -> (*mut T, usize) {
        (hardware::in_buffer(self.0.as_ptr() as u64).cast(), self.0.len())
    }
}

impl<'a, T: Pod> Slice<'a, T> {
    /// A part of it that is still a `Slice`, and so can go to a child or through [`Stages`](crate::Stages).
    ///
    /// # Panics
    ///
    /// If the range is out of bounds.
    #[inline(always)]
    #[track_caller]
    pub fn slice(self, range: Range<impl ArrayIndex>) -> Self {
        Self(index::run(self.0, range.start, range.end))
    }

    /// Its parts of `len` elements, in order. The last may be shorter.
    ///
    /// # Panics
    ///
    /// If `len` is 0.
    #[inline(always)]
    #[track_caller]
    pub fn pieces(self, len: usize) -> impl Iterator<Item = Self> {
        assert!(len > 0, "a piece needs at least one element");
        let mut rest = self.0;
        iter::from_fn(move || {
            let piece;
            (piece, rest) = rest.split_at(len.min(rest.len()));
            // SAFETY: it is a slice's start and length. Made afresh, it spares the caller a test for the null address.
            (!piece.is_empty()).then(|| Self(unsafe { slice_of(piece.as_ptr(), piece.len()) }))
        })
    }
}

/// A buffer in device memory that a handler may write. The host passes `&mut Buffer<T>`.
pub struct SliceMut<'a, T> {
    /// Every lane has this handle, so it cannot be a `&mut [T]`.
    start: *mut T,
    len: usize,
    request: PhantomData<&'a mut T>,
}

// SAFETY: a shared handle only reads.
unsafe impl<T: Sync> Sync for SliceMut<'_, T> {}

impl<T> SliceMut<'_, T> {
    /// The block must have the elements to itself for the handle's life.
    #[inline(always)]
    pub(crate) unsafe fn new(start: *mut T, len: usize) -> Self {
        Self { start, len, request: PhantomData }
    }

    #[inline(always)]
    fn parts(&self) -> (*mut T, usize) {
        (hardware::in_buffer(self.start as u64).cast(), self.len)
    }
}

/// A buffer that the service owns, and may hold in its state.
///
/// The host passes a `Buffer<T>` by value. A handler that returns a `Kept<T>` gives that buffer back.
/// One that is dropped on the device is freed when the service ends.
///
/// Each block has its own state, so workers do not see what a handler has kept. They do see a
/// [`SharedBuffer`](crate::SharedBuffer).
pub struct Kept<T> {
    pub(crate) span: Span,
    element: PhantomData<*mut T>,
}

// SAFETY: a shared handle only reads.
unsafe impl<T: Sync> Sync for Kept<T> {}

impl<T> Kept<T> {
    /// The service must have the elements to itself.
    #[inline(always)]
    pub(crate) unsafe fn new(span: Span) -> Self {
        Self { span, element: PhantomData }
    }

    #[inline(always)]
    fn parts(&self) -> (*mut T, usize) {
        // A slice cannot start at the null address, even if it is empty.
        (hardware::in_buffer(self.span.address.max(align_of::<T>() as u64)).cast(), self.span.len as usize)
    }
}

/// An empty buffer, to stand in until the host sends one.
impl<T> Default for Kept<T> {
    #[inline(always)]
    fn default() -> Self {
        // SAFETY: it covers nothing.
        unsafe { Self::new(Span::zeroed()) }
    }
}

// SAFETY: the handle is saved as a `Pod`, and the host keeps the buffer where it is.
unsafe impl<T: Pod> State for Kept<T> {
    const LAYOUT: u64 = state::layout::<T>("kept", 1);
    const UNIFORM: usize = Span::UNIFORM;

    #[inline(always)]
    unsafe fn save(&self, store: &mut Store) {
        // SAFETY: the store has the room that `UNIFORM` declares, which is that of the span.
        unsafe { self.span.save(store) }
    }

    #[inline(always)]
    unsafe fn restore(store: &mut Store) -> Self {
        // SAFETY: `save` wrote the span at this place in the store. The buffer is still the service's.
        unsafe { Self::new(State::restore(store)) }
    }
}

macro_rules! readable {
    ($([$($generics:tt)*] $handle:ty, $find:ident;)*) => {$(
        impl<$($generics)*> $handle {
            /// The number of elements.
            #[inline(always)]
            pub fn len(&self) -> usize {
                self.parts().1
            }

            /// Whether it has no elements.
            #[inline(always)]
            pub fn is_empty(&self) -> bool {
                self.len() == 0
            }

            /// Reads an element.
            ///
            /// # Panics
            ///
            /// If `index` is out of bounds.
            #[inline(always)]
            #[track_caller]
            pub fn get(&self, index: usize) -> T {
                self[index]
            }

            /// Its elements as rows of `width`.
            ///
            /// # Panics
            ///
            /// As [`Rows::new`].
            #[inline(always)]
            #[track_caller]
            pub fn rows(&self, width: impl ArrayIndex) -> Rows<'_, T> {
                Rows::new(self, width)
            }

            /// The same bytes as elements of another type, as [`Cells::cast`] gives them.
            ///
            /// # Panics
            ///
            /// If the first element is not aligned for a `U`. That of an on-chip array always is.
            #[inline(always)]
            #[track_caller]
            pub fn cast<U: Pod>(&self) -> &[U] {
                let (start, len) = index::cast(self.parts());
                // SAFETY: those are aligned and lie within the array, which no lane writes while the handle is shared.
                unsafe { slice_of(start, len) }
            }
        }

        impl<$($generics)*> Deref for $handle {
            type Target = [T];

            #[inline(always)]
            fn deref(&self) -> &[T] {
                let (start, len) = self.parts();
                // SAFETY: the parts are those of a live array, and no lane writes while the handle is shared.
                unsafe { slice_of(start, len) }
            }
        }

        indexable!([$($generics)*] $handle => T, $find);
    )*};
}

readable! {
    [T: Pod, const N: usize] OnChip<T, N>, element;
    [T: Pod] Slice<'_, T>, element;
    [T: Pod] SliceMut<'_, T>, element;
    [T: Pod] Kept<T>, kept_element;
}

/// An array that collectives can write: [`OnChip`], [`SliceMut`] or [`Kept`].
pub trait Array: sealed::Open<Self::Item> {
    /// The element type.
    type Item: Pod;
}

pub(crate) mod sealed {
    use super::*;

    pub trait Open<T> {
        /// Notes that the array is about to change, so that the next hand-off saves it.
        fn touch(&self, _changed: &mut ChangedBytes) {}

        /// The caller must hold the handle exclusively for `'a`, between two barriers.
        unsafe fn cells<'a>(&mut self) -> Cells<'a, T>;
    }
}

macro_rules! writable {
    ($([$($generics:tt)*] $handle:ty { $($touch:item)? })*) => {$(
        impl<$($generics)*> Array for $handle {
            type Item = T;
        }

        impl<$($generics)*> sealed::Open<T> for $handle {
            $($touch)?

            #[inline(always)]
            unsafe fn cells<'a>(&mut self) -> Cells<'a, T> {
                // SAFETY: the parts are those of a live array, and `cells` requires that the view does not outlive its borrow.
                unsafe { Cells::new(self.parts()) }
            }
        }
    )*};
}

writable! {
    [T: Pod, const N: usize] OnChip<T, N> {
        #[inline(always)]
        fn touch(&self, changed: &mut ChangedBytes) {
            changed.include(self.offset & !15, (self.len() * size_of::<T>()) as u32);
        }
    }
    [T: Pod] SliceMut<'_, T> {}
    [T: Pod] Kept<T> {}
}
