//! A module of LLVM IR: reading, linking, optimising, and writing it as PTX.

use std::ffi::{CStr, CString, c_char, c_int};
use std::{ptr, slice};

use anyhow::{Result, anyhow, ensure};

use super::api::{Flag, Handle, call};
use super::value::{Value, list};
use crate::rust::TRIPLE;

/// A module with a context of its own, so that each thread can work on one.
pub struct Module {
    context: Handle,
    module: Handle,
}

/// The code generator for one compute capability.
pub struct Machine(Handle);

impl Module {
    /// Reads bitcode or the text form.
    pub fn parse(ir: &[u8]) -> Result<Self> {
        // SAFETY: the call takes nothing.
        let mut parsed = Self { context: unsafe { call!(LLVMContextCreate()) }, module: ptr::null_mut() };
        parsed.module = parsed.parse_another(ir)?;
        Ok(parsed)
    }

    fn parse_another(&self, ir: &[u8]) -> Result<Handle> {
        let mut module = ptr::null_mut();
        // SAFETY: the buffer is a copy, which the parser frees. The context owns the module.
        checked(|message| unsafe {
            let buffer = call!(LLVMCreateMemoryBufferWithMemoryRangeCopy(ir.as_ptr(), ir.len(), c"dwell".as_ptr()));
            call!(LLVMParseIRInContext(self.context, buffer, &mut module, message))
        })?;
        Ok(module)
    }

    /// Adds the contents of another module, given as bitcode or text. Its definitions replace declarations.
    pub fn link(&mut self, ir: &[u8]) -> Result<()> {
        let other = self.parse_another(ir)?;
        // SAFETY: both are of this context. No `Value` outlives the call, since it borrows `self` mutably.
        ensure!(unsafe { call!(LLVMLinkModules2(self.module, other)) } == 0, "LLVM cannot link two modules");
        Ok(())
    }

    /// Adds functions that are written in the text form.
    pub fn define(&mut self, functions: &str) -> Result<()> {
        // SAFETY: the module owns the string.
        let layout = unsafe { CStr::from_ptr(call!(LLVMGetDataLayoutStr(self.module))) }.to_str()?;
        self.link(format!("target datalayout = \"{layout}\"\ntarget triple = \"{TRIPLE}\"\n{functions}").as_bytes())
    }

    /// Adds functions that are written in the text form, and that go once nothing uses them.
    pub fn define_private(&mut self, functions: &str) -> Result<()> {
        self.define(functions)?;
        let is_new =
            |function: &Value<'_>| !function.is_declaration() && functions.contains(&format!("@{}(", function.name()));
        self.functions().into_iter().filter(is_new).for_each(Value::make_private);
        Ok(())
    }

    pub fn bitcode(&self) -> Vec<u8> {
        // SAFETY: the buffer is new.
        unsafe { take_bytes(call!(LLVMWriteBitcodeToMemoryBuffer(self.module))) }
    }

    /// Its functions, defined or only declared.
    pub fn functions(&self) -> Vec<Value<'_>> {
        // SAFETY: the module owns the list, and is borrowed for as long as the values.
        unsafe { Value::all(list(call!(LLVMGetFirstFunction(self.module)), |at| call!(LLVMGetNextFunction(at)))) }
    }

    /// Its statics and constants, defined or only declared.
    pub fn variables(&self) -> Vec<Value<'_>> {
        // SAFETY: the module owns the list, and is borrowed for as long as the values.
        unsafe { Value::all(list(call!(LLVMGetFirstGlobal(self.module)), |at| call!(LLVMGetNextGlobal(at)))) }
    }

    /// The instructions of all its functions.
    pub fn instructions(&self) -> impl Iterator<Item = Value<'_>> {
        self.functions().into_iter().flat_map(Value::instructions)
    }

    /// The function with this name, which is declared with this type if it is new.
    fn function(&self, name: &str, signature: Handle) -> Handle {
        let name = CString::new(name).expect("a symbol has no zero byte");
        // SAFETY: the type is of this context, and LLVM copies the name.
        unsafe {
            let known = call!(LLVMGetNamedFunction(self.module, name.as_ptr()));
            if known.is_null() { call!(LLVMAddFunction(self.module, name.as_ptr(), signature)) } else { known }
        }
    }

    /// Has every use of a function of this module use the one called `name`, which has the same type.
    pub fn redirect(&self, function: Value<'_>, name: &str) {
        // SAFETY: both are functions, and so have the same type as values.
        unsafe {
            let other = self.function(name, call!(LLVMGlobalGetValueType(function.handle())));
            call!(LLVMReplaceAllUsesWith(function.handle(), other));
        }
    }

    /// Replaces each instruction for which `choose` gives a function's name, by a call of that function with the
    /// instruction's operands. For a call, those are its arguments.
    pub fn replace_by_calls(&mut self, mut choose: impl FnMut(Value<'_>) -> Option<String>) {
        let chosen = Vec::from_iter(self.instructions().filter_map(|old| Some((old, choose(old)?))));
        for (old, name) in chosen {
            let arguments = Vec::from_iter(old.arguments().into_iter().map(Value::handle));
            let count = arguments.len() as u32;
            // SAFETY: the call has the instruction's type, and takes its place. `choose` cannot keep a `Value`, and
            // no other exists while `self` is borrowed mutably, so nothing refers to the erased one.
            unsafe {
                let parameters = Vec::from_iter(arguments.iter().map(|&argument| call!(LLVMTypeOf(argument))));
                let signature = call!(LLVMFunctionType(call!(LLVMTypeOf(old.handle())), parameters.as_ptr(), count, 0));
                let function = self.function(&name, signature);
                let builder = call!(LLVMCreateBuilderInContext(self.context));
                call!(LLVMPositionBuilderBefore(builder, old.handle()));
                let new = call!(LLVMBuildCall2(builder, signature, function, arguments.as_ptr(), count, c"".as_ptr()));
                call!(LLVMDisposeBuilder(builder));
                call!(LLVMReplaceAllUsesWith(old.handle(), new));
                call!(LLVMInstructionEraseFromParent(old.handle()));
            }
        }
    }

    /// Runs passes, named as for `opt -passes`.
    pub fn optimise(&mut self, passes: &str, machine: &Machine) -> Result<()> {
        let passes = CString::new(passes)?;
        // SAFETY: no `Value` outlives the call, since it borrows `self` mutably.
        checked(|message| unsafe {
            let options = call!(LLVMCreatePassBuilderOptions());
            call!(LLVMPassBuilderOptionsSetSLPVectorization(options, 1));
            let error = call!(LLVMRunPasses(self.module, passes.as_ptr(), machine.0, options));
            call!(LLVMDisposePassBuilderOptions(options));
            if !error.is_null() {
                *message = call!(LLVMGetErrorMessage(error));
            }
            Flag::from(!error.is_null())
        })
    }

    /// Generates code, without debug information.
    pub fn into_ptx(self, machine: &Machine) -> Result<String> {
        // SAFETY: the module is this function's alone.
        unsafe { call!(LLVMStripModuleDebugInfo(self.module)) };
        self.into_ptx_with_lines(machine)
    }

    /// Generates code, with whatever debug information the module has.
    pub fn into_ptx_with_lines(self, machine: &Machine) -> Result<String> {
        const RETURN_STATUS: c_int = 2;
        const ASSEMBLY: c_int = 0;
        let mut buffer = ptr::null_mut();
        // SAFETY: the module is used up, so no `Value` is left. The buffer is new.
        let ptx = unsafe {
            checked(|message| call!(LLVMVerifyModule(self.module, RETURN_STATUS, message)))?;
            checked(|message| {
                call!(LLVMTargetMachineEmitToMemoryBuffer(machine.0, self.module, ASSEMBLY, message, &mut buffer))
            })?;
            take_bytes(buffer)
        };
        Ok(String::from_utf8(ptx)?)
    }
}

impl Drop for Module {
    fn drop(&mut self) {
        // SAFETY: the context is this module's alone, and frees the module.
        unsafe { call!(LLVMContextDispose(self.context)) }
    }
}

impl Machine {
    /// `features` is as for `llc -mattr`.
    pub fn new(sm: u32, features: &str) -> Result<Self> {
        const AGGRESSIVE: c_int = 3;
        const DEFAULT_MODEL: c_int = 0;
        let [triple, cpu, features] = [TRIPLE, &format!("sm_{sm}"), features].map(CString::new);
        let [triple, cpu, features] = [triple?, cpu?, features?];
        let mut target = ptr::null_mut();
        // SAFETY: LLVM copies the strings.
        unsafe {
            checked(|message| call!(LLVMGetTargetFromTriple(triple.as_ptr(), &mut target, message)))?;
            let [triple, cpu, features] = [&triple, &cpu, &features].map(|text| text.as_ptr());
            let machine =
                call!(LLVMCreateTargetMachine(target, triple, cpu, features, AGGRESSIVE, DEFAULT_MODEL, DEFAULT_MODEL));
            call!(LLVMSetTargetMachineAsmVerbosity(machine, 1));
            Ok(Self(machine))
        }
    }
}

impl Drop for Machine {
    fn drop(&mut self) {
        // SAFETY: no module keeps a machine after a call.
        unsafe { call!(LLVMDisposeTargetMachine(self.0)) }
    }
}

/// Makes a call that, when it fails, returns non-zero and writes a message. The message is leaked.
fn checked(call: impl FnOnce(&mut *const c_char) -> Flag) -> Result<()> {
    let mut message = c"".as_ptr();
    match call(&mut message) {
        0 => Ok(()),
        // SAFETY: it is a C string, from LLVM or from above.
        _ => Err(anyhow!("LLVM says: {}", unsafe { CStr::from_ptr(message) }.to_string_lossy())),
    }
}

/// Copies a memory buffer, and frees it. Nothing else may own it.
unsafe fn take_bytes(buffer: Handle) -> Vec<u8> {
    // SAFETY: the buffer is that long, and is alive until the copy is made.
    unsafe {
        let bytes = slice::from_raw_parts(call!(LLVMGetBufferStart(buffer)), call!(LLVMGetBufferSize(buffer))).to_vec();
        call!(LLVMDisposeMemoryBuffer(buffer));
        bytes
    }
}
