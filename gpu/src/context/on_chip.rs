//! Reaching the runtime's state in on-chip memory.
//!
//! That state is made of `Cell`s, whose accesses are plain loads and stores. Lanes order them with barriers.

use core::cell::Cell;
use core::ops::Range;

use crate::hardware;

/// A mask of the bits that a size in on-chip memory can have.
pub const SIZE_BITS: u32 = (1 << 24) - 1;

/// The address of this offset in the block's on-chip memory.
#[inline(always)]
pub fn at<T>(offset: usize) -> *mut T {
    hardware::on_chip().wrapping_add(offset).cast()
}

/// Accesses that the compilers keep where the source has them.
///
/// A lane needs them to watch a field that another warp writes with no barrier between, since PTX treats volatile as
/// relaxed. They also make several reads overlap: the compilers would move each plain one next to its use, and a lone warp
/// would then wait for them one by one.
pub trait Volatile<T> {
    fn get_volatile(&self) -> T;
    fn set_volatile(&self, value: T);
}

impl<T: Copy> Volatile<T> for Cell<T> {
    #[inline(always)]
    fn get_volatile(&self) -> T {
        // SAFETY: a `Cell` always holds a valid value, and gives out no reference to it.
        unsafe { self.as_ptr().read_volatile() }
    }

    #[inline(always)]
    fn set_volatile(&self, value: T) {
        // SAFETY: a `Cell` may be written through a shared reference, and gives out no reference to its value.
        unsafe { self.as_ptr().write_volatile(value) }
    }
}

/// Turns a `&Cell` of a struct into a `&Cell` of one of its fields, so that the others are neither read nor written.
macro_rules! field {
    ($cell:expr, $field:ident) => {{
        let whole = $cell;
        // SAFETY: the pointer is to a field of the struct in `whole`.
        unsafe { $crate::context::on_chip::part_of(whole, &raw mut (*whole.as_ptr()).$field) }
    }};
}
pub(crate) use field;

/// The body of [`field!`]. `part` must point to a field of the struct in `_whole`.
#[inline(always)]
pub unsafe fn part_of<Whole, Field>(_whole: &Cell<Whole>, part: *mut Field) -> &Cell<Field> {
    // SAFETY: the field lies within a `Cell` that outlives the result, and a `Cell` has the layout of its value.
    unsafe { &*part.cast() }
}

/// The stretch of on-chip memory that differs from its saved copy, and that the next hand-off must save.
pub struct ChangedBytes {
    from: u32,
    to: u32,
}

impl ChangedBytes {
    pub(crate) const NONE: Self = Self { from: u32::MAX, to: 0 };

    #[inline(always)]
    pub(crate) fn include(&mut self, offset: u32, bytes: u32) {
        self.from = self.from.min(offset);
        self.to = self.to.max(offset + bytes);
    }

    #[inline(always)]
    pub(crate) fn range(&self) -> Range<usize> {
        // Arrays start at multiples of 16 bytes. Their ends are rounded here, off the handlers' path.
        let to = self.to.next_multiple_of(16);
        self.from.min(to) as usize..to as usize
    }
}

/// The offsets of a type's fields, and then its size, for the tests that pin what a hand-off saves.
#[cfg(test)]
macro_rules! layout {
    ($type:ty: $($field:ident)*) => {
        [$(core::mem::offset_of!($type, $field),)* size_of::<$type>()]
    };
}
#[cfg(test)]
pub(crate) use layout;
