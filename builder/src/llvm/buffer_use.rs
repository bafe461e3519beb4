//! Tells `dwell-gpu` whether a flow or a child can have read or written a buffer, so that it fences only if so.
//!
//! A fence takes half a microsecond, and most flows write nothing themselves.

use anyhow::Result;

use super::module::Module;
use super::paths::{self, QUESTIONS, is_call_of};
use super::value::{Opcode, Type, Value};

/// The function through which `dwell-gpu` asks.
pub const QUESTION: &str = "__dwell_buffer_use";
/// The function that marks the place after which uses count.
pub const MARK: &str = "__dwell_count_buffer_use";
/// Starts the `asm!` that gives an address on chip.
const ON_CHIP: &str = "cvta.shared.u64";
/// LLVM's number for on-chip memory.
const ON_CHIP_SPACE: u32 = 3;

/// In an `asm!`, it says that any write is to the runtime's own memory.
const WRITES_NO_BUFFER: &str = "// writes no buffer";

/// The answers, numbered as `dwell-gpu` numbers them.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Use {
    None,
    Read,
    Written,
}

/// Answers each question. It must follow inlining, since a call counts as a write.
pub fn answer(module: &mut Module) -> Result<()> {
    let name = |answer: Use| format!("{QUESTION}_{}", answer as u32);
    module.replace_by_calls(|instruction| is_call_of(instruction, QUESTION).then(|| name(since_mark(instruction))));
    let definition = |answer| format!("define i32 @{}() alwaysinline {{ ret i32 {} }}\n", name(answer), answer as u32);
    let answers = [Use::None, Use::Read, Use::Written].map(definition).concat();
    module.define_private(&format!("{answers}define void @{MARK}() alwaysinline {{ ret void }}"))
}

fn since_mark(question: Value<'_>) -> Use {
    let earlier = paths::earlier(question, |one| is_call_of(one, MARK));
    earlier.map_or(Use::Written, |earlier| earlier.into_iter().map(use_by).fold(Use::None, Use::max))
}

fn use_by(instruction: Value<'_>) -> Use {
    let arguments = instruction.arguments();
    let through = |pointer: Value<'_>, kind| {
        let is_on_chip = pointer.ty() == Type::Pointer { address_space: ON_CHIP_SPACE };
        let is_buffer =
            pointer.is_pointer() && !is_on_chip && !paths::is_private(pointer, |text| text.starts_with(ON_CHIP));
        if is_buffer { kind } else { Use::None }
    };
    let is_any_of = |prefixes: &[&str]| prefixes.iter().any(|prefix| is_call_of(instruction, prefix));
    match instruction.opcode() {
        Opcode::Load => through(arguments[0], Use::Read),
        Opcode::Store => through(arguments[1], Use::Written),
        Opcode::ReadModifyWrite | Opcode::CompareExchange => through(arguments[0], Use::Written),
        Opcode::Call if is_any_of(&["llvm.memcpy.", "llvm.memmove."]) => {
            through(arguments[0], Use::Written).max(through(arguments[1], Use::Read))
        }
        Opcode::Call if is_any_of(&["llvm.assume", QUESTIONS]) => Use::None,
        Opcode::Call if is_any_of(&["llvm."]) => {
            arguments.into_iter().map(|argument| through(argument, Use::Written)).fold(Use::None, Use::max)
        }
        Opcode::Call => instruction.assembly().map_or(Use::Written, |text| use_by_assembly(&text)),
        _ => Use::None,
    }
}

/// PTX writes every address in brackets.
fn use_by_assembly(text: &str) -> Use {
    let of_statement = |statement: &str| match statement.trim_start() {
        _ if text.contains(WRITES_NO_BUFFER) => Use::Read,
        statement if statement.contains("call") => Use::Written,
        statement if !statement.contains('[') => Use::None,
        statement if statement.starts_with("ld") || statement.starts_with("cp.async.cg.shared") => Use::Read,
        _ => Use::Written,
    };
    text.split(';').map(of_statement).fold(Use::None, Use::max)
}
