//! Who owns a stretch of memory, and who may be using it.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use dwell_shared::packet::Span;

use crate::wait::Waiter;
use crate::{Device, Error, Result};

/// How long an operation waits for a buffer that a request still has.
const PATIENCE: Duration = Duration::from_secs(1);

/// What the device gave, which goes back when its last range has gone.
struct Allocation {
    device: Device,
    address: u64,
    bytes: usize,
    mapped: bool,
}

impl Drop for Allocation {
    fn drop(&mut self) {
        let (address, bytes, parts) = (self.address, self.bytes, &self.device.0);
        if !self.mapped {
            // SAFETY: neither a buffer nor a loan is left.
            parts.janitor.defer(move |backend| unsafe { backend.free(address, bytes) });
        } else {
            parts.pinned.give_back(&parts.janitor, address, bytes);
        }
    }
}

struct Range {
    allocation: Arc<Allocation>,
    span: Span,
    /// How many [`Loan`]s may read it, and how many may write it.
    loans: [AtomicUsize; 2],
}

/// A buffer of any element type.
pub struct Memory(Arc<Range>);

impl Memory {
    /// Allocates `len` zeroed elements of `size` bytes.
    pub(crate) fn new(device: &Device, len: usize, size: usize, mapped: bool) -> Result<Self> {
        let exact = len as u128 * size as u128;
        let bytes = isize::try_from(exact.max(1)).map_err(|_| Error::OutOfMemory { bytes: exact })? as usize;
        let owner = device.clone();
        let own =
            move |address| Self::over(Arc::new(Allocation { device: owner, address, bytes, mapped }), address, len);
        if mapped {
            return device.0.pinned.take(&device.0.janitor, bytes).map(own);
        }
        // It queues behind the frees so far, which may be what makes room.
        device.0.janitor.run("allocating a buffer", false, move |backend| backend.alloc(bytes).map(own))
    }

    fn over(allocation: Arc<Allocation>, address: u64, len: usize) -> Self {
        Self(Arc::new(Range { allocation, span: Span { address, len: len as u64 }, loans: Default::default() }))
    }

    /// The elements before `at` and those from it on. This one must have no loans, and go unused afterwards.
    pub(crate) fn split(&self, at: usize, size: usize) -> [Self; 2] {
        let Span { address, len } = self.0.span;
        [(0, at), (at, len as usize - at)]
            .map(|(start, len)| Self::over(self.0.allocation.clone(), address + (start * size) as u64, len))
    }

    /// A second owner, for when the first is being given up.
    pub(crate) fn take_over(&self) -> Self {
        Self(self.0.clone())
    }

    #[inline]
    pub(crate) fn span(&self) -> Span {
        self.0.span
    }

    pub(crate) fn device(&self) -> &Device {
        &self.0.allocation.device
    }

    pub(crate) fn is_mapped(&self) -> bool {
        self.0.allocation.mapped
    }

    /// Where it lies, once no loan is in the way of reading it, or of writing it, on `device`.
    /// `meanwhile` may be able to end a loan sooner.
    pub(crate) fn claim(&self, device: &Device, write: bool, meanwhile: impl Fn()) -> Result<Span> {
        if !self.device().is(device) {
            return Err(Error::WrongDevice);
        }
        let lent = |writing: bool| self.0.loans[usize::from(writing)].load(Ordering::Acquire) > 0;
        let mut waiter = None;
        while lent(true) || write && lent(false) {
            waiter.get_or_insert_with(|| Waiter::new(PATIENCE)).pause(String::new).map_err(|_| Error::BufferBusy)?;
            meanwhile();
        }
        Ok(self.0.span)
    }

    pub(crate) fn lend(&self, write: bool) -> Loan {
        self.0.loans[usize::from(write)].fetch_add(1, Ordering::Relaxed);
        Loan { range: self.0.clone(), write }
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
