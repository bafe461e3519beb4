//! From rustc's unoptimised LLVM IR to PTX.
//!
//! The builder runs LLVM itself, since rustc has no place for the steps between its passes. [`prepare`] does what
//! serves every target, and [`generate`] the rest for one.

mod address_spaces;
mod api;
mod atomics;
mod barriers;
mod buffer_use;
mod builder;
mod builtins;
mod copies;
mod hoisting;
mod intrinsics;
mod module;
mod narrowing;
mod panics;
mod paths;
mod source;
#[cfg(test)]
mod tests;
mod unsupported;
mod value;

use std::ffi::{CStr, c_char};
use std::path::Path;

use anyhow::Result;

use self::module::{Machine, Module};
use self::value::Value;
use crate::{ptx, rust};

const OPTIONS: [&CStr; 3] = [
    // A function that is not inlined takes the state out of its registers, and forgets what is on chip. A flow's
    // body has two callers, and no attribute reaches it.
    c"-inline-threshold=3000",
    // ptxas unrolls loops of unknown length itself. With both at it, a short loop spends its time choosing among the copies.
    c"-unroll-runtime=false",
    // Straight-line strength reduction takes `sext(x ^ MIN) - sext(x)` for a constant, which breaks `sort_unstable`.
    c"-opt-disable=slsr",
];

/// Gives `dwell-gpu` a pointer that is known to be to global memory, which Rust's types cannot express.
const IN_BUFFER: &str = "define ptr @__dwell_in_buffer(i64 %address) alwaysinline {
    %global = inttoptr i64 %address to ptr addrspace(1)
    %generic = addrspacecast ptr addrspace(1) %global to ptr
    ret ptr %generic
}";

/// Opens rustc's LLVM library. It must come before the rest.
pub fn open(library: &Path) -> Result<()> {
    api::open(library, &OPTIONS, report_fatal_error)
}

/// LLVM ends the process after this.
extern "C" fn report_fatal_error(reason: *const c_char) {
    // SAFETY: LLVM passes a C string.
    let reason = unsafe { CStr::from_ptr(reason) }.to_string_lossy();
    let readable =
        reason.split_inclusive([' ', '\n']).map(|word| word.replace(word.trim(), &rust::demangle(word.trim())));
    eprintln!("error: LLVM cannot compile the service for the GPU: {}", String::from_iter(readable));
    std::process::exit(1);
}

/// Simplifies a whole program, and adds what it needs of `builtins`, the archive of `compiler_builtins`.
pub fn prepare(program: &[u8], builtins: &[u8], oldest_sm: u32) -> Result<Vec<u8>> {
    let mut module = Module::parse(program)?;
    module.define_private(IN_BUFFER)?;
    intrinsics::bind(&module);
    intrinsics::mark_convergent_callers(&module);
    panics::inline(&module);
    hoisting::forbid(&mut module)?;
    let machine = Machine::new(oldest_sm, "")?;
    // This pipeline folds constants and forms no vectors, which suits the steps after it.
    module.optimise("thinlto-pre-link<O3>", &machine)?;
    address_spaces::infer(&mut module, &machine)?;
    barriers::answer(&mut module)?;
    buffer_use::answer(&mut module)?;
    builtins::call_where_needed(&mut module);
    builtins::link(&mut module, builtins)?;
    Ok(module.bitcode())
}

/// The PTX of a prepared program for one compute capability. Errors name lines of the crate `krate`.
pub fn generate(prepared: &[u8], sm: u32, krate: &str) -> Result<String> {
    let (module, machine) = specialise(prepared, sm, krate)?;
    let note = |function| source::definition(function).map(|at| ptx::source_note(&function.name(), &at.file, at.line));
    let notes = String::from_iter(module.functions().into_iter().filter_map(note));
    Ok(module.into_ptx(&machine)? + &notes)
}

/// The same code with debug information, in which what `krate` has inlined from other crates stands at its own lines.
pub fn generate_with_lines(prepared: &[u8], sm: u32, krate: &str) -> Result<String> {
    let (module, machine) = specialise(prepared, sm, krate)?;
    module.instructions().for_each(|instruction| source::attribute_to(krate, instruction));
    module.into_ptx_with_lines(&machine)
}

/// Optimises and checks a prepared program for one compute capability.
fn specialise(prepared: &[u8], sm: u32, krate: &str) -> Result<(Module, Machine)> {
    let mut module = Module::parse(prepared)?;
    let machine = Machine::new(sm, if has_unaligned_address(&module) { "+ptx71" } else { "" })?;
    // `dwell-gpu` asks for its target, and the optimiser keeps the branch that fits.
    module.define_private(&format!("define i32 @__dwell_sm() {{ ret i32 {sm} }}"))?;
    module.optimise("lto<O3>", &machine)?;
    address_spaces::infer(&mut module, &machine)?;
    atomics::repair(&mut module)?;
    copies::widen(&mut module)?;
    module.optimise("always-inline,globaldce", &machine)?;
    unsupported::refuse(&module, krate)?;
    narrowing::narrow(&mut module, &machine)?;
    Ok((module, machine))
}

/// Whether a packed constant holds an address. That needs PTX 7.1, which is more than the oldest drivers know.
fn has_unaligned_address(module: &Module) -> bool {
    let addresses = module.functions().into_iter().chain(module.variables());
    addresses.flat_map(holders).any(|holder| (1..8).contains(&holder.alignment()))
}

/// The variables whose initial value holds this address.
fn holders(address: Value<'_>) -> Vec<Value<'_>> {
    let constants = address.users().into_iter().filter(|user| !user.is_instruction() && !user.is_function());
    constants.flat_map(|user| if user.is_variable() { vec![user] } else { holders(user) }).collect()
}
