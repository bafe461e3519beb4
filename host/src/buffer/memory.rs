//! Who owns a stretch of memory, and who may be using it.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use dwell_shared::packet::Span;

use super::allocation::Allocation;
use crate::backend::{Backend, Space};
use crate::clearance::Scope;
use crate::wait::Waiter;
use crate::{Buffer, Device, Error, Result, fork};

/// How long an operation waits for a buffer that a request still has.
const PATIENCE: Duration = Duration::from_secs(1);

struct Range {
    allocation: Arc<Allocation>,
    address: u64,
    /// How many [`Loan`]s may read it, and how many may write it.
    loans: [AtomicUsize; 2],
}

/// A buffer of any element type.
pub struct Memory {
    range: Arc<Range>,
    len: usize,
}

/// The bytes to allocate for some elements, which is never 0.
fn total_bytes(len: usize, size: usize) -> Result<usize> {
    let exact = len as u128 * size as u128;
    isize::try_from(exact.max(1)).map(isize::unsigned_abs).map_err(|_| Error::OutOfMemory { bytes: exact })
}

impl Memory {
    /// Allocates `len` zeroed elements of `size` bytes.
    pub(crate) fn new(device: &Device, space: Space, len: usize, size: usize, timeout: Duration) -> Result<Self> {
        let bytes = total_bytes(len, size)?;
        let (allocation, is_new) = Allocation::take(device, space, bytes, timeout)?;
        let address = allocation.address;
        let allocation = match space {
            Space::Pinned => {
                // SAFETY: the block is host memory of at least that length, and nobody else has it.
                unsafe { (address as *mut u8).write_bytes(0, bytes) };
                allocation
            }
            Space::Device if is_new => allocation,
            Space::Device => {
                // SAFETY: the block is at least that long, and the job owns it.
                let clear = move |backend: &dyn Backend| unsafe { backend.clear(address, bytes) }.map(|()| allocation);
                device.0.copier.submit(Scope::Exclusive, clear).wait("zeroing a buffer", timeout)?
            }
        };
        Ok(Self::whole(allocation, len))
    }

    /// Allocates device memory that holds anything, for the caller to fill.
    pub(crate) fn unfilled(device: &Device, len: usize, size: usize, timeout: Duration) -> Result<Self> {
        Ok(Self::whole(Allocation::take(device, Space::Device, total_bytes(len, size)?, timeout)?.0, len))
    }

    pub(super) fn whole(allocation: Allocation, len: usize) -> Self {
        let address = allocation.address;
        Self::over(Arc::new(allocation), address, len)
    }

    fn over(allocation: Arc<Allocation>, address: u64, len: usize) -> Self {
        Self { range: Arc::new(Range { allocation, address, loans: Default::default() }), len }
    }

    /// The elements before `at` and those from it on. This one must have no loans, and go unused afterwards.
    pub(crate) fn split(&self, at: usize, size: usize) -> [Self; 2] {
        let (address, len) = (self.range.address, self.len);
        [(0, at), (at, len - at)]
            .map(|(start, len)| Self::over(self.range.allocation.clone(), address + (start * size) as u64, len))
    }

    /// A second owner, for when the first is being given up.
    pub(crate) fn take_over(&self) -> Self {
        Self { range: self.range.clone(), len: self.len }
    }

    /// The same memory, with the same loans, as `len` elements of another type.
    ///
    /// # Safety
    ///
    /// They must fit it, and be aligned.
    #[inline]
    pub unsafe fn view(&self, len: usize) -> Self {
        Self { range: self.range.clone(), len }
    }

    /// The same memory as a buffer of bytes.
    ///
    /// # Safety
    ///
    /// Its elements must have `size` bytes.
    pub unsafe fn into_bytes(self, size: usize) -> Buffer<u8> {
        Buffer::new(Self { len: self.len * size, ..self })
    }

    /// Whether a request that has had no reply may still use it.
    pub fn is_lent(&self) -> bool {
        self.range.loans.iter().any(|loans| loans.load(Ordering::Acquire) > 0)
    }

    #[inline]
    pub(crate) fn span(&self) -> Span {
        Span { address: self.range.address, len: self.len as u64 }
    }

    pub(crate) fn device(&self) -> &Device {
        &self.range.allocation.device
    }

    pub(crate) fn is_mapped(&self) -> bool {
        self.range.allocation.is_pinned()
    }

    /// Where it lies, once no loan is in the way of reading it, or of writing it, on `device`.
    /// `meanwhile` may be able to end a loan sooner.
    pub(crate) fn claim(&self, device: &Device, write: bool, meanwhile: impl Fn()) -> Result<Span> {
        fork::check()?;
        if self.device() != device {
            return Err(Error::WrongDevice);
        }
        let lent = |writing: bool| self.range.loans[usize::from(writing)].load(Ordering::Acquire) > 0;
        let mut waiter = None;
        while lent(true) || write && lent(false) {
            waiter.get_or_insert_with(|| Waiter::new(PATIENCE)).pause(String::new).map_err(|_| Error::BufferBusy)?;
            meanwhile();
        }
        Ok(self.span())
    }

    pub(crate) fn lend(&self, write: bool) -> Loan {
        self.range.loans[usize::from(write)].fetch_add(1, Ordering::Relaxed);
        Loan { range: self.range.clone(), write }
    }
}

/// Keeps a buffer for work that may outlive the caller's borrow.
pub(crate) struct Loan {
    range: Arc<Range>,
    write: bool,
}

impl Drop for Loan {
    fn drop(&mut self) {
        self.range.loans[usize::from(self.write)].fetch_sub(1, Ordering::Release);
    }
}
