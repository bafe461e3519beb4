//! Memory that host and device may both use at any time.

use bytemuck::Pod;
use dwell_shared::relaxed;

use crate::memory::{BufferAccess, Memory, copy};
use crate::{Buffer, Result};

/// A buffer that any number of requests and the host may read and write at once. A handler, flow or
/// child takes it as `Cells<T>`, and [`Buffer::into_cells`] makes one.
///
/// Nothing orders those accesses but calls, replies, callbacks and awaited children. A copy that races
/// with the device or with another copy gives a mix of old and new bytes.
pub struct Cells<T>(Buffer<T>);

impl<T: Pod> Buffer<T> {
    /// Turns it into memory that flows, their children and the host can all use at once.
    ///
    /// ```
    /// # let device = dwell::Device::simulator()?;
    /// let flags = device.mapped::<u32>(2)?.into_cells()?;
    /// flags.write_at(1, &[9])?;
    /// assert_eq!(flags.to_vec()?, [0, 9]);
    /// # Ok::<_, dwell::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// [`Error::BufferBusy`](crate::Error::BufferBusy) while a request has the buffer.
    pub fn into_cells(self) -> Result<Cells<T>> {
        self.claim(BufferAccess::Exclusive).map(|_| Cells(self))
    }
}

impl<T: Pod> Cells<T> {
    /// The number of elements.
    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// Whether it has no elements.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Replaces the contents with `values`, which must be as long.
    ///
    /// # Errors
    ///
    /// [`Error::Length`](crate::Error::Length) if the lengths differ, or an error of the copy.
    pub fn write(&self, values: &[T]) -> Result<()> {
        self.0.check_length(values.len())?;
        self.write_at(0, values)
    }

    /// Replaces the elements from `start` on with `values`. For mapped memory that takes no driver call.
    ///
    /// # Errors
    ///
    /// [`Error::Length`](crate::Error::Length) if they do not fit, or an error of the copy.
    pub fn write_at(&self, start: usize, values: &[T]) -> Result<()> {
        self.0.check_fits(start, values.len())?;
        self.0.claim(BufferAccess::Shared)?;
        let Some(own) = self.on_host() else {
            // SAFETY: they fit, and only the device's relaxed accesses can race with the copy.
            return unsafe {
                copy::upload(&self.0.memory, start * size_of::<T>(), bytemuck::cast_slice(values), BufferAccess::Shared)
            };
        };
        // SAFETY: they fit, and every access to cells on the host is a relaxed one of `T`.
        (start..).zip(values).for_each(|(i, &value)| unsafe { relaxed::store(own.add(i), value) });
        Ok(())
    }

    /// Fills `values` with the elements from `start` on. For mapped memory that takes no driver call.
    ///
    /// # Errors
    ///
    /// [`Error::Length`](crate::Error::Length) if the cells end first, or an error of the copy.
    pub fn read_at(&self, start: usize, values: &mut [T]) -> Result<()> {
        let Some(own) = self.on_host() else { return self.0.read_at(start, values) };
        self.0.check_fits(start, values.len())?;
        self.0.claim(BufferAccess::Shared)?;
        // SAFETY: they fit, and every access to cells on the host is a relaxed one of `T`.
        (start..).zip(values).for_each(|(i, value)| *value = unsafe { relaxed::load(own.add(i)) });
        Ok(())
    }

    /// A copy of the contents.
    ///
    /// # Errors
    ///
    /// An error of the copy.
    pub fn to_vec(&self) -> Result<Vec<T>> {
        let mut values = vec![T::zeroed(); self.len()];
        self.read_at(0, &mut values).map(|()| values)
    }

    /// Where the elements are, if the host can reach them. No loan of cells ever excludes that.
    fn on_host(&self) -> Option<*mut T> {
        (self.0.memory.is_mapped() || self.0.memory.device().properties().simulated).then(|| self.0.address() as *mut T)
    }
}

#[doc(hidden)]
impl<T> AsRef<Memory> for Cells<T> {
    fn as_ref(&self) -> &Memory {
        self.0.as_ref()
    }
}

impl<T: Pod> std::fmt::Debug for Cells<T> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Cells").field(&self.0).finish()
    }
}
