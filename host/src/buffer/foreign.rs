//! Memory and streams of other CUDA libraries.

use std::time::Duration;

use bytemuck::Pod;

use super::allocation::Allocation;
use super::{Buffer, Memory};
use crate::clearance::Scope;
use crate::driver_thread::PATIENCE;
use crate::wait::Waiter;
use crate::{Device, Error, Result, fork};

impl Device {
    /// Makes a buffer of `len` elements that another library has allocated, with no copy. On the simulator
    /// they are in host memory.
    ///
    /// `owner` is dropped once the buffer and its last loan have gone, on a thread that has the device's
    /// context, while the services are off the device. Pass what frees the memory, such as cust's `DeviceBuffer`, or an `Arc` of that.
    ///
    /// It fails if the driver knows no such memory on this device.
    ///
    /// # Safety
    ///
    /// The memory must stay allocated while `owner` lives. While a request has the buffer nothing else may
    /// write it, nor read it if the request writes. [`await_stream`](Self::await_stream) waits for earlier work,
    /// which includes a blocking copy from pageable memory: that can return before its bytes have arrived.
    pub unsafe fn wrap<T: Pod, O: Send + Sync + 'static>(
        &self,
        address: u64,
        len: usize,
        owner: O,
    ) -> Result<Buffer<T>> {
        fork::check()?;
        let refuse = |reason| Err(Error::Address { address, reason });
        let Some(bytes) = len.checked_mul(size_of::<T>()).filter(|&bytes| address.checked_add(bytes as u64).is_some())
        else {
            return refuse(format!("{len} elements would pass the end of memory"));
        };
        if !address.is_multiple_of(align_of::<T>() as u64) {
            return refuse(format!("it is not aligned to {} bytes", align_of::<T>()));
        }
        if bytes > 0 {
            match self.0.backend.extent(address)? {
                None => return refuse(format!("it is not memory of {self}")),
                Some(left) if left < bytes => {
                    return refuse(format!("{bytes} bytes are needed, and its allocation has {left}"));
                }
                Some(_) => {}
            }
        }
        // Dropping an owner can block, and the janitor's work disturbs services.
        let owner = std::mem::needs_drop::<O>().then(|| Box::new(owner) as _);
        Ok(Buffer::new(Memory::whole(Allocation::foreign(self, address, owner), len)))
    }

    /// Waits, for a minute at most, until another library's stream has finished its work. Calls after that
    /// see what the work wrote. The simulator has no streams, and returns at once.
    ///
    /// # Safety
    ///
    /// `stream` must be a live `CUstream` of this device's context, or 0 for the default one.
    pub unsafe fn await_stream(&self, stream: usize) -> Result<()> {
        fork::check()?;
        let what = || format!("the work on stream {stream:#x}");
        let waiter = Waiter::new(PATIENCE);
        // SAFETY: the caller vouches for the stream.
        while !unsafe { self.0.backend.is_stream_idle(stream) }? {
            // The work can be behind an exclusive service in a hardware queue, so such services make way for a moment.
            if !self.0.roster.in_scope(Scope::Exclusive).is_empty() {
                let moment = self.0.copier.submit(Scope::Exclusive, |_| {
                    std::thread::sleep(Duration::from_micros(100));
                    Ok(())
                });
                moment.wait(&what(), PATIENCE)?;
            }
            waiter.pause(what)?;
        }
        Ok(())
    }
}
