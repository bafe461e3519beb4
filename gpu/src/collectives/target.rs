//! What a collective's closure may write.

use bytemuck::Pod;

use super::{array::Array, cells::Cells, per_lane::PerLane};
use crate::context::on_chip::ChangedBytes;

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
    fn touch(&self, _changed: &mut ChangedBytes) {}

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
    fn touch(&self, changed: &mut ChangedBytes) {
        A::touch(self, changed);
    }

    #[inline(always)]
    unsafe fn view<'a>(&mut self) -> Self::View<'a> {
        // SAFETY: `view` requires that the view stays within this borrow, which is what `cells` needs.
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
        // SAFETY: `view` requires one view at a time, within this borrow, and the value is this lane's own.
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
            fn touch(&self, changed: &mut ChangedBytes) {
                $(self.$index.touch(changed);)*
            }

            #[inline(always)]
            unsafe fn view<'a>(&mut self) -> Self::View<'a> {
                // SAFETY: the view of the tuple stays within this borrow, and so does the view of each part.
                unsafe { ($(self.$index.view(),)*) }
            }
        }
    )*};
}

tuples!(() (A 0, B 1) (A 0, B 1, C 2) (A 0, B 1, C 2, D 3));
