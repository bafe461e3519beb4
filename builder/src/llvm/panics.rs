//! Turns each panic into one call that reports a place and a message, which `ptx/failed_checks.rs` then replaces.

use super::module::Module;
use super::value::Value;
use crate::rust;

/// Functions of `core` whose messages are formatted, and so would be reported as empty, with those of `dwell-gpu` that take
/// their place. Each pair has the same parameters.
const REPLACEMENTS: [(&str, &str); 2] = [
    ("core::panicking::panic_bounds_check", "dwell_panic_on_index"),
    ("core::slice::index::slice_index_fail", "dwell_panic_on_range"),
];
/// A larger function, such as that for a bad index into a `str`, is not worth a copy at each use.
const MOST_INSTRUCTIONS: usize = 200;

/// Has the optimiser inline the functions that never return. What they would format is then dead, and need not be kept in
/// registers or on the stack.
pub fn inline(module: &Module) {
    let functions = module.functions();
    for &function in functions.iter().filter(|function| function.has_attribute("noreturn")) {
        let name = rust::demangle(&function.name());
        if let Some((_, replacement)) = REPLACEMENTS.iter().find(|(replaced, _)| *replaced == name) {
            let replacement = functions.iter().find(|other| other.name() == *replacement);
            if let Some(replacement) = replacement.filter(|other| other.signature() == function.signature()) {
                module.redirect(function, &replacement.name());
            }
        }
        if !function.is_declaration() && function.instructions().len() <= MOST_INSTRUCTIONS {
            always_inline(function);
        }
    }
}

fn always_inline(function: Value<'_>) {
    function.remove_attribute("noinline");
    function.add_attribute("alwaysinline");
    // rustc repeats the attribute at each call.
    for call in function.users().into_iter().filter(|user| user.callee() == Some(function)) {
        call.remove_attribute("noinline");
    }
}
