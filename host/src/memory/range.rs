//! A range of an allocation, and the loans that say who may be using it.
//!
//! A borrow ends when a call returns, but after a timeout or a dropped ticket the device may still use the buffer. So
//! such work holds a [`Loan`], which keeps the memory allocated, and every new use first waits for conflicting loans.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use dwell_shared::packet::Span;

use super::allocation::Allocation;
use crate::backend::{Backend, MemorySpace};
use crate::driver::{DeviceRef, Scope};
use crate::wait::Waiter;
use crate::{Error, Result};

/// How long an operation waits for a buffer that a request still has.
const LOAN_TIMEOUT: Duration = Duration::from_secs(1);

/// How memory is used.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum BufferAccess {
    /// Beside any number of other shared uses: a read, or any access to cells.
    Shared,
    /// Beside no other use.
    Exclusive,
}

struct MemoryRange {
    allocation: Arc<Allocation>,
    address: u64,
    device_address: u64,
    /// How many loans it has, by [`BufferAccess`].
    loans: [AtomicUsize; 2],
}

/// A buffer of any element type.
pub struct Memory {
    range: Arc<MemoryRange>,
    len: usize,
}

/// The bytes to allocate for some elements, which is never 0.
fn total_bytes(len: usize, size: usize) -> Result<usize> {
    let exact = len as u128 * size as u128;
    isize::try_from(exact.max(1)).map(isize::unsigned_abs).map_err(|_| Error::OutOfMemory { bytes: exact })
}

impl Memory {
    /// Allocates `len` zeroed elements of `size` bytes.
    pub(crate) fn zeroed(
        device: &DeviceRef,
        space: MemorySpace,
        len: usize,
        size: usize,
        timeout: Duration,
    ) -> Result<Self> {
        let bytes = total_bytes(len, size)?;
        let allocation = Allocation::take(device, space, bytes, timeout)?;
        let address = allocation.address;
        let allocation = match space {
            MemorySpace::Pinned => {
                // SAFETY: the block is host memory of at least that length, and nobody else has it.
                unsafe { (address as *mut u8).write_bytes(0, bytes) };
                allocation
            }
            MemorySpace::Device if allocation.is_new => allocation,
            MemorySpace::Device => {
                // SAFETY: the block is at least that long, and the job owns it.
                let clear = move |backend: &dyn Backend| unsafe { backend.clear(address, bytes) }.map(|()| allocation);
                device.copying_thread.submit(Scope::Exclusive, clear).wait("zeroing a buffer", timeout)?
            }
        };
        Ok(Self::whole(allocation, len))
    }

    /// Allocates device memory that holds anything, for the caller to fill.
    pub(crate) fn unfilled(device: &DeviceRef, len: usize, size: usize, timeout: Duration) -> Result<Self> {
        Ok(Self::whole(Allocation::take(device, MemorySpace::Device, total_bytes(len, size)?, timeout)?, len))
    }

    pub(crate) fn whole(allocation: Allocation, len: usize) -> Self {
        let address = allocation.address;
        Self::part(Arc::new(allocation), address, len)
    }

    fn part(allocation: Arc<Allocation>, address: u64, len: usize) -> Self {
        let device_address =
            allocation.device.backend.device_address(allocation.address) + (address - allocation.address);
        Self { range: Arc::new(MemoryRange { allocation, address, device_address, loans: Default::default() }), len }
    }

    /// Keeps the elements before `at`, which have `size` bytes each, and returns the others. It must have no loans.
    pub(crate) fn split_off(&mut self, at: usize, size: usize) -> Self {
        let MemoryRange { allocation, address, .. } = &*self.range;
        let tail = Self::part(allocation.clone(), address + (at * size) as u64, self.len - at);
        *self = Self::part(allocation.clone(), *address, at);
        tail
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

    /// Whether a request that has had no reply may still use it.
    pub fn is_lent(&self) -> bool {
        self.has_loan(BufferAccess::Shared) || self.has_loan(BufferAccess::Exclusive)
    }

    fn has_loan(&self, access: BufferAccess) -> bool {
        self.range.loans[access as usize].load(Ordering::Acquire) > 0
    }

    /// Where it starts for this process.
    #[inline]
    pub(crate) fn address(&self) -> u64 {
        self.range.address
    }

    /// Where it lies for the device.
    #[inline]
    pub(crate) fn span(&self) -> Span {
        Span { address: self.range.device_address, len: self.len as u64 }
    }

    pub(crate) fn device(&self) -> &DeviceRef {
        &self.range.allocation.device
    }

    pub(crate) fn is_mapped(&self) -> bool {
        self.range.allocation.is_pinned()
    }

    /// Waits until no loan conflicts with `access` on `device`, and returns where the memory lies. `meanwhile` is
    /// called during the wait, and may be able to end a loan sooner.
    pub(crate) fn claim(&self, device: &DeviceRef, access: BufferAccess, meanwhile: impl Fn()) -> Result<Span> {
        self.device().generation.check()?;
        if self.device() != device {
            return Err(Error::WrongDevice);
        }
        let mut waiter = None;
        while self.has_loan(BufferAccess::Exclusive)
            || access == BufferAccess::Exclusive && self.has_loan(BufferAccess::Shared)
        {
            let waiter = waiter.get_or_insert_with(|| Waiter::new(LOAN_TIMEOUT));
            waiter.pause(String::new).map_err(|_| Error::BufferBusy)?;
            meanwhile();
        }
        Ok(self.span())
    }

    /// Lends memory that has been claimed with the same access.
    pub(crate) fn lend(&self, access: BufferAccess) -> Loan {
        self.range.loans[access as usize].fetch_add(1, Ordering::Relaxed);
        Loan { range: self.range.clone(), access }
    }
}

/// Keeps a buffer for work that may outlive the caller's borrow.
pub struct Loan {
    range: Arc<MemoryRange>,
    access: BufferAccess,
}

impl Drop for Loan {
    fn drop(&mut self) {
        self.range.loans[self.access as usize].fetch_sub(1, Ordering::Release);
    }
}
