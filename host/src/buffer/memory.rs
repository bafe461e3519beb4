//! Who owns a stretch of memory, and who may be using it.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use dwell_shared::packet::Span;

use crate::backend::Owner;
use crate::wait::Waiter;
use crate::{Buffer, Device, Error, Result};

/// How long an operation waits for a buffer that a request still has.
const PATIENCE: Duration = Duration::from_secs(1);

/// Memory that goes back to its source when its last range has gone.
struct Allocation {
    device: Device,
    address: u64,
    source: Source,
}

enum Source {
    /// With its length in bytes.
    Device(usize),
    Pool(usize),
    /// Another library.
    Foreign(Option<Owner>),
}

impl Drop for Allocation {
    fn drop(&mut self) {
        let (address, parts) = (self.address, &self.device.0);
        match std::mem::replace(&mut self.source, Source::Foreign(None)) {
            // SAFETY: neither a buffer nor a loan is left.
            Source::Device(bytes) => parts.janitor.defer(move |backend| unsafe { backend.free(address, bytes) }),
            Source::Pool(bytes) => parts.pinned.give_back(&parts.janitor, address, bytes),
            Source::Foreign(Some(owner)) => parts.janitor.defer(|backend| backend.release(owner)),
            Source::Foreign(None) => {}
        }
    }
}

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

impl Memory {
    /// Allocates `len` zeroed elements of `size` bytes.
    pub(crate) fn new(device: &Device, len: usize, size: usize, mapped: bool) -> Result<Self> {
        let exact = len as u128 * size as u128;
        let bytes = isize::try_from(exact.max(1)).map_err(|_| Error::OutOfMemory { bytes: exact })? as usize;
        let (owner, source) = (device.clone(), if mapped { Source::Pool(bytes) } else { Source::Device(bytes) });
        let own = move |address| Self::over(Arc::new(Allocation { device: owner, address, source }), address, len);
        if mapped {
            return device.0.pinned.take(&device.0.janitor, bytes).map(own);
        }
        // It queues behind the frees so far, which may be what makes room.
        device.0.janitor.run("allocating a buffer", false, move |backend| backend.alloc(bytes).map(own))
    }

    pub(crate) fn foreign(device: &Device, address: u64, len: usize, owner: Option<Owner>) -> Self {
        Self::over(
            Arc::new(Allocation { device: device.clone(), address, source: Source::Foreign(owner) }),
            address,
            len,
        )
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
        matches!(self.range.allocation.source, Source::Pool(_))
    }

    /// Where it lies, once no loan is in the way of reading it, or of writing it, on `device`.
    /// `meanwhile` may be able to end a loan sooner.
    pub(crate) fn claim(&self, device: &Device, write: bool, meanwhile: impl Fn()) -> Result<Span> {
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
