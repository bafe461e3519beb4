//! Drops the barrier before a collective, where no lane can have used an array since the last one.
//!
//! That barrier keeps a collective's writes from lanes that still read. When one collective follows another, the barrier that
//! ended the first has done that already.

use std::collections::BTreeSet;

use anyhow::Result;

use super::module::Module;
use super::value::{Opcode, Value};

/// The function through which `dwell-gpu` asks. It passes a barrier if the answer is true.
pub const QUESTION: &str = "__dwell_may_have_used_arrays";
/// The function that gives the target, which is still to be defined.
const TARGET: &str = "__dwell_sm";
const BARRIER: &str = "llvm.nvvm.barrier.cta.sync";
/// Ends the `asm!` that gives the address of the runtime's own state on chip, which holds no array.
const RUNTIME_MARK: &str = "// runtime";

/// Answers each question. It must follow inlining, since a call counts as a use.
pub fn answer(module: &mut Module) -> Result<()> {
    let name = |answer: bool| format!("{QUESTION}_{answer}");
    module.replace_by_calls(|instruction| is_call_of(instruction, QUESTION).then(|| name(follows_use(instruction))));
    let definition = |answer| format!("define i1 @{}() alwaysinline {{ ret i1 {answer} }}\n", name(answer));
    module.define_private(&[false, true].map(definition).concat())
}

fn is_call_of(instruction: Value<'_>, prefix: &str) -> bool {
    instruction.callee().is_some_and(|callee| callee.name().starts_with(prefix))
}

/// Whether some path to an instruction has a use of an array, or the start of the function, after its last barrier.
fn follows_use(instruction: Value<'_>) -> bool {
    let mut seen = BTreeSet::new();
    let mut open = vec![instruction];
    while let Some(later) = open.pop() {
        let earlier = later.predecessors();
        if earlier.is_empty() {
            return true;
        }
        // After an earlier question there has been a barrier, or there was no need of one.
        for one in earlier.into_iter().filter(|&one| !is_call_of(one, BARRIER) && !is_call_of(one, QUESTION)) {
            if may_use_array(one) {
                return true;
            }
            open.extend(seen.insert(one).then_some(one));
        }
    }
    false
}

fn may_use_array(instruction: Value<'_>) -> bool {
    let arguments = instruction.arguments();
    match instruction.opcode() {
        Opcode::Load | Opcode::ReadModifyWrite | Opcode::CompareExchange => may_be_array(arguments[0]),
        Opcode::Store => may_be_array(arguments[1]),
        Opcode::Call if is_call_of(instruction, "llvm.") => {
            arguments.into_iter().any(|argument| argument.is_pointer() && may_be_array(argument))
        }
        Opcode::Call if is_call_of(instruction, TARGET) => false,
        // PTX writes every address in brackets.
        Opcode::Call => instruction.assembly().is_none_or(|text| text.contains('[')),
        _ => false,
    }
}

/// False only if the pointer must be to the lane's stack or to the runtime's state.
fn may_be_array(pointer: Value<'_>) -> bool {
    let mut seen = BTreeSet::new();
    let mut open = vec![pointer];
    while let Some(pointer) = open.pop() {
        match pointer.opcode() {
            _ if !seen.insert(pointer) => {}
            Opcode::Offset | Opcode::AddressSpaceCast | Opcode::Phi | Opcode::Select => {
                open.extend(pointer.arguments().into_iter().filter(|from| from.is_pointer()));
            }
            Opcode::StackSlot => {}
            _ if pointer.assembly().is_some_and(|text| text.ends_with(RUNTIME_MARK)) => {}
            _ => return true,
        }
    }
    false
}
