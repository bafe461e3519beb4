//! Buffers of bytes. A lock on each does what the borrow checker does in Rust.

use std::ffi::c_void;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::{ArcRwLockReadGuard, ArcRwLockWriteGuard, RawRwLock, RwLock};
use runtime::{Buffer, Device, Error};

use crate::devices::DwellDevice;
use crate::handles::{self, Handle};
use crate::pointers::{items, output, room};
use crate::status::{DwellStatus, Failure, Result, guard};

/// How long a thread waits for another to finish with a buffer.
const PATIENCE: Duration = Duration::from_secs(1);

/// Bytes that both host and device can reach.
pub struct DwellBuffer;

/// It is `None` once a service or another library has taken the memory.
type Contents = Option<Buffer<u8>>;

pub struct Bytes {
    pub addresses: Range<u64>,
    pub is_wrapped: bool,
    contents: Arc<RwLock<Contents>>,
}

impl Handle for DwellBuffer {
    type Target = Bytes;
    const NAME: &str = "buffer";
}

/// The right to use a buffer.
pub enum Hold {
    Shared(ArcRwLockReadGuard<RawRwLock, Contents>),
    Sole(ArcRwLockWriteGuard<RawRwLock, Contents>),
}

impl Hold {
    pub fn buffer(&self) -> Result<&Buffer<u8>> {
        let contents: &Contents = match self {
            Self::Shared(contents) => contents,
            Self::Sole(contents) => contents,
        };
        contents.as_ref().ok_or_else(handles::stale::<DwellBuffer>)
    }
}

impl Bytes {
    pub fn register(buffer: Buffer<u8>, is_wrapped: bool) -> *mut DwellBuffer {
        let addresses = buffer.address()..buffer.address() + buffer.len() as u64;
        handles::insert(Self { addresses, is_wrapped, contents: Arc::new(RwLock::new(Some(buffer))) })
    }

    pub fn len(&self) -> usize {
        (self.addresses.end - self.addresses.start) as usize
    }

    pub fn hold(&self, writes: bool) -> Result<Hold> {
        match writes {
            true => self.contents.try_write_arc_for(PATIENCE).map(Hold::Sole),
            false => self.contents.try_read_arc_for(PATIENCE).map(Hold::Shared),
        }
        .ok_or_else(busy)
    }
}

fn busy() -> Failure {
    Failure::new(
        DwellStatus::DWELL_ERROR_BUSY,
        "the buffer is in use by another thread, or by a request that has had no reply",
    )
}

unsafe fn make(
    device: *mut DwellDevice,
    buffer: *mut *mut DwellBuffer,
    is_wrapped: bool,
    make: impl FnOnce(&Device) -> std::result::Result<Buffer<u8>, Error>,
) -> DwellStatus {
    guard(|| {
        // SAFETY: dwell.h requires that `buffer` is null or can be written.
        let out = unsafe { output(buffer, "buffer") }?;
        out.write(Bytes::register(make(&handles::get(device)?.0)?, is_wrapped));
        Ok(())
    })
}

/// Allocates zeros in device memory.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn dwell_allocate(
    device: *mut DwellDevice,
    bytes: usize,
    buffer: *mut *mut DwellBuffer,
) -> DwellStatus {
    // SAFETY: dwell.h requires that `buffer` is null or can be written.
    unsafe { make(device, buffer, false, |device| device.zeroed(bytes)) }
}

/// Allocates zeros in pooled, pinned host memory. Copies take no driver call, and a handler's every access
/// crosses the bus.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn dwell_allocate_mapped(
    device: *mut DwellDevice,
    bytes: usize,
    buffer: *mut *mut DwellBuffer,
) -> DwellStatus {
    // SAFETY: dwell.h requires that `buffer` is null or can be written.
    unsafe { make(device, buffer, false, |device| device.mapped(bytes)) }
}

/// Makes a buffer of device memory that another library has allocated, with no copy. On the simulator that is
/// host memory. It must stay allocated until `dwell_free` has given `DWELL_OK`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn dwell_wrap(
    device: *mut DwellDevice,
    address: *mut c_void,
    bytes: usize,
    buffer: *mut *mut DwellBuffer,
) -> DwellStatus {
    // SAFETY: dwell.h requires that `buffer` is null or can be written, and that the memory outlives the wrapper.
    unsafe { make(device, buffer, true, |device| device.wrap(address as u64, bytes, ())) }
}

/// Gives a buffer's device address, for other CUDA libraries, and its length. The host reaches a mapped buffer at that address.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn dwell_locate(
    buffer: *mut DwellBuffer,
    address: *mut *mut c_void,
    bytes: *mut usize,
) -> DwellStatus {
    guard(|| {
        // SAFETY: dwell.h requires that each output is null or can be written.
        let (address, bytes) = unsafe { (output(address, "address")?, output(bytes, "bytes")?) };
        let buffer = handles::get(buffer)?;
        address.write(buffer.addresses.start as *mut c_void);
        bytes.write(buffer.len());
        Ok(())
    })
}

/// Copies `bytes` from the host into a buffer, from `offset` on. The next call sees them.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn dwell_write(
    buffer: *mut DwellBuffer,
    offset: usize,
    from: *const c_void,
    bytes: usize,
) -> DwellStatus {
    guard(|| {
        // SAFETY: dwell.h requires that `from` has that many bytes.
        let from = unsafe { items(from.cast(), bytes, "from") }?;
        let buffer = handles::get(buffer)?;
        let mut contents = buffer.contents.try_write_for(PATIENCE).ok_or_else(busy)?;
        Ok(contents.as_mut().ok_or_else(handles::stale::<DwellBuffer>)?.write_at(offset, from)?)
    })
}

/// Copies `bytes` of a buffer, from `offset` on, to the host.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn dwell_read(
    buffer: *mut DwellBuffer,
    offset: usize,
    to: *mut c_void,
    bytes: usize,
) -> DwellStatus {
    guard(|| {
        // SAFETY: dwell.h requires that `to` has room for that many bytes.
        let to = unsafe { room(to.cast(), bytes, "to") }?;
        Ok(handles::get(buffer)?.hold(false)?.buffer()?.read_at(offset, to)?)
    })
}

/// Frees a buffer. It never waits: the memory goes when the last request that has it is over.
///
/// While a request may still use a wrapped buffer, this gives `DWELL_ERROR_BUSY` and the handle stays valid.
#[unsafe(no_mangle)]
pub extern "C" fn dwell_free(buffer: *mut DwellBuffer) -> DwellStatus {
    guard(|| {
        let bytes = handles::get(buffer)?;
        if bytes.is_wrapped {
            let is_idle = |contents: &Contents| !contents.as_ref().is_some_and(|buffer| buffer.as_ref().is_lent());
            *bytes.contents.try_write().filter(|contents| is_idle(contents)).ok_or_else(busy)? = None;
        }
        handles::remove(buffer).map(drop)
    })
}
