//! Compiling, loading and launching code.

use std::collections::hash_map::Entry;
use std::ffi::{CStr, CString, c_void};
use std::sync::Arc;
use std::{ptr, slice};

use cust::sys::{CUfunction, CUfunction_attribute, CUjit_option, CUjitInputType, CUmodule, CUresult, CUstream};
use dwell_shared::module::Listing;
use dwell_shared::module::ptx::Ptx;

use super::context::{CudaContext, RawHandle, driver, lacking};
use super::device_runtime::{self, DeviceRuntime};
use super::stack::StackDemand;
use crate::backend::LaunchShape;
use crate::module::Content;
use crate::{Error, Module, Result, exit};

/// Machine code for one GPU.
pub struct Compiled {
    pub cubin: Arc<[u8]>,
    /// That of a service. A plain kernel has none.
    pub stack: StackDemand,
}

/// The code of one service, without that of the others in its module.
pub fn compile_service(context: &CudaContext, module: &Module, service: &Listing) -> Result<Arc<Compiled>> {
    cached(context, module, &service.entry, || {
        let ptx = image(context, module)?.pruned(service.symbols().iter().map(String::as_str));
        let cubin = assemble(context, module, &ptx.to_string(), Some(service.max_registers()))?;
        let stack = StackDemand::of(service, &ptx, &cubin);
        Ok(Compiled {
            cubin,
            stack: stack.ok_or_else(|| module.refuse("its machine code does not list its stack frames"))?,
        })
    })
}

/// Code that has the plain kernel `name`, if the module has it.
pub fn compile_kernel(context: &CudaContext, module: &Module, name: &str) -> Result<Arc<Compiled>> {
    let plain = |cubin| Compiled { cubin, stack: StackDemand::default() };
    match &module.code.content {
        Content::Cubin(cubin) => Ok(Arc::new(plain(cubin.clone()))),
        Content::Ptx(ptx) => cached(context, module, "", || assemble(context, module, ptx, None).map(plain)),
        // The key is no service's, whose entry also says what the stack needs.
        Content::Services(_) => cached(context, module, &format!("kernel {name}"), || {
            assemble(context, module, &image(context, module)?.pruned([name]).to_string(), None).map(plain)
        }),
    }
}

fn image(context: &CudaContext, module: &Module) -> Result<Ptx> {
    let image = module.file()?.image(context.sm);
    Ok(Ptx::parse(&image.ok_or_else(|| module.refuse(format!("it has no code for sm_{}", context.sm)))?.ptx))
}

fn cached(
    context: &CudaContext,
    module: &Module,
    key: &str,
    compile: impl FnOnce() -> Result<Compiled>,
) -> Result<Arc<Compiled>> {
    let mut compiled = module.code.compiled.lock();
    let code = match compiled.entry((context.sm, key.into())) {
        Entry::Occupied(known) => known.into_mut(),
        Entry::Vacant(place) => place.insert(Arc::new(compile()?)),
    };
    Ok(code.clone().downcast().expect("only this back end compiles"))
}

/// Loading PTX directly would compile it under the driver's lock, and stop every service for seconds.
/// The linker compiles without that lock.
fn assemble(context: &CudaContext, module: &Module, ptx: &str, max_registers: Option<u32>) -> Result<Arc<[u8]>> {
    // The comma marks a call, as against a declaration.
    let launches_grids = ptx.contains("__cudaCDP2LaunchDeviceV2,");
    let ptx = CString::new(ptx).map_err(|_| module.refuse("its PTX has a zero byte in it"))?;
    let mut log = vec![0; 4096];
    let linked = exit::set_up(|| {
        context.with(|| {
            if !launches_grids {
                return link(&ptx, None, max_registers, &mut log);
            }
            let with_runtime = |runtime: &mut DeviceRuntime| {
                let linked = link(&ptx, Some(&mut runtime.bytes), max_registers, &mut log);
                linked.map_err(|error| take_text(&mut log).unwrap_or_else(|| error.to_string()))
            };
            device_runtime::link_first(&device_runtime::candidates(), context.driver_version()?, with_runtime)
                .map_err(|reason| module.refuse(reason))
        })
    });
    linked.map_err(|error| match take_text(&mut log) {
        Some(text) if !matches!(error, Error::DeviceLost { .. }) => {
            module.refuse(format!("it does not compile: {text}"))
        }
        _ => error,
    })
}

/// Empties the linker's log, and gives what it said.
fn take_text(log: &mut [u8]) -> Option<String> {
    let text = CStr::from_bytes_until_nul(log).ok()?.to_string_lossy().into_owned();
    log.fill(0);
    Some(text).filter(|text| !text.is_empty())
}

fn link(ptx: &CStr, runtime: Option<&mut [u8]>, max_registers: Option<u32>, log: &mut [u8]) -> Result<Arc<[u8]>> {
    let mut options = vec![CUjit_option::CU_JIT_ERROR_LOG_BUFFER, CUjit_option::CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES];
    let mut values = vec![log.as_mut_ptr().cast(), ptr::without_provenance_mut(log.len() - 1)];
    if let Some(registers) = max_registers {
        options.push(CUjit_option::CU_JIT_MAX_REGISTERS);
        values.push(ptr::without_provenance_mut(registers as usize));
    }
    let mut state = ptr::null_mut();
    let mut cubin = ptr::null_mut();
    let mut len = 0;
    let source = (CUjitInputType::CU_JIT_INPUT_PTX, ptx.as_ptr().cast_mut().cast(), ptx.count_bytes() + 1);
    let library = runtime.map(|bytes| (CUjitInputType::CU_JIT_INPUT_LIBRARY, bytes.as_mut_ptr().cast(), bytes.len()));
    // SAFETY: the options, the log and the inputs outlive the state, and the cubin is copied before that goes.
    unsafe {
        driver!(cuLinkCreate_v2(options.len() as u32, options.as_mut_ptr(), values.as_mut_ptr(), &mut state))?;
        let add = |(kind, data, bytes)| {
            driver!(cuLinkAddData_v2(state, kind, data, bytes, c"module".as_ptr(), 0, ptr::null_mut(), ptr::null_mut()))
        };
        let linked = ([source].into_iter().chain(library).try_for_each(add))
            .and_then(|()| driver!(cuLinkComplete(state, &mut cubin, &mut len)))
            .map(|()| slice::from_raw_parts(cubin.cast::<u8>(), len).into());
        cust::sys::cuLinkDestroy(state);
        linked
    }
}

/// A kernel, with the module that it came in.
pub struct LoadedKernel {
    context: Arc<CudaContext>,
    module: RawHandle<CUmodule>,
    function: RawHandle<CUfunction>,
    /// The block's size, if it is a service.
    pub lanes: u32,
}

impl LoadedKernel {
    /// It blocks. `cubin` is `source` as compiled for this context.
    pub fn new(context: Arc<CudaContext>, source: &Module, cubin: &[u8], name: &str, lanes: u32) -> Result<Self> {
        let missing = || source.refuse(format!("it has no kernel `{name}`"));
        let name = CString::new(name).map_err(|_| missing())?;
        let mut module = ptr::null_mut();
        let mut function = ptr::null_mut();
        let mut fixed = 0;
        // SAFETY: a cubin's length has been checked against its header.
        let load = context.with(|| unsafe { driver!(cuModuleLoadData(&mut module, cubin.as_ptr().cast())) });
        load.map_err(lacking(cubin.len())).map_err(|error| match error {
            Error::DeviceLost { .. } | Error::OutOfMemory { .. } => error,
            _ => source.refuse(error.to_string()),
        })?;
        let mut loaded = Self { context, module: RawHandle(module), function: RawHandle(function), lanes };

        // SAFETY: the handles are alive, and the pointers are to locals.
        let found = loaded.context.with(|| unsafe {
            driver!(cuModuleGetFunction(&mut function, module, name.as_ptr()))?;
            driver!(cuFuncGetAttribute(
                &mut fixed,
                CUfunction_attribute::CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES,
                function
            ))?;
            let dynamic = CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
            driver!(cuFuncSetAttribute(function, dynamic, loaded.context.properties.on_chip as i32 - fixed))
        });
        match found {
            Err(Error::Driver { code, .. }) if code == CUresult::CUDA_ERROR_NOT_FOUND as u32 => return Err(missing()),
            other => other.map_err(lacking(cubin.len()))?,
        }
        loaded.function = RawHandle(function);
        Ok(loaded)
    }

    /// The address of one of its module's variables.
    pub fn variable(&self, name: &str) -> Result<u64> {
        let name = CString::new(name).expect("a symbol has no zero byte");
        let mut address = 0;
        self.context.with(|| {
            // SAFETY: the module is alive, and the pointers are to locals.
            unsafe { driver!(cuModuleGetGlobal_v2(&mut address, &mut 0, self.module.0, name.as_ptr())) }
        })?;
        Ok(address)
    }

    /// `arguments` must point to what the kernel takes, and `stream` be of the same context.
    pub unsafe fn launch(
        &self,
        stream: RawHandle<CUstream>,
        shape: LaunchShape,
        arguments: &mut [*mut c_void],
    ) -> Result<()> {
        let LaunchShape { grid: [gx, gy, gz], block: [x, y, z], on_chip } = shape;
        let function = self.function.0;
        let arguments = arguments.as_mut_ptr();
        // SAFETY: the function's module is loaded, and `launch` requires the kernel's arguments and this context's stream.
        self.context.with(|| unsafe {
            driver!(cuLaunchKernel(function, gx, gy, gz, x, y, z, on_chip, stream.0, arguments, ptr::null_mut()))
        })
    }
}

impl Drop for LoadedKernel {
    fn drop(&mut self) {
        // SAFETY: whoever launches the kernel holds it until it has ended. A dead context needs no unloading.
        let _ = self.context.with(|| unsafe { driver!(cuModuleUnload(self.module.0)) });
    }
}
