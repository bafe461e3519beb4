//! Another CUDA library in the same process: it opens the driver itself, and shares only the primary
//! context.

mod hazards;

use std::ffi::{CStr, c_void};
use std::sync::atomic::{AtomicU32, Ordering};
use std::{ptr, slice};

use anyhow::{Result, ensure};
pub use hazards::{HAZARDS, Hazard};
use libloading::Library;

/// The PTX of its kernels.
pub const PTX: &str = concat!(include_str!("kernels.ptx"), "\0");

/// A handle, an address or a number. On 64-bit Linux the driver takes each in one register or slot.
type Word = usize;

/// The driver, with the first GPU's primary context current on the thread that opened it.
pub struct Driver {
    library: Library,
    stream: Word,
    /// A word of mapped memory, for kernels to set and watch.
    flag: *mut u32,
}

fn out<T>(value: &mut T) -> Word {
    ptr::from_mut(value) as Word
}

impl Driver {
    /// Opens the driver.
    pub fn open() -> Result<Self> {
        let mut driver = Self::bare()?;
        driver.flag = driver.pin(4096)? as *mut u32;
        driver.stream = driver.new_stream()?;
        Ok(driver)
    }

    /// With no stream and no flag, so that it allocates nothing.
    fn bare() -> Result<Self> {
        // SAFETY: the driver's initialisers may run at any time, and the arguments are as it documents them.
        unsafe {
            let driver = Self { library: Library::new("libcuda.so.1")?, stream: 0, flag: ptr::null_mut() };
            driver.call("cuInit", &[0])?;
            driver.call("cuCtxSetCurrent", &[driver.make("cuDevicePrimaryCtxRetain", &[0])?])?;
            Ok(driver)
        }
    }

    /// `arguments` must be what the function takes. It ignores the zeros after them.
    unsafe fn call(&self, name: &str, arguments: &[Word]) -> Result<()> {
        type Function = unsafe extern "C" fn(Word, Word, Word, Word, Word, Word, Word, Word, Word, Word, Word) -> u32;
        let [a, b, c, d, e, f, g, h, i, j, k] = std::array::from_fn(|i| arguments.get(i).copied().unwrap_or(0));
        // SAFETY: the arguments are the function's own, and the C calling convention lets it ignore the rest.
        let code = unsafe { self.library.get::<Function>(name)?(a, b, c, d, e, f, g, h, i, j, k) };
        ensure!(code == 0, "{name} failed with {code}");
        Ok(())
    }

    /// As `call`, for a function whose first argument receives its result.
    unsafe fn make(&self, name: &str, arguments: &[Word]) -> Result<Word> {
        let mut result: Word = 0;
        // SAFETY: the result is a local that is as large as any handle, and the other arguments are the function's own.
        unsafe { self.call(name, &[&[out(&mut result)], arguments].concat()) }?;
        Ok(result)
    }

    fn pin(&self, bytes: usize) -> Result<Word> {
        const MAPPED: Word = 2;
        // SAFETY: the arguments are as the driver documents them.
        unsafe { self.make("cuMemHostAlloc", &[bytes, MAPPED]) }
    }

    fn new_stream(&self) -> Result<Word> {
        const NON_BLOCKING: Word = 1;
        // SAFETY: the function takes flags.
        unsafe { self.make("cuStreamCreate", &[NON_BLOCKING]) }
    }

    fn load(&self) -> Result<Word> {
        // SAFETY: the PTX ends with a zero.
        unsafe { self.make("cuModuleLoadData", &[PTX.as_ptr() as Word]) }
    }

    /// `module` must be loaded.
    unsafe fn function(&self, module: Word, name: &CStr) -> Result<Word> {
        // SAFETY: the module is loaded, and the name is a C string.
        unsafe { self.make("cuModuleGetFunction", &[module, name.as_ptr() as Word]) }
    }

    /// `function` must take the flag, and `stream` be alive.
    unsafe fn launch(&self, function: Word, stream: Word) -> Result<()> {
        let mut flag = self.flag;
        // SAFETY: the kernel takes one pointer, to the flag, and the stream is alive.
        unsafe { self.call("cuLaunchKernel", &[function, 1, 1, 1, 1, 1, 1, 0, stream, out(&mut [out(&mut flag)])]) }
    }

    /// As `launch`. It waits, and checks that the kernel set the flag.
    unsafe fn run(&self, function: Word, stream: Word) -> Result<()> {
        self.flag().store(0, Ordering::SeqCst);
        // SAFETY: the kernel takes the flag, and the stream is alive.
        unsafe {
            self.launch(function, stream)?;
            self.call("cuStreamSynchronize", &[stream])?;
        }
        ensure!(self.flag().load(Ordering::SeqCst) != 0, "the kernel did not run");
        Ok(())
    }

    fn flag(&self) -> &'static AtomicU32 {
        // SAFETY: the memory is never freed.
        unsafe { AtomicU32::from_ptr(self.flag) }
    }

    /// Compiles the kernels to a cubin.
    pub fn cubin(&self) -> Result<Vec<u8>> {
        const INPUT_PTX: Word = 1;
        let (mut link, mut cubin, mut len): (Word, *mut c_void, usize) = (0, ptr::null_mut(), 0);
        // SAFETY: the arguments are as the driver documents them, and the cubin is copied in time.
        unsafe {
            self.call("cuLinkCreate_v2", &[0, 0, 0, out(&mut link)])?;
            self.call(
                "cuLinkAddData_v2",
                &[link, INPUT_PTX, PTX.as_ptr() as Word, PTX.len(), c"ptx".as_ptr() as Word],
            )?;
            self.call("cuLinkComplete", &[link, out(&mut cubin), out(&mut len)])?;
            let bytes = slice::from_raw_parts(cubin.cast::<u8>(), len).to_vec();
            self.call("cuLinkDestroy", &[link]).map(|()| bytes)
        }
    }

    /// The device's free memory in bytes.
    pub fn free_memory() -> Result<usize> {
        // SAFETY: the arguments are as the driver documents them.
        unsafe { Self::bare()?.make("cuMemGetInfo_v2", &[out(&mut 0usize)]) }
    }

    /// The calling thread's current context.
    pub fn current_context(&self) -> Result<usize> {
        // SAFETY: the function takes nothing but its result.
        unsafe { self.make("cuCtxGetCurrent", &[]) }
    }

    /// Starts a kernel that runs until the returned flag is set, so that blocking calls get stuck.
    pub fn hog(&self) -> Result<&'static AtomicU32> {
        self.flag().store(0, Ordering::SeqCst);
        // SAFETY: the kernel takes the flag.
        unsafe { self.launch(self.function(self.load()?, c"hog")?, self.stream) }?;
        Ok(self.flag())
    }
}
