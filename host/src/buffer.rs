//! Arrays in device memory.

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use bytemuck::Pod;
use dwell_shared::manifest::MAX_ALIGN;
use dwell_shared::packet::Span;

use crate::janitor::PATIENCE;
use crate::{Device, Error, Result};

/// How long an operation waits for a buffer that a failed request still has.
const LOAN_PATIENCE: Duration = Duration::from_secs(1);

/// An array in device memory. A handler takes it as `Slice<T>` or `SliceMut<T>`.
///
/// Dropping one never waits, and frees the memory once no request can touch it.
///
/// ```
/// let mut buffer = dwell::Device::simulator()?.upload(&[1u32, 2, 3])?;
/// buffer.write(&[4, 5, 6])?;
/// assert_eq!(buffer.to_vec()?, [4, 5, 6]);
/// # Ok::<_, dwell::Error>(())
/// ```
pub struct Buffer<T> {
    memory: Memory,
    element: PhantomData<T>,
}

/// A buffer of any element type.
pub struct Memory(Arc<Allocation>);

struct Allocation {
    device: Device,
    span: Span,
    bytes: usize,
    /// How many [`Loan`]s may read it, and how many may write it.
    loans: [AtomicUsize; 2],
}

impl Device {
    /// Allocates a buffer of zeros.
    pub fn zeroed<T: Pod>(&self, len: usize) -> Result<Buffer<T>> {
        const { assert!(align_of::<T>() <= MAX_ALIGN, "an element may be aligned to 16 bytes at most") };
        let exact = len as u128 * size_of::<T>() as u128;
        let bytes = isize::try_from(exact.max(1)).map_err(|_| Error::OutOfMemory { bytes: exact })? as usize;
        let device = self.clone();
        // It queues behind the frees so far, which may be what makes room.
        let memory = self.0.janitor.run("allocating a buffer", false, move |backend| {
            let span = Span { address: backend.alloc(bytes)?, len: len as u64 };
            Ok(Memory(Arc::new(Allocation { device, span, bytes, loans: Default::default() })))
        })?;
        Ok(Buffer { memory, element: PhantomData })
    }

    /// Allocates a buffer that holds a copy of `values`.
    pub fn upload<T: Pod>(&self, values: &[T]) -> Result<Buffer<T>> {
        let mut buffer = self.zeroed(values.len())?;
        buffer.write(values)?;
        Ok(buffer)
    }
}

impl<T: Pod> Buffer<T> {
    /// The number of elements.
    pub fn len(&self) -> usize {
        self.memory.0.span.len as usize
    }

    /// Whether it has no elements.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Replaces the contents with `values`, which must be as long.
    pub fn write(&mut self, values: &[T]) -> Result<()> {
        // SAFETY: the lengths match, and neither a borrow nor a loan uses the buffer.
        self.copy(values.len(), true, |device, to| unsafe { device.0.backend.upload(to, bytemuck::cast_slice(values)) })
    }

    /// Copies the contents into `values`, which must be as long.
    pub fn read(&self, values: &mut [T]) -> Result<()> {
        // SAFETY: the lengths match, and neither a borrow nor a loan writes the buffer.
        self.copy(values.len(), false, |device, from| unsafe {
            device.0.backend.download(bytemuck::cast_slice_mut(values), from)
        })
    }

    /// A copy of the contents.
    pub fn to_vec(&self) -> Result<Vec<T>> {
        let mut values = vec![T::zeroed(); self.len()];
        self.read(&mut values)?;
        Ok(values)
    }

    fn copy(&self, len: usize, write: bool, copy: impl FnOnce(&Device, u64) -> Result<()>) -> Result<()> {
        if len != self.len() {
            return Err(Error::Length { buffer: self.len(), slice: len });
        }
        let device = &self.memory.0.device;
        let span = self.memory.claim(device, write)?;
        // The copy's stream can share a hardware queue with a service's.
        let _clearance = device.0.roster.clear_exclusive(PATIENCE)?;
        if len * size_of::<T>() == 0 { Ok(()) } else { copy(device, span.address) }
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
        f.debug_struct("Buffer").field("device", &self.memory.0.device).field("len", &self.len()).finish()
    }
}

impl Memory {
    /// Where it lies, once no loan is in the way of reading it, or of writing it, on `device`.
    pub(crate) fn claim(&self, device: &Device, write: bool) -> Result<Span> {
        if !self.0.device.is(device) {
            return Err(Error::WrongDevice);
        }
        let lent = |writing: bool| self.0.loans[usize::from(writing)].load(Ordering::Acquire) > 0;
        let mut since = None;
        while lent(true) || write && lent(false) {
            if since.get_or_insert_with(Instant::now).elapsed() > LOAN_PATIENCE {
                return Err(Error::BufferBusy);
            }
            std::thread::sleep(Duration::from_micros(100));
        }
        Ok(self.0.span)
    }

    pub(crate) fn lend(&self, write: bool) -> Loan {
        self.0.loans[usize::from(write)].fetch_add(1, Ordering::Relaxed);
        Loan { allocation: self.0.clone(), write }
    }
}

/// Keeps a buffer for work that may outlive the caller's borrow.
pub(crate) struct Loan {
    allocation: Arc<Allocation>,
    write: bool,
}

impl Drop for Loan {
    fn drop(&mut self) {
        self.allocation.loans[usize::from(self.write)].fetch_sub(1, Ordering::Release);
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        let (address, bytes) = (self.span.address, self.bytes);
        // SAFETY: neither a buffer nor a loan is left.
        self.device.0.janitor.defer(move |backend| unsafe { backend.free(address, bytes) });
    }
}
