//! Ordinary driver operations, eleven of which never return beside a kernel that never ends.

use anyhow::Result;

use super::{Driver, PTX, Word};

/// One operation.
#[derive(Clone, Copy)]
pub struct Hazard {
    /// Its name.
    pub name: &'static str,
    /// Whether it waits for every running kernel.
    pub blocks: bool,
}

const fn hazard(name: &'static str, blocks: bool) -> Hazard {
    Hazard { name, blocks }
}

/// Every operation.
pub const HAZARDS: [Hazard; 22] = [
    hazard("nothing", false),
    hazard("module-load", true),
    hazard("module-load-run", true),
    hazard("library-load", false),
    hazard("library-load-run", true),
    hazard("jit-link", false),
    hazard("module-unload", true),
    hazard("launch-first-time", true),
    hazard("launch-preloaded", false),
    hazard("launch-deep-stack", true),
    hazard("many-streams", true),
    hazard("malloc", false),
    hazard("free", true),
    hazard("host-alloc", false),
    hazard("host-free", true),
    hazard("host-register", false),
    hazard("host-unregister", true),
    hazard("pool-malloc-free", false),
    hazard("memcpy", false),
    hazard("memset", false),
    hazard("device-sync", true),
    hazard("second-context-load-run", false),
];

const LARGE: usize = 800_000_000;
const MEDIUM: usize = 64 << 20;
const SMALL: usize = 1 << 20;

/// The operation itself, once its inputs exist.
type Operation<'a> = Box<dyn FnOnce() -> Result<()> + 'a>;

impl Driver {
    /// Makes what an operation needs, and returns it ready to run. What it makes stays until the
    /// process ends. The stack grows only once, so "launch-deep-stack" blocks only the first time.
    pub fn prepare(&self, name: &str) -> Result<Operation<'_>> {
        let ptx = PTX.as_ptr() as Word;
        let stream = self.stream;
        let early = self.load()?;
        let pageable = || vec![1u8; SMALL].leak().as_ptr() as Word;
        // SAFETY: throughout, the arguments are as the driver documents them, and each handle is alive.
        unsafe {
            let preloaded = |kernel| -> Result<Word> {
                let function = self.function(early, kernel)?;
                self.call("cuFuncLoad", &[function]).map(|()| function)
            };
            let later = |name: &'static str, arguments: Vec<Word>| -> Operation<'_> {
                Box::new(move || self.call(name, &arguments))
            };
            let load_and_run = move |stream| self.run(self.function(self.load()?, c"mark")?, stream);
            Ok(match name {
                "nothing" => Box::new(|| Ok(())),
                "module-load" => Box::new(|| self.load().map(drop)),
                "module-load-run" => Box::new(move || load_and_run(stream)),
                "library-load" => Box::new(move || self.make("cuLibraryLoadData", &[ptx]).map(drop)),
                "library-load-run" => Box::new(move || {
                    let library = self.make("cuLibraryLoadData", &[ptx])?;
                    let kernel = self.make("cuLibraryGetKernel", &[library, c"mark".as_ptr() as Word])?;
                    self.run(self.make("cuKernelGetFunction", &[kernel])?, stream)
                }),
                "jit-link" => Box::new(|| self.cubin().map(drop)),
                "module-unload" => later("cuModuleUnload", vec![early]),
                "launch-first-time" => {
                    // A library is loaded lazily, as the CUDA runtime loads a program's kernels.
                    let library = self.make("cuLibraryLoadData", &[ptx])?;
                    let kernel = self.make("cuLibraryGetKernel", &[library, c"mark".as_ptr() as Word])?;
                    Box::new(move || self.run(kernel, stream))
                }
                "launch-preloaded" | "launch-deep-stack" => {
                    let function = preloaded(if name == "launch-preloaded" { c"mark" } else { c"deep_stack" })?;
                    Box::new(move || self.run(function, stream))
                }
                "many-streams" => {
                    let function = preloaded(c"mark")?;
                    Box::new(move || (0..64).try_for_each(|_| self.run(function, self.new_stream()?)))
                }
                "malloc" => Box::new(|| self.make("cuMemAlloc_v2", &[LARGE]).map(drop)),
                "free" => later("cuMemFree_v2", vec![self.make("cuMemAlloc_v2", &[MEDIUM])?]),
                "host-alloc" => Box::new(|| self.pin(MEDIUM).map(drop)),
                "host-free" => later("cuMemFreeHost", vec![self.pin(MEDIUM)?]),
                "host-register" => later("cuMemHostRegister_v2", vec![pageable(), SMALL]),
                "host-unregister" => {
                    let memory = pageable();
                    Box::new(move || {
                        self.call("cuMemHostRegister_v2", &[memory, SMALL])?;
                        self.call("cuMemHostUnregister", &[memory])
                    })
                }
                "pool-malloc-free" => Box::new(move || {
                    self.call("cuMemFreeAsync", &[self.make("cuMemAllocAsync", &[LARGE, stream])?, stream])?;
                    self.call("cuStreamSynchronize", &[stream])
                }),
                "memcpy" => later("cuMemcpyHtoD_v2", vec![self.make("cuMemAlloc_v2", &[SMALL])?, pageable(), SMALL]),
                "memset" => {
                    let memory = self.make("cuMemAlloc_v2", &[MEDIUM])?;
                    Box::new(move || {
                        self.call("cuMemsetD8Async", &[memory, 1, MEDIUM, stream])?;
                        self.call("cuStreamSynchronize", &[stream])
                    })
                }
                "device-sync" => later("cuCtxSynchronize", vec![]),
                "second-context-load-run" => Box::new(move || {
                    let context = self.make("cuCtxCreate_v2", &[0, 0])?;
                    load_and_run(self.new_stream()?)?;
                    self.call("cuCtxDestroy_v2", &[context])
                }),
                _ => anyhow::bail!("no hazard is called {name}"),
            })
        }
    }
}
