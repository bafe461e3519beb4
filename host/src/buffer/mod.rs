//! Arrays that both host and device can reach.

mod allocation;
mod cells;
mod copy;
mod foreign;
mod memory;
mod pool;

use std::marker::PhantomData;
use std::{fmt, slice};

use bytemuck::Pod;
use dwell_shared::manifest::MAX_ALIGN;

pub(crate) use self::allocation::Pools;
pub use self::cells::Cells;
pub(crate) use self::memory::Loan;
pub use self::memory::Memory;
use crate::backend::Space;
use crate::driver_thread::PATIENCE;
use crate::{Device, Error, Result};

/// An array in device memory, or in host memory that the device has mapped. A handler takes it as
/// `Slice<T>`, `SliceMut<T>` or `Kept<T>`.
///
/// A request has its buffers on loan until its reply has come, even after a timeout or a dropped ticket.
/// Any number can read one at a time. Whatever conflicts with a loan waits a second for it to end, and
/// then fails with [`Error::BufferBusy`]. Dropping a buffer never waits, and its memory goes back to a pool after
/// the last loan.
///
/// ```
/// let mut buffer = dwell::Device::simulator()?.upload(&[1u32, 2, 3])?;
/// buffer.write(&[4, 5, 6])?;
/// let tail = buffer.split_off(1)?;
/// assert_eq!((buffer.to_vec()?, tail.to_vec()?), (vec![4], vec![5, 6]));
/// # Ok::<_, dwell::Error>(())
/// ```
pub struct Buffer<T> {
    memory: Memory,
    element: PhantomData<T>,
}

impl Device {
    /// Allocates a buffer of zeros in device memory.
    pub fn zeroed<T: Pod>(&self, len: usize) -> Result<Buffer<T>> {
        Memory::new(self, Space::Device, len, size_of::<T>(), PATIENCE).map(Buffer::new)
    }

    /// Allocates a buffer in device memory that holds a copy of `values`.
    pub fn upload<T: Pod>(&self, values: &[T]) -> Result<Buffer<T>> {
        let mut buffer = Buffer::new(Memory::unfilled(self, values.len(), size_of::<T>(), PATIENCE)?);
        buffer.write(values)?;
        Ok(buffer)
    }

    /// Allocates a buffer of zeros in pooled, pinned host memory. The host uses it in place, with no
    /// driver call, and a handler's every access crosses the bus.
    pub fn mapped<T: Pod>(&self, len: usize) -> Result<Buffer<T>> {
        Memory::new(self, Space::Pinned, len, size_of::<T>(), PATIENCE).map(Buffer::new)
    }
}

impl<T: Pod> Buffer<T> {
    /// `memory` must have been made for `T`s.
    pub(crate) fn new(memory: Memory) -> Self {
        const { assert!(align_of::<T>() <= MAX_ALIGN, "an element may be aligned to 16 bytes at most") };
        Self { memory, element: PhantomData }
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.memory.span().len as usize
    }

    /// Whether it has no elements.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The device address of the first element, for a raw kernel. Nothing guards what is done with it.
    pub fn address(&self) -> u64 {
        self.memory.span().address
    }

    /// The elements of a [mapped](Device::mapped) buffer.
    pub fn as_slice(&self) -> Result<&[T]> {
        // SAFETY: no loan writes it, and a new one would need `&mut self`.
        Ok(unsafe { slice::from_raw_parts(self.in_place(false)?, self.len()) })
    }

    /// The elements of a [mapped](Device::mapped) buffer, to change.
    pub fn as_mut_slice(&mut self) -> Result<&mut [T]> {
        // SAFETY: it has no loan, and a new one would need a borrow.
        Ok(unsafe { slice::from_raw_parts_mut(self.in_place(true)?, self.len()) })
    }

    /// Replaces the contents with `values`, which must be as long. The next call sees them.
    pub fn write(&mut self, values: &[T]) -> Result<()> {
        self.check_length(values.len())?;
        self.write_at(0, values)
    }

    /// Replaces the elements from `start` on with `values`, which must fit. The next call sees them.
    pub fn write_at(&mut self, start: usize, values: &[T]) -> Result<()> {
        self.check_fits(start, values.len())?;
        if self.memory.is_mapped() {
            // SAFETY: they fit, and neither a borrow nor a loan uses the buffer.
            return self
                .claim(true)
                .map(|to| unsafe { (to as *mut T).wrapping_add(start).copy_from(values.as_ptr(), values.len()) });
        }
        self.claim(true)?;
        // SAFETY: they fit, and neither a borrow nor a loan uses the buffer.
        unsafe { copy::upload(&self.memory, start * size_of::<T>(), bytemuck::cast_slice(values), true) }
    }

    /// Fills `values` with the elements from `start` on.
    pub fn read_at(&self, start: usize, values: &mut [T]) -> Result<()> {
        self.check_fits(start, values.len())?;
        if self.memory.is_mapped() {
            return self.as_slice().map(|own| values.copy_from_slice(&own[start..][..values.len()]));
        }
        self.claim(false)?;
        // SAFETY: they fit, and neither a borrow nor a loan writes the buffer.
        unsafe { copy::download(&self.memory, start * size_of::<T>(), bytemuck::cast_slice_mut(values)) }
    }

    /// A copy of the contents.
    pub fn to_vec(&self) -> Result<Vec<T>> {
        let mut values = vec![T::zeroed(); self.len()];
        self.read_at(0, &mut values)?;
        Ok(values)
    }

    /// Makes the elements from `at` on a buffer of their own, with no copy, so that different requests
    /// can write the two parts. The memory is freed when both have gone.
    pub fn split_off(&mut self, at: usize) -> Result<Self> {
        self.check_fits(at, 0)?;
        self.claim(true)?;
        let tail;
        [self.memory, tail] = self.memory.split(at, size_of::<T>());
        Ok(Self::new(tail))
    }

    /// Turns it into memory that flows, their children and the host can all use at once.
    pub fn into_cells(self) -> Result<Cells<T>> {
        self.claim(true).map(|_| Cells(self))
    }

    fn check_length(&self, needed: usize) -> Result<()> {
        if needed == self.len() { Ok(()) } else { Err(Error::Length { buffer: self.len(), needed }) }
    }

    /// Fails if `count` elements from `start` on would pass the end.
    fn check_fits(&self, start: usize, count: usize) -> Result<()> {
        self.check_length(start.saturating_add(count).max(self.len()))
    }

    fn claim(&self, write: bool) -> Result<u64> {
        Ok(self.memory.claim(self.memory.device(), write, || ())?.address)
    }

    fn in_place(&self, write: bool) -> Result<*mut T> {
        if self.memory.is_mapped() { Ok(self.claim(write)? as *mut T) } else { Err(Error::NotMapped) }
    }
}

#[doc(hidden)]
impl<T> AsRef<Memory> for Buffer<T> {
    #[inline]
    fn as_ref(&self) -> &Memory {
        &self.memory
    }
}

impl<T: Pod> fmt::Debug for Buffer<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Buffer");
        fields.field("device", self.memory.device()).field("len", &self.len());
        fields.field("mapped", &self.memory.is_mapped()).finish()
    }
}
