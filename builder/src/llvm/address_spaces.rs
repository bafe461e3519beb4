//! Works out which pointers are on chip, on the stack or in global memory, so that their accesses can say so.

use std::collections::BTreeSet;

use anyhow::Result;

use super::builder::Builder;
use super::module::{Machine, Module};
use super::value::{Opcode, Value};

/// Acts on `dwell-gpu`'s hint about which pointers are on chip. The back end runs the same pass, but without the
/// dominator tree that it needs to trust a hint.
const PASS: &str = "function(require<domtree>,infer-address-spaces)";

/// Runs LLVM's pass, and leaves the module fit for the back end's run of it.
///
/// That pass gives no space to a choice among pointers that are only numbers, as the variants of an enum can be. It then
/// crashes where such a choice meets a real pointer. So one of the numbers is hidden from it.
pub fn infer(module: &mut Module, machine: &Machine) -> Result<()> {
    for function in module.functions() {
        let instructions = function.instructions();
        for &choice in instructions.iter().filter(|&&one| derives_pointer(one)) {
            let operands = choice.arguments();
            if let Some(place) = operands.iter().position(|&operand| operand.is_pointer() && operand.is_plain_number())
                && has_only_numbers(choice)
            {
                choice.set_operand(place, Builder::before(instructions[0]).freeze(operands[place]));
            }
        }
    }
    module.optimise(PASS, machine)
}

fn derives_pointer(value: Value<'_>) -> bool {
    matches!(value.opcode(), Opcode::Select | Opcode::Phi | Opcode::Offset) && value.is_pointer()
}

/// Whether every pointer that a value can be derived from is a number.
fn has_only_numbers(value: Value<'_>) -> bool {
    let mut seen = BTreeSet::new();
    let mut open = vec![value];
    while let Some(value) = open.pop() {
        if derives_pointer(value) {
            open.extend(value.arguments().into_iter().filter(|&from| from.is_pointer() && seen.insert(from)));
        } else if !value.is_plain_number() {
            return false;
        }
    }
    true
}
