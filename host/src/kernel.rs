//! Plain kernels from nvcc, run beside services.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use bytemuck::Pod;

use crate::backend::{Backend, LaunchShape};
use crate::driver::{DRIVER_TIMEOUT, DeviceRef, LoadedCode, Scope};
use crate::memory::{BufferAccess, Memory};
use crate::{Buffer, Module, Result};

/// An ordinary kernel, loaded from PTX or a cubin.
///
/// ```no_run
/// # let device = dwell::Device::cuda(0)?;
/// let scale = device.kernel(&dwell::Module::read("scale.ptx")?, "scale")?;
/// let mut values = device.upload(&[1.0f32; 256])?;
/// // SAFETY: the kernel is `scale(float *values, float by)`, with a thread for each value.
/// unsafe { scale.launch([1, 1, 1], [256, 1, 1]).buffer_mut(&mut values).value(2.0f32).run()? };
/// # Ok::<_, dwell::Error>(())
/// ```
pub struct Kernel {
    name: String,
    code: Arc<LoadedCode>,
    has_run: AtomicBool,
}

impl Kernel {
    pub(crate) fn load(device: &DeviceRef, module: &Module, name: &str) -> Result<Self> {
        let code = LoadedCode::load(device, |backend| backend.compile_kernel(module, name))?;
        Ok(Self { name: name.into(), code, has_run: AtomicBool::new(false) })
    }

    /// Begins a launch with this many blocks, and this many threads in each.
    pub fn launch(&self, grid: [u32; 3], block: [u32; 3]) -> Launch<'_> {
        Launch { kernel: self, shape: LaunchShape { grid, block, on_chip: 0 }, arguments: Vec::new() }
    }
}

impl fmt::Debug for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Kernel").field(&self.name).finish()
    }
}

/// A launch of a [`Kernel`] that is being given its arguments, in order.
#[must_use = "nothing happens until `run`"]
pub struct Launch<'a> {
    kernel: &'a Kernel,
    shape: LaunchShape,
    arguments: Vec<Parameter<'a>>,
}

enum Parameter<'a> {
    Value(Vec<u8>),
    Pointer { memory: &'a Memory, access: BufferAccess },
}

impl<'a> Launch<'a> {
    /// Gives each block this much dynamic shared memory.
    #[doc(alias = "shared memory")]
    pub fn on_chip(mut self, bytes: u32) -> Self {
        self.shape.on_chip = bytes;
        self
    }

    /// Adds a value.
    pub fn value<T: Pod>(mut self, value: T) -> Self {
        self.arguments.push(Parameter::Value(bytemuck::bytes_of(&value).to_vec()));
        self
    }

    /// Adds a pointer to a buffer that the kernel reads.
    pub fn buffer<T>(mut self, buffer: &'a Buffer<T>) -> Self {
        self.arguments.push(Parameter::Pointer { memory: buffer.as_ref(), access: BufferAccess::Shared });
        self
    }

    /// Adds a pointer to a buffer that the kernel may write.
    pub fn buffer_mut<T>(mut self, buffer: &'a mut Buffer<T>) -> Self {
        self.arguments.push(Parameter::Pointer { memory: Buffer::as_ref(buffer), access: BufferAccess::Exclusive });
        self
    }

    /// Launches the kernel and waits for it, for a minute at most.
    ///
    /// # Errors
    ///
    /// [`Error::BufferBusy`](crate::Error::BufferBusy) if a request has one of its buffers, a timeout, or the driver's
    /// error. A kernel that faults gives [`Error::DeviceLost`](crate::Error::DeviceLost).
    ///
    /// # Safety
    ///
    /// The arguments must be those that the kernel declares, and it must stay within them.
    pub unsafe fn run(self) -> Result<()> {
        let device = &self.kernel.code.device;
        device.generation.check()?;
        let mut loans = Vec::new();
        let arguments = self.arguments.into_iter().map(|argument| match argument {
            Parameter::Value(bytes) => Ok(bytes),
            Parameter::Pointer { memory, access } => {
                let span = memory.claim(device, access, || ())?;
                loans.push(memory.lend(access));
                Ok(span.address.to_le_bytes().to_vec())
            }
        });
        let arguments = arguments.collect::<Result<Vec<_>>>()?;
        // A first launch can wait for every kernel, as when it needs a larger stack.
        let scope = if self.kernel.has_run.load(Relaxed) { Scope::Exclusive } else { Scope::All };
        let code = self.kernel.code.clone();
        let shape = self.shape;
        // SAFETY: `run` requires the kernel's own arguments, and the next job keeps the code and the buffers.
        let launch = move |backend: &dyn Backend| unsafe { backend.launch(code.function(), shape, &arguments) };
        let launched = device.blocking_thread.submit(scope, launch);
        let in_use = (self.kernel.code.clone(), loans);
        let finished = device.blocking_thread.submit(Scope::Exclusive, move |backend| {
            let _in_use = in_use;
            backend.await_launches()
        });
        let what = format!("kernel `{}`", self.kernel.name);
        // The second job follows the first, so only one of these waits.
        finished.wait(&what, DRIVER_TIMEOUT)?;
        launched.wait(&what, DRIVER_TIMEOUT)?;
        self.kernel.has_run.store(true, Relaxed);
        Ok(())
    }
}
