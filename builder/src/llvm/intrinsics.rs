//! Gives `dwell-gpu` its barriers, shuffles and votes.

use super::barriers;
use super::module::Module;
use super::value::Value;

/// `dwell-gpu` declares the intrinsic `llvm.NAME` as an ordinary C function with this prefix instead. Rust's own
/// way to name an intrinsic needs an unstable ABI, whose name differs between versions.
const PREFIX: &str = "dwell.intrinsic.";

/// Turns those functions into the intrinsics. It must come before any optimisation, which would take a barrier for
/// an ordinary call and copy it onto divergent paths.
pub fn bind(module: &Module) {
    for function in module.functions() {
        if let Some(name) = function.name().strip_prefix(PREFIX) {
            module.redirect(function, &format!("llvm.{name}"));
        }
    }
}

/// Marks each function that reaches a convergent intrinsic, such as a barrier, as convergent too. rustc does not, so
/// a call that is not inlined could be copied onto divergent paths. An `asm!` that a whole warp must run counts as such an
/// intrinsic, and so does the question that stands for a barrier.
pub fn mark_convergent_callers(module: &Module) {
    const CONVERGENT: &str = "convergent";
    let mut open = module.functions();
    open.retain(|function| function.has_attribute(CONVERGENT) || function.name() == barriers::QUESTION);
    for call in module.instructions().filter(|one| one.assembly().is_some_and(|text| text.contains(".sync.aligned"))) {
        call.add_attribute(CONVERGENT);
        open.extend(call.function());
    }
    open.iter().for_each(|function| function.add_attribute(CONVERGENT));
    while let Some(callee) = open.pop() {
        for caller in callee.users().into_iter().filter_map(Value::function) {
            if !caller.has_attribute(CONVERGENT) {
                caller.add_attribute(CONVERGENT);
                open.push(caller);
            }
        }
    }
}
