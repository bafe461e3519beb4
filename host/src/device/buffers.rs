//! Making buffers on a device, and working with the memory and streams of other CUDA libraries.

use std::time::Duration;

use bytemuck::Pod;

use super::open::Device;
use crate::backend::MemorySpace;
use crate::driver::{DRIVER_TIMEOUT, Scope};
use crate::memory::{Allocation, Memory};
use crate::wait::Waiter;
use crate::{Buffer, Error, Result};

impl Device {
    /// Allocates a buffer of zeros in device memory.
    ///
    /// ```
    /// # let device = dwell::Device::simulator()?;
    /// assert_eq!(device.zeroed::<u32>(3)?.to_vec()?, [0, 0, 0]);
    /// # Ok::<_, dwell::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// [`Error::OutOfMemory`], or [`Error::Timeout`] if the driver takes over a minute.
    #[doc(alias = "cudaMalloc")]
    pub fn zeroed<T: Pod>(&self, len: usize) -> Result<Buffer<T>> {
        let () = Buffer::<T>::IS_ALIGNED;
        Memory::zeroed(&self.0, MemorySpace::Device, len, size_of::<T>(), DRIVER_TIMEOUT).map(Buffer::new)
    }

    /// Allocates a buffer in device memory that holds a copy of `values`.
    ///
    /// ```
    /// # let device = dwell::Device::simulator()?;
    /// let weights = device.upload(&[0.5f32, 2.0])?;
    /// assert_eq!(weights.len(), 2);
    /// # Ok::<_, dwell::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// As for [`zeroed`](Self::zeroed).
    #[doc(alias = "cudaMemcpy")]
    pub fn upload<T: Pod>(&self, values: &[T]) -> Result<Buffer<T>> {
        let () = Buffer::<T>::IS_ALIGNED;
        let mut buffer = Buffer::new(Memory::unfilled(&self.0, values.len(), size_of::<T>(), DRIVER_TIMEOUT)?);
        buffer.write(values)?;
        Ok(buffer)
    }

    /// Allocates a buffer of zeros in pooled, pinned host memory. The host uses it in place, with no
    /// driver call, and a handler's every access crosses the bus.
    ///
    /// ```
    /// # let device = dwell::Device::simulator()?;
    /// let mut input = device.mapped::<u8>(5)?;
    /// input.as_mut_slice()?.copy_from_slice(b"hello");
    /// # Ok::<_, dwell::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// As for [`zeroed`](Self::zeroed).
    #[doc(alias("cudaHostAlloc", "pinned"))]
    pub fn mapped<T: Pod>(&self, len: usize) -> Result<Buffer<T>> {
        let () = Buffer::<T>::IS_ALIGNED;
        Memory::zeroed(&self.0, MemorySpace::Pinned, len, size_of::<T>(), DRIVER_TIMEOUT).map(Buffer::new)
    }

    /// Makes a buffer of `len` elements that another library has allocated, with no copy. On the simulator
    /// they are in host memory.
    ///
    /// `owner` is dropped once the buffer and its last loan have gone, on a thread that has the device's
    /// context, while the services are off the device. Pass what frees the memory, such as cust's `DeviceBuffer`, or an `Arc` of that.
    ///
    /// # Errors
    ///
    /// [`Error::Address`] if the driver knows no such memory on this device, or it is too short or misaligned.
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
        let () = Buffer::<T>::IS_ALIGNED;
        self.0.check_owned("wrap another library's memory")?;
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
        // Dropping an owner can block, so a driver thread does it with the services off the device. Most need no drop.
        let owner = std::mem::needs_drop::<O>().then(|| Box::new(owner) as _);
        Ok(Buffer::new(Memory::whole(Allocation::foreign(&self.0, address, owner), len)))
    }

    /// Waits, for a minute at most, until another library's stream has finished its work. Calls after that
    /// see what the work wrote. The simulator has no streams, and returns at once.
    ///
    /// # Errors
    ///
    /// [`Error::Timeout`] after that minute, or the driver's error for the stream.
    ///
    /// # Safety
    ///
    /// `stream` must be a live `CUstream` of this device's context, or 0 for the default one.
    pub unsafe fn await_stream(&self, stream: usize) -> Result<()> {
        self.0.check_owned("wait for a stream")?;
        let what = || format!("the work on stream {stream:#x}");
        let waiter = Waiter::new(DRIVER_TIMEOUT);
        // SAFETY: `await_stream` requires a live stream of this context.
        while !unsafe { self.0.backend.is_stream_idle(stream) }? {
            // The work can be behind an exclusive service in a hardware queue, so such services make way for a moment.
            if !self.0.registry.in_scope(Scope::Exclusive).is_empty() {
                let moment = self.0.copying_thread.submit(Scope::Exclusive, |_| {
                    std::thread::sleep(Duration::from_micros(100));
                    Ok(())
                });
                moment.wait(&what(), DRIVER_TIMEOUT)?;
            }
            waiter.pause(what)?;
        }
        Ok(())
    }
}
