//! What the passes that answer `dwell-gpu`'s questions share: walking back along a function's paths, and tracing pointers.

use std::collections::BTreeSet;

use super::value::{Opcode, Value};

/// Starts the name of each function through which `dwell-gpu` asks the builder something. None touches memory.
pub const QUESTIONS: &str = "__dwell_";

pub fn is_call_of(instruction: Value<'_>, prefix: &str) -> bool {
    instruction.callee().is_some_and(|callee| callee.name().starts_with(prefix))
}

/// The instructions that can run before one, with none between that `ends_path`. It is `None` if a path leads back to the start
/// of the function.
pub fn earlier<'m>(instruction: Value<'m>, ends_path: impl Fn(Value<'m>) -> bool) -> Option<BTreeSet<Value<'m>>> {
    let mut seen = BTreeSet::new();
    let mut open = vec![instruction];
    while let Some(later) = open.pop() {
        let earlier = later.predecessors();
        if earlier.is_empty() {
            return None;
        }
        open.extend(earlier.into_iter().filter(|&one| !ends_path(one) && seen.insert(one)));
    }
    Some(seen)
}

/// Whether a pointer must be to the lane's stack, or be derived from an `asm!` whose text `is_known`.
pub fn is_private(pointer: Value<'_>, is_known: impl Fn(&str) -> bool) -> bool {
    let mut seen = BTreeSet::new();
    let mut open = vec![pointer];
    while let Some(pointer) = open.pop() {
        match pointer.opcode() {
            _ if !seen.insert(pointer) => {}
            Opcode::Offset | Opcode::AddressSpaceCast | Opcode::Phi | Opcode::Select => {
                open.extend(pointer.arguments().into_iter().filter(|from| from.is_pointer()));
            }
            Opcode::StackSlot => {}
            _ if pointer.assembly().is_some_and(|text| is_known(&text)) => {}
            _ => return false,
        }
    }
    true
}
