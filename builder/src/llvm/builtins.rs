//! Calls to `compiler_builtins`, for what the NVPTX back end does wrongly or not at all.
//!
//! Other back ends emit these calls themselves, and a linker resolves them. NVPTX emits none, and rustc's link-time
//! optimisation leaves that crate out.

use std::collections::BTreeSet;

use anyhow::Result;
use object::read::archive::ArchiveFile;

use super::module::Module;
use super::value::{Opcode, Type, Value};

const WIDE: Type = Type::Integer { bits: 128 };

/// Replaces `%` on floats, which the back end expands to the inexact `a - trunc(a / b) * b`, so that
/// `1e10f32 % 360.0` gives -80. It also replaces casts between floats and 128-bit integers, which it cannot compile.
pub fn call_where_needed(module: &mut Module) {
    module.replace_by_calls(builtin);
}

/// The function that does what an instruction does, if the back end cannot.
pub fn builtin(instruction: Value<'_>) -> Option<String> {
    let opcode = match instruction.callee().map(Value::name) {
        // These are what `as` becomes. The builtins saturate in the same way.
        Some(name) if name.starts_with("llvm.fptosi.sat.") => Opcode::FloatToSigned,
        Some(name) if name.starts_with("llvm.fptoui.sat.") => Opcode::FloatToUnsigned,
        _ => instruction.opcode(),
    };
    let from = || instruction.arguments()[0].ty();
    let letter = |float| match float {
        Type::F32 => Some('s'),
        Type::F64 => Some('d'),
        _ => None,
    };
    Some(match (opcode, instruction.ty()) {
        _ if instruction.is_vector() => return None,
        (Opcode::FloatRemainder, Type::F32) => "fmodf".into(),
        (Opcode::FloatRemainder, Type::F64) => "fmod".into(),
        (Opcode::FloatToSigned, WIDE) => format!("__fix{}fti", letter(from())?),
        (Opcode::FloatToUnsigned, WIDE) => format!("__fixuns{}fti", letter(from())?),
        (Opcode::SignedToFloat, to) if from() == WIDE => format!("__floatti{}f", letter(to)?),
        (Opcode::UnsignedToFloat, to) if from() == WIDE => format!("__floatunti{}f", letter(to)?),
        _ => return None,
    })
}

/// Links the members of the crate's archive that define what the module lacks, such as `memcmp` for `==` on slices.
pub fn link(module: &mut Module, rlib: &[u8]) -> Result<()> {
    let archive = ArchiveFile::parse(rlib)?;
    let symbols: Vec<_> = archive.symbols()?.into_iter().flatten().collect::<Result<_, _>>()?;
    let names = |module: &Module, declared: bool| {
        let all = module.functions().into_iter().chain(module.variables());
        BTreeSet::from_iter(all.filter(|value| value.is_declaration() == declared).map(Value::name))
    };
    let own = names(module, false);
    let mut linked = BTreeSet::new();
    loop {
        let missing = names(module, true);
        let mut wanted = symbols.iter().filter(|symbol| missing.contains(&*String::from_utf8_lossy(symbol.name())));
        let Some(symbol) = wanted.find(|symbol| linked.insert(symbol.offset().0)) else { break };
        module.link(archive.member(symbol.offset())?.data(rlib)?)?;
    }
    for value in module.functions().into_iter().chain(module.variables()) {
        if !value.is_declaration() && !own.contains(&value.name()) {
            value.make_private();
        }
    }
    Ok(())
}
