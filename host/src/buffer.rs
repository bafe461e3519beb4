//! Arrays that both host and device can reach.

use std::marker::PhantomData;
use std::{fmt, slice};

use bytemuck::Pod;
use dwell_shared::manifest::MAX_ALIGN;
use dwell_shared::text::{Filler::Figure, require};

use crate::memory::{BufferAccess, Memory, copy};
use crate::{Error, Result};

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
    pub(crate) memory: Memory,
    element: PhantomData<T>,
}

impl<T: Pod> Buffer<T> {
    /// Stops the build if `T` is aligned too strictly. Each public function that makes a buffer names this itself, since
    /// the compiler's error shows the caller of only that function.
    pub(crate) const IS_ALIGNED: () = require(
        align_of::<T>() <= MAX_ALIGN,
        "a buffer's element is aligned to {} bytes, and the limit is {}",
        &[Figure(align_of::<T>()), Figure(MAX_ALIGN)],
    );

    /// `memory` must have been made for `T`s.
    pub(crate) fn new(memory: Memory) -> Self {
        let () = Self::IS_ALIGNED;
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
    ///
    /// In an attached process it is where that process has the elements.
    pub fn address(&self) -> u64 {
        self.memory.address()
    }

    /// The elements of a [mapped](crate::Device::mapped) buffer.
    ///
    /// # Errors
    ///
    /// [`Error::NotMapped`] for device memory, or [`Error::BufferBusy`] while a request may write it.
    pub fn as_slice(&self) -> Result<&[T]> {
        // SAFETY: no loan writes it, and a new one would need `&mut self`.
        Ok(unsafe { slice::from_raw_parts(self.in_place(BufferAccess::Shared)?, self.len()) })
    }

    /// The elements of a [mapped](crate::Device::mapped) buffer, to change.
    ///
    /// ```
    /// # let device = dwell::Device::simulator()?;
    /// let mut buffer = device.mapped::<f32>(4)?;
    /// buffer.as_mut_slice()?[2] = 0.5;
    /// assert_eq!(buffer.as_slice()?, [0.0, 0.0, 0.5, 0.0]);
    /// # Ok::<_, dwell::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// [`Error::NotMapped`] for device memory, or [`Error::BufferBusy`] while a request has it.
    pub fn as_mut_slice(&mut self) -> Result<&mut [T]> {
        // SAFETY: it has no loan, and a new one would need a borrow.
        Ok(unsafe { slice::from_raw_parts_mut(self.in_place(BufferAccess::Exclusive)?, self.len()) })
    }

    /// Replaces the contents with `values`, which must be as long. The next call sees them.
    ///
    /// # Errors
    ///
    /// [`Error::Length`] if the lengths differ, or as for [`write_at`](Self::write_at).
    pub fn write(&mut self, values: &[T]) -> Result<()> {
        self.check_length(values.len())?;
        self.write_at(0, values)
    }

    /// Replaces the elements from `start` on with `values`, which must fit. The next call sees them.
    ///
    /// ```
    /// # let device = dwell::Device::simulator()?;
    /// let mut buffer = device.zeroed::<u8>(4)?;
    /// buffer.write_at(1, &[7, 8])?;
    /// assert_eq!(buffer.to_vec()?, [0, 7, 8, 0]);
    /// # Ok::<_, dwell::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// [`Error::Length`] if they do not fit, [`Error::BufferBusy`] while a request has the buffer, or an error of the copy,
    /// which has a minute for each 2 MiB.
    pub fn write_at(&mut self, start: usize, values: &[T]) -> Result<()> {
        self.check_fits(start, values.len())?;
        if self.memory.is_mapped() {
            return self.as_mut_slice().map(|own| own[start..][..values.len()].copy_from_slice(values));
        }
        self.claim(BufferAccess::Exclusive)?;
        // SAFETY: they fit, and neither a borrow nor a loan uses the buffer.
        unsafe {
            copy::upload(&self.memory, start * size_of::<T>(), bytemuck::cast_slice(values), BufferAccess::Exclusive)
        }
    }

    /// Fills `values` with the elements from `start` on.
    ///
    /// ```
    /// # let device = dwell::Device::simulator()?;
    /// let buffer = device.upload(&[1u16, 2, 3, 4])?;
    /// let mut last = [0; 2];
    /// buffer.read_at(2, &mut last)?;
    /// assert_eq!(last, [3, 4]);
    /// # Ok::<_, dwell::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// [`Error::Length`] if the buffer ends first, [`Error::BufferBusy`] while a request may write it, or an error of the
    /// copy.
    pub fn read_at(&self, start: usize, values: &mut [T]) -> Result<()> {
        self.check_fits(start, values.len())?;
        if self.memory.is_mapped() {
            return self.as_slice().map(|own| values.copy_from_slice(&own[start..][..values.len()]));
        }
        self.claim(BufferAccess::Shared)?;
        // SAFETY: they fit, and neither a borrow nor a loan writes the buffer.
        unsafe { copy::download(&self.memory, start * size_of::<T>(), bytemuck::cast_slice_mut(values)) }
    }

    /// A copy of the contents.
    ///
    /// # Errors
    ///
    /// As for [`read_at`](Self::read_at).
    pub fn to_vec(&self) -> Result<Vec<T>> {
        let mut values = vec![T::zeroed(); self.len()];
        self.read_at(0, &mut values)?;
        Ok(values)
    }

    /// Makes the elements from `at` on a buffer of their own, with no copy, so that different requests
    /// can write the two parts. The memory is freed when both have gone.
    ///
    /// # Errors
    ///
    /// [`Error::Length`] if `at` is past the end, or [`Error::BufferBusy`] while a request has the buffer.
    pub fn split_off(&mut self, at: usize) -> Result<Self> {
        self.check_fits(at, 0)?;
        self.claim(BufferAccess::Exclusive)?;
        Ok(Self::new(self.memory.split_off(at, size_of::<T>())))
    }

    pub(crate) fn check_length(&self, needed: usize) -> Result<()> {
        if needed == self.len() { Ok(()) } else { Err(Error::Length { buffer: self.len(), needed }) }
    }

    /// Fails if `count` elements from `start` on would pass the end.
    pub(crate) fn check_fits(&self, start: usize, count: usize) -> Result<()> {
        self.check_length(start.saturating_add(count).max(self.len()))
    }

    /// Waits until no loan is in the way, and returns the address.
    pub(crate) fn claim(&self, access: BufferAccess) -> Result<u64> {
        self.memory.claim(self.memory.device(), access, || ()).map(|_| self.address())
    }

    fn in_place(&self, access: BufferAccess) -> Result<*mut T> {
        if self.memory.is_mapped() { Ok(self.claim(access)? as *mut T) } else { Err(Error::NotMapped) }
    }
}

/// The same memory as a buffer of bytes.
///
/// # Safety
///
/// Its elements must have `size` bytes.
pub unsafe fn into_bytes(memory: Memory, size: usize) -> Buffer<u8> {
    // SAFETY: the memory has that many bytes, and bytes need no alignment.
    Buffer::new(unsafe { memory.view(memory.span().len as usize * size) })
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
