//! LLVM's C interface, from the library that rustc itself loads. That library reads exactly the IR that this rustc
//! writes, and users need install nothing more.
#![allow(non_snake_case, reason = "the functions have LLVM's names")]

use std::ffi::{c_char, c_int, c_uint, c_void};
use std::path::Path;
use std::sync::OnceLock;

use anyhow::{Context, Result};
use libloading::Library;

/// Any of LLVM's objects.
pub type Handle = *mut c_void;
/// LLVM's `bool`. A function that can fail returns non-zero when it does.
pub type Flag = c_int;

static API: OnceLock<Api> = OnceLock::new();

/// Opens the library and gives it its command line. That happens once in a process.
pub fn open(library: &Path, options: &[&std::ffi::CStr], on_fatal_error: extern "C" fn(*const c_char)) -> Result<()> {
    static OPENING: std::sync::Mutex<()> = std::sync::Mutex::new(());
    let _one_thread = OPENING.lock();
    if API.get().is_some() {
        return Ok(());
    }
    // SAFETY: LLVM's initialisers only register its options.
    let api = unsafe { Library::new(library) }.and_then(|library| Api::bind(Box::leak(Box::new(library))));
    let api = api.with_context(|| format!("cannot use {} for its NVPTX back end", library.display()))?;
    let arguments = Vec::from_iter([c"dwell"].iter().chain(options).map(|option| option.as_ptr()));
    // SAFETY: no other thread has the library yet, and it copies the arguments.
    unsafe {
        (api.LLVMInitializeNVPTXTargetInfo)();
        (api.LLVMInitializeNVPTXTarget)();
        (api.LLVMInitializeNVPTXTargetMC)();
        (api.LLVMInitializeNVPTXAsmPrinter)();
        (api.LLVMParseCommandLineOptions)(arguments.len() as c_int, arguments.as_ptr(), c"".as_ptr());
        (api.LLVMInstallFatalErrorHandler)(on_fatal_error);
    }
    API.get_or_init(|| api);
    Ok(())
}

pub fn get() -> &'static Api {
    API.get().expect("LLVM is opened before any module is read")
}

/// Calls one of the functions below.
macro_rules! call {
    ($name:ident($($argument:expr),* $(,)?)) => {
        ($crate::llvm::api::get().$name)($($argument),*)
    };
}
pub(super) use call;

macro_rules! functions {
    ($($name:ident($($parameter:ty),*) $(-> $result:ty)?;)*) => {
        pub struct Api {
            $(pub $name: unsafe extern "C" fn($($parameter),*) $(-> $result)?,)*
        }

        impl Api {
            fn bind(library: &'static Library) -> Result<Self, libloading::Error> {
                // SAFETY: the signatures are those of LLVM's headers, and the library is never closed.
                Ok(Self { $($name: *unsafe { library.get(stringify!($name)) }?,)* })
            }
        }
    };
}

functions! {
    LLVMInitializeNVPTXTargetInfo();
    LLVMInitializeNVPTXTarget();
    LLVMInitializeNVPTXTargetMC();
    LLVMInitializeNVPTXAsmPrinter();
    LLVMParseCommandLineOptions(c_int, *const *const c_char, *const c_char);
    LLVMInstallFatalErrorHandler(extern "C" fn(*const c_char));

    LLVMContextCreate() -> Handle;
    LLVMContextDispose(Handle);
    LLVMCreateMemoryBufferWithMemoryRangeCopy(*const u8, usize, *const c_char) -> Handle;
    LLVMGetBufferStart(Handle) -> *const u8;
    LLVMGetBufferSize(Handle) -> usize;
    LLVMDisposeMemoryBuffer(Handle);
    LLVMParseIRInContext(Handle, Handle, *mut Handle, *mut *const c_char) -> Flag;
    LLVMWriteBitcodeToMemoryBuffer(Handle) -> Handle;
    LLVMLinkModules2(Handle, Handle) -> Flag;
    LLVMVerifyModule(Handle, c_int, *mut *const c_char) -> Flag;
    LLVMStripModuleDebugInfo(Handle) -> Flag;
    LLVMGetDataLayoutStr(Handle) -> *const c_char;
    LLVMGetFirstFunction(Handle) -> Handle;
    LLVMGetNextFunction(Handle) -> Handle;
    LLVMGetFirstGlobal(Handle) -> Handle;
    LLVMGetNextGlobal(Handle) -> Handle;
    LLVMGetNamedFunction(Handle, *const c_char) -> Handle;
    LLVMAddFunction(Handle, *const c_char, Handle) -> Handle;

    LLVMGetTargetFromTriple(*const c_char, *mut Handle, *mut *const c_char) -> Flag;
    LLVMCreateTargetMachine(Handle, *const c_char, *const c_char, *const c_char, c_int, c_int, c_int) -> Handle;
    LLVMSetTargetMachineAsmVerbosity(Handle, Flag);
    LLVMDisposeTargetMachine(Handle);
    LLVMTargetMachineEmitToMemoryBuffer(Handle, Handle, c_int, *mut *const c_char, *mut Handle) -> Flag;
    LLVMCreatePassBuilderOptions() -> Handle;
    LLVMPassBuilderOptionsSetSLPVectorization(Handle, Flag);
    LLVMDisposePassBuilderOptions(Handle);
    LLVMRunPasses(Handle, *const c_char, Handle, Handle) -> Handle;
    LLVMGetErrorMessage(Handle) -> *const c_char;

    LLVMGetValueName2(Handle, *mut usize) -> *const u8;
    LLVMTypeOf(Handle) -> Handle;
    LLVMGetTypeContext(Handle) -> Handle;
    LLVMGetTypeKind(Handle) -> c_uint;
    LLVMGetIntTypeWidth(Handle) -> c_uint;
    LLVMGetPointerAddressSpace(Handle) -> c_uint;
    LLVMGetElementType(Handle) -> Handle;
    LLVMFunctionType(Handle, *const Handle, c_uint, Flag) -> Handle;
    LLVMGlobalGetValueType(Handle) -> Handle;
    LLVMIsAFunction(Handle) -> Handle;
    LLVMIsAGlobalVariable(Handle) -> Handle;
    LLVMIsAInstruction(Handle) -> Handle;
    LLVMIsAMDNode(Handle) -> Handle;
    LLVMIsDeclaration(Handle) -> Flag;
    LLVMSetLinkage(Handle, c_int);
    LLVMGetAlignment(Handle) -> c_uint;
    LLVMGetFirstUse(Handle) -> Handle;
    LLVMGetNextUse(Handle) -> Handle;
    LLVMGetUser(Handle) -> Handle;
    LLVMReplaceAllUsesWith(Handle, Handle);
    LLVMGetEnumAttributeKindForName(*const u8, usize) -> c_uint;
    LLVMCreateEnumAttribute(Handle, c_uint, u64) -> Handle;
    LLVMAddAttributeAtIndex(Handle, c_uint, Handle);
    LLVMGetEnumAttributeAtIndex(Handle, c_uint, c_uint) -> Handle;
    LLVMRemoveEnumAttributeAtIndex(Handle, c_uint, c_uint);
    LLVMGetCallSiteEnumAttribute(Handle, c_uint, c_uint) -> Handle;
    LLVMGetEnumAttributeValue(Handle) -> u64;
    LLVMAddCallSiteAttribute(Handle, c_uint, Handle);
    LLVMRemoveCallSiteEnumAttribute(Handle, c_uint, c_uint);
    LLVMIsAInlineAsm(Handle) -> Handle;
    LLVMGetInlineAsmAsmString(Handle, *mut usize) -> *const u8;
    LLVMIntTypeInContext(Handle, c_uint) -> Handle;
    LLVMConstInt(Handle, u64, Flag) -> Handle;
    LLVMIsAConstantInt(Handle) -> Handle;
    LLVMIsAConstantPointerNull(Handle) -> Handle;
    LLVMIsUndef(Handle) -> Flag;
    LLVMIsAConstantExpr(Handle) -> Handle;
    LLVMGetConstOpcode(Handle) -> c_uint;
    LLVMConstIntGetZExtValue(Handle) -> u64;

    LLVMGetFirstBasicBlock(Handle) -> Handle;
    LLVMGetNextBasicBlock(Handle) -> Handle;
    LLVMGetBasicBlockParent(Handle) -> Handle;
    LLVMGetFirstInstruction(Handle) -> Handle;
    LLVMGetNextInstruction(Handle) -> Handle;
    LLVMGetPreviousInstruction(Handle) -> Handle;
    LLVMBasicBlockAsValue(Handle) -> Handle;
    LLVMGetInstructionParent(Handle) -> Handle;
    LLVMGetInstructionOpcode(Handle) -> c_uint;
    LLVMGetNumOperands(Handle) -> c_int;
    LLVMGetOperand(Handle, c_uint) -> Handle;
    LLVMSetOperand(Handle, c_uint, Handle);
    LLVMGetICmpPredicate(Handle) -> c_uint;
    LLVMGetOrdering(Handle) -> c_uint;
    LLVMGetCmpXchgSuccessOrdering(Handle) -> c_uint;
    LLVMGetCmpXchgFailureOrdering(Handle) -> c_uint;
    LLVMGetAtomicRMWBinOp(Handle) -> c_uint;
    LLVMInstructionEraseFromParent(Handle);
    LLVMCreateBuilderInContext(Handle) -> Handle;
    LLVMPositionBuilderBefore(Handle, Handle);
    LLVMBuildCall2(Handle, Handle, Handle, *const Handle, c_uint, *const c_char) -> Handle;
    LLVMBuildICmp(Handle, c_uint, Handle, Handle, *const c_char) -> Handle;
    LLVMBuildTrunc(Handle, Handle, Handle, *const c_char) -> Handle;
    LLVMBuildZExt(Handle, Handle, Handle, *const c_char) -> Handle;
    LLVMBuildPtrToInt(Handle, Handle, Handle, *const c_char) -> Handle;
    LLVMBuildFreeze(Handle, Handle, *const c_char) -> Handle;
    LLVMDisposeBuilder(Handle);

    LLVMInstructionGetDebugLoc(Handle) -> Handle;
    LLVMInstructionSetDebugLoc(Handle, Handle);
    LLVMDILocationGetLine(Handle) -> c_uint;
    LLVMDILocationGetScope(Handle) -> Handle;
    LLVMDILocationGetInlinedAt(Handle) -> Handle;
    LLVMGetSubprogram(Handle) -> Handle;
    LLVMDISubprogramGetLine(Handle) -> c_uint;
    LLVMDIScopeGetFile(Handle) -> Handle;
    LLVMDIFileGetFilename(Handle, *mut c_uint) -> *const u8;
    LLVMGetMDKindIDInContext(Handle, *const c_char, c_uint) -> c_uint;
    LLVMGetMetadata(Handle, c_uint) -> Handle;
    LLVMSetMetadata(Handle, c_uint, Handle);
    LLVMMetadataAsValue(Handle, Handle) -> Handle;
    LLVMGetMDString(Handle, *mut c_uint) -> *const u8;
}
