//! Adding instructions to a function.

use std::ffi::c_uint;

use super::api::{Handle, call};
use super::value::Value;

/// Inserts instructions before another. Every value that it is given must be of that one's module.
pub struct Builder<'m> {
    builder: Handle,
    next: Value<'m>,
}

impl<'m> Builder<'m> {
    pub fn before(next: Value<'m>) -> Self {
        assert!(next.is_instruction());
        // SAFETY: it is an instruction of that context.
        unsafe {
            let builder = call!(LLVMCreateBuilderInContext(next.context()));
            call!(LLVMPositionBuilderBefore(builder, next.handle()));
            Self { builder, next }
        }
    }

    /// A constant of 64 bits.
    pub fn constant(&self, number: u64) -> Value<'m> {
        // SAFETY: the type is of this context.
        unsafe { Value::new(call!(LLVMConstInt(self.integer_type(64), number, 0))) }
    }

    /// Whether one integer is below another of its type, without their signs.
    pub fn is_below(&self, a: Value<'m>, b: Value<'m>) -> Value<'m> {
        const UNSIGNED_BELOW: c_uint = 36;
        // SAFETY: both are of this module, whose verifier would refuse other types.
        unsafe { Value::new(call!(LLVMBuildICmp(self.builder, UNSIGNED_BELOW, a.handle(), b.handle(), c"".as_ptr()))) }
    }

    /// The low 32 bits of a wider integer, or of an address.
    pub fn low_half(&self, value: Value<'m>) -> Value<'m> {
        let (builder, half, name) = (self.builder, self.integer_type(32), c"".as_ptr());
        // SAFETY: each instruction is given the kind of value that it takes.
        unsafe {
            Value::new(match value.is_pointer() {
                true => call!(LLVMBuildPtrToInt(builder, value.handle(), half, name)),
                false => call!(LLVMBuildTrunc(builder, value.handle(), half, name)),
            })
        }
    }

    /// A narrower integer in 64 bits, without its sign.
    pub fn widen(&self, value: Value<'m>) -> Value<'m> {
        // SAFETY: it is of this module, whose verifier would refuse another type.
        unsafe { Value::new(call!(LLVMBuildZExt(self.builder, value.handle(), self.integer_type(64), c"".as_ptr()))) }
    }

    /// The same value, from an instruction that most passes do not look through.
    pub fn freeze(&self, value: Value<'m>) -> Value<'m> {
        // SAFETY: it is of this module, and any value can be frozen.
        unsafe { Value::new(call!(LLVMBuildFreeze(self.builder, value.handle(), c"".as_ptr()))) }
    }

    pub fn call(&self, function: Value<'m>, arguments: impl Iterator<Item = Value<'m>>) {
        let arguments = Vec::from_iter(arguments.map(Value::handle));
        let (count, name) = (arguments.len() as u32, c"".as_ptr());
        // SAFETY: all are of this module, whose verifier would refuse other types.
        unsafe {
            call!(LLVMBuildCall2(
                self.builder,
                function.signature(),
                function.handle(),
                arguments.as_ptr(),
                count,
                name
            ))
        };
    }

    fn integer_type(&self, bits: u32) -> Handle {
        // SAFETY: the context is alive.
        unsafe { call!(LLVMIntTypeInContext(self.next.context(), bits)) }
    }
}

impl Drop for Builder<'_> {
    fn drop(&mut self) {
        // SAFETY: nothing else owns it.
        unsafe { call!(LLVMDisposeBuilder(self.builder)) }
    }
}
