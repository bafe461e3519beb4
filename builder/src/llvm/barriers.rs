//! Drops the barrier before a collective, where no lane can have used an array since the last one.
//!
//! That barrier keeps a collective's writes from lanes that still read. When one collective follows another, the barrier that
//! ended the first has done that already.

use anyhow::Result;

use super::module::Module;
use super::paths::{self, QUESTIONS, is_call_of};
use super::value::{Opcode, Value};

/// The function through which `dwell-gpu` asks. It passes a barrier if the answer is true.
pub const QUESTION: &str = "__dwell_may_have_used_arrays";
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

/// Whether some path to an instruction has a use of an array, or the start of the function, after its last barrier.
fn follows_use(instruction: Value<'_>) -> bool {
    // After an earlier question there has been a barrier, or there was no need of one.
    let earlier = paths::earlier(instruction, |one| is_call_of(one, BARRIER) || is_call_of(one, QUESTION));
    earlier.is_none_or(|earlier| earlier.into_iter().any(may_use_array))
}

fn may_use_array(instruction: Value<'_>) -> bool {
    let arguments = instruction.arguments();
    match instruction.opcode() {
        Opcode::Load | Opcode::ReadModifyWrite | Opcode::CompareExchange => may_be_array(arguments[0]),
        Opcode::Store => may_be_array(arguments[1]),
        Opcode::Call if is_call_of(instruction, "llvm.") => {
            arguments.into_iter().any(|argument| argument.is_pointer() && may_be_array(argument))
        }
        Opcode::Call if is_call_of(instruction, QUESTIONS) => false,
        // PTX writes every address in brackets.
        Opcode::Call => instruction.assembly().is_none_or(|text| text.contains('[')),
        _ => false,
    }
}

/// False only if the pointer must be to the lane's stack or to the runtime's state.
fn may_be_array(pointer: Value<'_>) -> bool {
    !paths::is_private(pointer, |text| text.ends_with(RUNTIME_MARK))
}
