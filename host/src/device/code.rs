//! Running code on a device: starting services, and loading plain kernels.

use dwell_gpu::Service;

use super::open::Device;
use crate::{Client, Handle, Kernel, Module, Options, Result};

impl Device {
    /// The most that [`Options::spare_on_chip`] can grant `S` on this device. It is 0 if `S` itself does not fit.
    #[doc(alias = "shared memory")]
    pub fn spare_on_chip<S: Service>(&self) -> usize {
        self.0.properties().on_chip.saturating_sub(S::MANIFEST.on_chip)
    }

    /// The most workers that a service could be started with now.
    pub fn spare_workers(&self) -> usize {
        if self.0.generation.is_past() { 0 } else { self.0.registry.spare_workers() }
    }

    /// Starts a service with the default options, and waits for its `init`. The [crate's example](crate) does so.
    ///
    /// # Errors
    ///
    /// As for [`start_with`](Self::start_with).
    pub fn start<S: Service>(&self) -> Result<Client<S>> {
        self.start_with::<S>(Options::new())
    }

    /// Starts a service, and waits for its `init`. Other services keep answering meanwhile.
    ///
    /// ```
    #[doc = start_counter!()]
    /// # use service::Counter;
    /// let options = dwell::Options::new().park_after(None);
    /// let counter = device.start_with::<Counter>(options)?;
    /// assert_eq!(counter.add(1)?, 1);
    /// # Ok::<_, dwell::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// - [`Module`](crate::Error::Module) or [`Mismatch`](crate::Error::Mismatch), if the code is not that of `S` for
    ///   this device.
    /// - [`DoesNotFit`](crate::Error::DoesNotFit), [`StackTooLarge`](crate::Error::StackTooLarge),
    ///   [`TooManyServices`](crate::Error::TooManyServices), [`TooManyBlocks`](crate::Error::TooManyBlocks) or
    ///   [`OutOfMemory`](crate::Error::OutOfMemory), if the device has no room.
    /// - [`Snapshot`](crate::Error::Snapshot) or [`Sharing`](crate::Error::Sharing), for the paths in the options.
    /// - [`Panicked`](crate::Error::Panicked) or [`Timeout`](crate::Error::Timeout), from `init`.
    pub fn start_with<S: Service>(&self, options: Options) -> Result<Client<S>> {
        Handle::<S>::start(&self.0, options)
    }

    /// Compiles and loads the kernel with this symbol. Services keep answering meanwhile. [`Kernel`] has an example.
    ///
    /// # Errors
    ///
    /// [`Module`](crate::Error::Module) if the code does not compile or has no such kernel, and on the simulator.
    pub fn kernel(&self, module: &Module, name: &str) -> Result<Kernel> {
        Kernel::load(&self.0, module, name)
    }
}

impl<S> Handle<S> {
    /// The device that the service runs on, which makes the buffers for its calls.
    ///
    /// In an [attached](crate::attach) process it makes only [mapped](Device::mapped) ones, which suit the clones of this client.
    ///
    /// ```
    #[doc = start_counter!()]
    /// assert_eq!(counter.device(), device);
    /// # Ok::<_, dwell::Error>(())
    /// ```
    pub fn device(&self) -> Device {
        Device(self.connection.service.device.clone())
    }
}
