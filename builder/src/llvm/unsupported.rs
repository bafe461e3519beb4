//! Refuses, at the user's own line, what the back end cannot compile or the driver cannot link.

use anyhow::{Result, bail};

use super::module::Module;
use super::source;
use super::value::{Opcode, Type, Value};
use crate::symbols;

/// The intrinsics for which other targets call the C library.
const LIBRARY_INTRINSICS: [&str; 19] = [
    "sin", "cos", "tan", "asin", "acos", "atan", "atan2", "sinh", "cosh", "tanh", "sincos", "exp", "exp2", "exp10",
    "log", "log2", "log10", "pow", "powi",
];

/// `krate` is the user's crate. The module must be optimised, so that only code which can run is left.
pub fn refuse(module: &Module, krate: &str) -> Result<()> {
    let symbols = module.functions().into_iter().chain(module.variables()).filter(|value| !value.users().is_empty());
    let of_symbols = symbols.filter_map(|symbol| Some((symbol, symbol_problem(symbol)?)));
    let of_instructions = module.instructions().filter_map(|one| Some((one, instruction_problem(one)?.into())));
    let Some((value, problem)) = of_symbols.chain(of_instructions).next() else { return Ok(()) };
    match source::nearest_in(krate, value) {
        Some(place) => bail!("{place} {problem}"),
        None => bail!("it {problem}"),
    }
}

fn symbol_problem(symbol: Value<'_>) -> Option<String> {
    let name = symbol.name();
    if let Some(intrinsic) = name.strip_prefix("llvm.") {
        let stem = intrinsic.split('.').next().unwrap_or_default();
        LIBRARY_INTRINSICS.contains(&stem).then(|| symbols::undefined(stem))
    } else {
        (symbol.is_declaration() && !symbols::is_linked_by_host(&name)).then(|| symbols::undefined(&name))
    }
}

fn instruction_problem(instruction: Value<'_>) -> Option<&'static str> {
    if instruction.ty() == Type::F128 {
        Some("uses `f128`, which the GPU does not have")
    } else if instruction.opcode() == Opcode::FloatRemainder {
        Some("uses `%` on a type for which the GPU has no exact remainder; use `f32` or `f64`")
    } else {
        None
    }
}
