//! The functions, variables, instructions and constants of a module.

use std::ffi::{c_int, c_uint};
use std::marker::PhantomData;
use std::{iter, slice};

use super::api::{Handle, call};

/// Something in a module that is borrowed for `'m`. LLVM frees values only in calls that borrow the module mutably.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Value<'m>(Handle, PhantomData<&'m ()>);

/// The instructions that the passes look for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Opcode {
    Multiply,
    FloatRemainder,
    StackSlot,
    Load,
    Store,
    /// A `getelementptr`.
    Offset,
    AddressSpaceCast,
    /// Of integers or pointers.
    Compare,
    Phi,
    Select,
    FloatToUnsigned,
    FloatToSigned,
    UnsignedToFloat,
    SignedToFloat,
    Call,
    CompareExchange,
    ReadModifyWrite,
    Other,
}

/// The types that the passes tell apart. A vector has the type of its elements.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Type {
    F32,
    F64,
    F128,
    Integer { bits: u32 },
    Pointer { address_space: u32 },
    Other,
}

/// How an atomic instruction orders other accesses.
#[derive(Clone, Copy)]
pub struct Ordering {
    pub acquires: bool,
    pub releases: bool,
    pub is_sequential: bool,
}

const FUNCTION_INDEX: c_uint = !0;
const VECTOR_KIND: c_uint = 13;

/// Walks one of LLVM's lists, which end with a null pointer.
pub fn list(first: Handle, next: impl Fn(Handle) -> Handle) -> impl Iterator<Item = Handle> {
    let non_null = |handle: Handle| (!handle.is_null()).then_some(handle);
    iter::successors(non_null(first), move |&at| non_null(next(at)))
}

/// Copies a string of LLVM's. Unless `start` is null, it must point to that many bytes.
pub unsafe fn text(start: *const u8, len: usize) -> String {
    // SAFETY: `start` is not null here, and so points to `len` bytes.
    let bytes = if start.is_null() { &[] } else { unsafe { slice::from_raw_parts(start, len) } };
    String::from_utf8_lossy(bytes).into()
}

impl Value<'_> {
    /// The handle must be a value of a module that is borrowed for the result's lifetime.
    pub unsafe fn new(handle: Handle) -> Self {
        Self(handle, PhantomData)
    }

    /// As `new`, for each of many.
    pub unsafe fn all(handles: impl Iterator<Item = Handle>) -> Vec<Self> {
        handles.map(|handle| Self(handle, PhantomData)).collect()
    }

    pub fn handle(self) -> Handle {
        self.0
    }

    /// Its symbol, which most instructions and constants lack.
    pub fn name(self) -> String {
        let mut len = 0;
        // SAFETY: every value has a name of the length that the call writes.
        unsafe { text(call!(LLVMGetValueName2(self.0, &mut len)), len) }
    }

    pub fn is_function(self) -> bool {
        // SAFETY: any value can be asked.
        !unsafe { call!(LLVMIsAFunction(self.0)) }.is_null()
    }

    pub fn is_variable(self) -> bool {
        // SAFETY: any value can be asked.
        !unsafe { call!(LLVMIsAGlobalVariable(self.0)) }.is_null()
    }

    pub fn is_instruction(self) -> bool {
        // SAFETY: any value can be asked.
        !unsafe { call!(LLVMIsAInstruction(self.0)) }.is_null()
    }

    /// Whether it is a function or variable that the module does not define.
    pub fn is_declaration(self) -> bool {
        // SAFETY: it is a function or a variable.
        (self.is_function() || self.is_variable()) && unsafe { call!(LLVMIsDeclaration(self.0)) } != 0
    }

    /// Makes a defined function or variable private to the module, so that it goes if nothing uses it.
    pub fn make_private(self) {
        const INTERNAL: c_int = 8;
        assert!((self.is_function() || self.is_variable()) && !self.is_declaration());
        // SAFETY: it is a definition.
        unsafe { call!(LLVMSetLinkage(self.0, INTERNAL)) }
    }

    /// A variable's alignment in bytes.
    pub fn alignment(self) -> u32 {
        assert!(self.is_variable());
        // SAFETY: it is a variable.
        unsafe { call!(LLVMGetAlignment(self.0)) }
    }

    /// The alignment in bytes that a call states for one of its arguments.
    pub fn argument_alignment(self, place: usize) -> u64 {
        assert!(self.opcode() == Opcode::Call);
        // SAFETY: it is a call, and only an attribute that it has is asked for its value.
        unsafe {
            let attribute = call!(LLVMGetCallSiteEnumAttribute(self.0, place as c_uint + 1, kind("align")));
            if attribute.is_null() { 1 } else { call!(LLVMGetEnumAttributeValue(attribute)) }
        }
    }

    /// Whether a function has an attribute that takes no value.
    pub fn has_attribute(self, name: &str) -> bool {
        // SAFETY: it is a function.
        self.is_function()
            && !unsafe { call!(LLVMGetEnumAttributeAtIndex(self.0, FUNCTION_INDEX, kind(name))) }.is_null()
    }

    /// Gives a function or a call an attribute that takes no value.
    pub fn add_attribute(self, name: &str) {
        assert!(self.is_function() || self.opcode() == Opcode::Call);
        // SAFETY: each function is given the kind of value that it takes, and the attribute is of its context.
        unsafe {
            let attribute = call!(LLVMCreateEnumAttribute(self.context(), kind(name), 0));
            match self.is_function() {
                true => call!(LLVMAddAttributeAtIndex(self.0, FUNCTION_INDEX, attribute)),
                false => call!(LLVMAddCallSiteAttribute(self.0, FUNCTION_INDEX, attribute)),
            }
        }
    }

    /// Takes such an attribute from a function or a call, if it has it.
    pub fn remove_attribute(self, name: &str) {
        assert!(self.is_function() || self.opcode() == Opcode::Call);
        // SAFETY: each function is given the kind of value that it takes.
        unsafe {
            match self.is_function() {
                true => call!(LLVMRemoveEnumAttributeAtIndex(self.0, FUNCTION_INDEX, kind(name))),
                false => call!(LLVMRemoveCallSiteEnumAttribute(self.0, FUNCTION_INDEX, kind(name))),
            }
        }
    }

    /// The type of a function's parameters and result.
    pub fn signature(self) -> Handle {
        assert!(self.is_function());
        // SAFETY: it is a function.
        unsafe { call!(LLVMGlobalGetValueType(self.0)) }
    }

    /// Its value, if it is a constant integer of up to 64 bits.
    pub fn constant(self) -> Option<u64> {
        // SAFETY: any value can be asked what it is, and only such a constant is asked for its value.
        unsafe {
            let is_it =
                !call!(LLVMIsAConstantInt(self.0)).is_null() && matches!(self.ty(), Type::Integer { bits: ..=64 });
            is_it.then(|| call!(LLVMConstIntGetZExtValue(self.0)))
        }
    }

    /// Whether a pointer is a constant that is the address of nothing: null, undefined, or made from an integer.
    pub fn is_plain_number(self) -> bool {
        const INTEGER_TO_POINTER: c_uint = 40;
        // SAFETY: any value can be asked what it is, and only an expression is asked for its opcode.
        unsafe {
            !call!(LLVMIsAConstantPointerNull(self.0)).is_null()
                || call!(LLVMIsUndef(self.0)) != 0
                || !call!(LLVMIsAConstantExpr(self.0)).is_null()
                    && call!(LLVMGetConstOpcode(self.0)) == INTEGER_TO_POINTER
        }
    }

    pub fn is_pointer(self) -> bool {
        matches!(self.ty(), Type::Pointer { .. })
    }

    pub fn context(self) -> Handle {
        // SAFETY: every value has a type.
        unsafe { call!(LLVMGetTypeContext(call!(LLVMTypeOf(self.0)))) }
    }

    pub fn is_vector(self) -> bool {
        // SAFETY: every value has a type.
        unsafe { call!(LLVMGetTypeKind(call!(LLVMTypeOf(self.0)))) == VECTOR_KIND }
    }

    pub fn ty(self) -> Type {
        // SAFETY: each question is put only to a type of the kind that has the answer.
        unsafe {
            let own = call!(LLVMTypeOf(self.0));
            let ty = if self.is_vector() { call!(LLVMGetElementType(own)) } else { own };
            match call!(LLVMGetTypeKind(ty)) {
                2 => Type::F32,
                3 => Type::F64,
                5 => Type::F128,
                8 => Type::Integer { bits: call!(LLVMGetIntTypeWidth(ty)) },
                12 => Type::Pointer { address_space: call!(LLVMGetPointerAddressSpace(ty)) },
                _ => Type::Other,
            }
        }
    }

    /// A function's instructions.
    pub fn instructions(self) -> Vec<Self> {
        assert!(self.is_function());
        // SAFETY: it is a function, and its module owns these.
        unsafe {
            let blocks = list(call!(LLVMGetFirstBasicBlock(self.0)), |at| call!(LLVMGetNextBasicBlock(at)));
            let inside = |block| list(call!(LLVMGetFirstInstruction(block)), |at| call!(LLVMGetNextInstruction(at)));
            Self::all(blocks.flat_map(inside))
        }
    }

    /// The instructions, constants and variables that use it.
    pub fn users(self) -> Vec<Self> {
        // SAFETY: any value has a list of uses, and its users are of its module.
        unsafe {
            let uses = list(call!(LLVMGetFirstUse(self.0)), |at| call!(LLVMGetNextUse(at)));
            Self::all(uses.map(|one| call!(LLVMGetUser(one))))
        }
    }

    /// The function that an instruction is in.
    pub fn function(self) -> Option<Self> {
        // SAFETY: it is an instruction, and a module's instructions are all in functions.
        let parent = || unsafe { call!(LLVMGetBasicBlockParent(call!(LLVMGetInstructionParent(self.0)))) };
        self.is_instruction().then(|| Self(parent(), PhantomData))
    }

    pub fn opcode(self) -> Opcode {
        // SAFETY: any value can be asked, and one that is no instruction gives 0.
        match unsafe { call!(LLVMGetInstructionOpcode(self.0)) } {
            12 => Opcode::Multiply,
            19 => Opcode::FloatRemainder,
            26 => Opcode::StackSlot,
            27 => Opcode::Load,
            28 => Opcode::Store,
            29 => Opcode::Offset,
            33 => Opcode::FloatToUnsigned,
            34 => Opcode::FloatToSigned,
            35 => Opcode::UnsignedToFloat,
            36 => Opcode::SignedToFloat,
            42 => Opcode::Compare,
            44 => Opcode::Phi,
            45 => Opcode::Call,
            46 => Opcode::Select,
            56 => Opcode::CompareExchange,
            57 => Opcode::ReadModifyWrite,
            60 => Opcode::AddressSpaceCast,
            _ => Opcode::Other,
        }
    }

    fn operands(self) -> Vec<Self> {
        assert!(self.is_instruction());
        // SAFETY: it is an instruction, with that many operands.
        unsafe { Self::all((0..call!(LLVMGetNumOperands(self.0))).map(|i| call!(LLVMGetOperand(self.0, i as u32)))) }
    }

    /// An instruction's operands, without the function that a call calls.
    pub fn arguments(self) -> Vec<Self> {
        let mut operands = self.operands();
        operands.truncate(operands.len() - usize::from(self.opcode() == Opcode::Call));
        operands
    }

    /// Replaces one of an instruction's [`arguments`](Self::arguments).
    pub fn set_operand(self, place: usize, operand: Self) {
        assert!(place < self.arguments().len());
        // SAFETY: the instruction has such an operand, and the module's verifier would refuse another type.
        unsafe { call!(LLVMSetOperand(self.0, place as c_uint, operand.0)) };
    }

    /// The function that a call names.
    pub fn callee(self) -> Option<Self> {
        (self.opcode() == Opcode::Call).then(|| self.operands().pop())?.filter(|callee| callee.is_function())
    }

    /// The text of the `asm!` that a call runs.
    pub fn assembly(self) -> Option<String> {
        let callee = (self.opcode() == Opcode::Call).then(|| self.operands().pop())??;
        let mut len = 0;
        // SAFETY: any value can be asked what it is, and only an `asm!` is asked for its text.
        unsafe {
            let is_it = !call!(LLVMIsAInlineAsm(callee.0)).is_null();
            is_it.then(|| text(call!(LLVMGetInlineAsmAsmString(callee.0, &mut len)), len))
        }
    }

    /// The instructions that can run just before this one. The first of a function has none.
    pub fn predecessors(self) -> Vec<Self> {
        assert!(self.is_instruction());
        // SAFETY: it is an instruction, and so is in a block. The users of a block are the branches to it.
        unsafe {
            match call!(LLVMGetPreviousInstruction(self.0)) {
                previous if !previous.is_null() => vec![Self::new(previous)],
                _ => Self::new(call!(LLVMBasicBlockAsValue(call!(LLVMGetInstructionParent(self.0))))).users(),
            }
        }
    }

    pub fn is_signed_comparison(self) -> bool {
        const FIRST_SIGNED: c_uint = 38;
        // SAFETY: any value can be asked, and one that is no comparison gives 0.
        unsafe { call!(LLVMGetICmpPredicate(self.0)) >= FIRST_SIGNED }
    }

    /// The ordering of an atomic instruction that both reads and writes.
    pub fn ordering(self) -> Option<Ordering> {
        const ACQUIRE: c_uint = 4;
        const RELEASE: c_uint = 5;
        const BOTH: c_uint = 6;
        const SEQUENTIAL: c_uint = 7;
        // SAFETY: each question is put to the instruction that has the answer.
        let orderings = unsafe {
            match self.opcode() {
                Opcode::ReadModifyWrite => [call!(LLVMGetOrdering(self.0)); 2],
                Opcode::CompareExchange => {
                    [call!(LLVMGetCmpXchgSuccessOrdering(self.0)), call!(LLVMGetCmpXchgFailureOrdering(self.0))]
                }
                _ => return None,
            }
        };
        let is_any = |wanted: &[c_uint]| orderings.iter().any(|ordering| wanted.contains(ordering));
        Some(Ordering {
            acquires: is_any(&[ACQUIRE, BOTH, SEQUENTIAL]),
            releases: is_any(&[RELEASE, BOTH, SEQUENTIAL]),
            is_sequential: is_any(&[SEQUENTIAL]),
        })
    }

    /// What an `atomicrmw` on integers does, as the text form spells it.
    pub fn atomic_operation(self) -> Option<&'static str> {
        const NAMES: [&str; 11] = ["xchg", "add", "sub", "and", "nand", "or", "xor", "max", "min", "umax", "umin"];
        // SAFETY: it is an `atomicrmw`.
        let number = || unsafe { call!(LLVMGetAtomicRMWBinOp(self.0)) };
        NAMES.get((self.opcode() == Opcode::ReadModifyWrite).then(number)? as usize).copied()
    }
}

fn kind(attribute: &str) -> c_uint {
    // SAFETY: the name is that long.
    unsafe { call!(LLVMGetEnumAttributeKindForName(attribute.as_ptr(), attribute.len())) }
}
