//! What a collective's closure may write.

use bytemuck::Pod;

use crate::{Array, Block, Cells, PerLane};

/// What a collective lends to its closure for writing.
///
/// | Pass | The closure gets |
/// |---|---|
/// | `&mut` an [`Array`] | [`Cells`] |
/// | `&mut` [`PerLane<T>`] | `&mut T`, this lane's value |
/// | `()`, or a tuple of up to four targets | The same shape |
pub trait Target: sealed::Sealed {
    /// What the closure gets.
    type View<'a>;

    /// Whether other lanes can see the writes, so that barriers are needed.
    #[doc(hidden)]
    const SHARED: bool;

    #[doc(hidden)]
    #[inline(always)]
    fn touch(&self, _block: &mut Block) {}

    /// The view must be gone before the next is made, and lie between two barriers if `SHARED`.
    #[doc(hidden)]
    unsafe fn view<'a>(&mut self) -> Self::View<'a>;
}

mod sealed {
    pub trait Sealed {}
}

impl<A: Array> sealed::Sealed for &mut A {}

impl<A: Array> Target for &mut A {
    type View<'a> = Cells<'a, A::Item>;
    const SHARED: bool = true;

    #[inline(always)]
    fn touch(&self, block: &mut Block) {
        A::touch(self, block);
    }

    #[inline(always)]
    unsafe fn view<'a>(&mut self) -> Self::View<'a> {
        // SAFETY: the caller's promise is passed on.
        unsafe { self.cells() }
    }
}

impl<T: Pod> sealed::Sealed for &mut PerLane<T> {}

impl<T: Pod> Target for &mut PerLane<T> {
    type View<'a> = &'a mut T;
    const SHARED: bool = false;

    #[inline(always)]
    unsafe fn view<'a>(&mut self) -> Self::View<'a> {
        let value = &raw mut self.0;
        // SAFETY: the caller keeps one view at a time, within this borrow.
        unsafe { &mut *value }
    }
}

macro_rules! tuples {
    ($(($($name:ident $index:tt),*))*) => {$(
        impl<$($name: Target),*> sealed::Sealed for ($($name,)*) {}

        #[allow(unused, clippy::unused_unit, reason = "for the empty tuple")]
        impl<$($name: Target),*> Target for ($($name,)*) {
            type View<'a> = ($($name::View<'a>,)*);
            const SHARED: bool = false $(|| $name::SHARED)*;

            #[inline(always)]
            fn touch(&self, block: &mut Block) {
                $(self.$index.touch(block);)*
            }

            #[inline(always)]
            unsafe fn view<'a>(&mut self) -> Self::View<'a> {
                // SAFETY: the caller's promise is passed on.
                unsafe { ($(self.$index.view(),)*) }
            }
        }
    )*};
}

tuples!(() (A 0, B 1) (A 0, B 1, C 2) (A 0, B 1, C 2, D 3));
