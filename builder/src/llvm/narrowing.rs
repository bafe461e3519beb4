//! Compares and multiplies 64-bit integers in 32 bits, where both are known to fit.
//!
//! An index is a `usize`, and a GPU takes two instructions and two registers for one. Only its low half reaches an on-chip
//! address, so once the comparisons are narrow, ptxas drops all that works out the high half. LLVM does not narrow them itself.

use anyhow::{Context, Result};

use super::builder::Builder;
use super::module::{Machine, Module};
use super::value::{Opcode, Type, Value};

const WIDE: Type = Type::Integer { bits: 64 };
const ON_CHIP: Type = Type::Pointer { address_space: 3 };
/// A function that takes a candidate's number, and for each operand whether it fits.
const PROBE: &str = "dwell_probe";
/// The passes that know values' ranges, from the branches that lead to them and from the trip counts of loops.
const ANALYSES: &str = "function(correlated-propagation,loop(indvars),instsimplify)";

/// It must come last, since the optimiser would widen them again.
pub fn narrow(module: &mut Module, machine: &Machine) -> Result<()> {
    let mut fitting = fitting(Module::parse(&module.bitcode())?, machine)?;
    let candidates = candidates(module);
    fitting.extend((0..candidates.len()).filter(|&number| candidates[number].arguments()[0].ty() == ON_CHIP));
    for instruction in fitting.into_iter().map(|number| candidates[number]) {
        let builder = Builder::before(instruction);
        for (place, operand) in instruction.arguments().into_iter().enumerate() {
            let half = builder.low_half(operand);
            // The back end turns a product of two widened values into one instruction.
            instruction
                .set_operand(place, if instruction.opcode() == Opcode::Multiply { builder.widen(half) } else { half });
        }
    }
    Ok(())
}

/// The comparisons and products of 64-bit integers, and the comparisons of on-chip addresses.
fn candidates(module: &Module) -> Vec<Value<'_>> {
    let is_wide = |operand: Value<'_>| !operand.is_vector() && [WIDE, ON_CHIP].contains(&operand.ty());
    let is_candidate =
        |one: &Value<'_>| matches!(one.opcode(), Opcode::Compare | Opcode::Multiply) && is_wide(one.arguments()[0]);
    module.instructions().filter(is_candidate).collect()
}

/// The numbers of the candidates whose integers fit. LLVM's C interface has no analyses, so this writes each question into a
/// copy of the module, and sees whether the optimiser turns it into `true`.
fn fitting(mut copy: Module, machine: &Machine) -> Result<Vec<usize>> {
    // The linker would drop a declaration that nothing uses.
    copy.define(&format!(
        "declare void @{PROBE}(i64, i1, i1) nounwind willreturn memory(inaccessiblemem: write)
        @{PROBE}_address = global ptr @{PROBE}"
    ))?;
    let probe = copy.functions().into_iter().find(|function| function.name() == PROBE).context("it has no probe")?;
    for (number, candidate) in (0..).zip(candidates(&copy)).filter(|(_, one)| one.arguments()[0].ty() == WIDE) {
        let builder = Builder::before(candidate);
        let limit = builder.constant(if candidate.is_signed_comparison() { 1 << 31 } else { 1 << 32 });
        let fits = candidate.arguments().into_iter().map(|operand| builder.is_below(operand, limit));
        builder.call(probe, [builder.constant(number)].into_iter().chain(fits));
    }
    copy.optimise(ANALYSES, machine)?;
    let answers = copy.instructions().filter(|one| one.callee().is_some_and(|callee| callee.name() == PROBE));
    let fits = |answer: Value<'_>| match Vec::from_iter(answer.arguments().into_iter().map(Value::constant))[..] {
        [Some(number), Some(1), Some(1)] => Some(number as usize),
        _ => None,
    };
    Ok(answers.filter_map(fits).collect())
}
