//! Where in the Rust source a piece of IR comes from, by its debug information.

use std::collections::{BTreeSet, VecDeque};
use std::fmt;

use super::api::{Handle, call};
use super::value::{Value, list, text};

/// A line of a Rust function.
pub struct Place {
    /// The function's path, such as `scores::Scores::scale`.
    pub function: String,
    /// The crate that defines the function.
    pub krate: String,
    pub file: String,
    pub line: u32,
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "`{}` at {}:{}", self.function, self.file, self.line)
    }
}

/// Where a function is defined. Those of `core` that are not generic have no debug information.
pub fn definition(function: Value<'_>) -> Option<Place> {
    assert!(function.is_function());
    // SAFETY: it is a function, and its subprogram is a scope.
    unsafe {
        let scope = call!(LLVMGetSubprogram(function.handle()));
        (!scope.is_null()).then(|| place(function.context(), scope, call!(LLVMDISubprogramGetLine(scope))))
    }
}

/// An instruction's line, and then the line of each call through which it was inlined.
pub fn frames(instruction: Value<'_>) -> Vec<Place> {
    assert!(instruction.is_instruction());
    // SAFETY: it is an instruction, and each location has a scope.
    unsafe {
        let first = call!(LLVMInstructionGetDebugLoc(instruction.handle()));
        let locations = list(first, |at| call!(LLVMDILocationGetInlinedAt(at)));
        let context = instruction.context();
        locations
            .map(|at| place(context, call!(LLVMDILocationGetScope(at)), call!(LLVMDILocationGetLine(at))))
            .collect()
    }
}

/// Gives an instruction the first of its [`frames`] that is a line of the crate `krate`.
pub fn attribute_to(krate: &str, instruction: Value<'_>) {
    let depth = frames(instruction).iter().position(|frame| frame.krate == krate && frame.line > 0);
    // SAFETY: `frames` has checked that it is an instruction, and each of its locations is one in the same function.
    unsafe {
        let first = call!(LLVMInstructionGetDebugLoc(instruction.handle()));
        let mut locations = list(first, |at| call!(LLVMDILocationGetInlinedAt(at)));
        if let Some(location) = depth.and_then(|depth| locations.nth(depth)) {
            call!(LLVMInstructionSetDebugLoc(instruction.handle(), location));
        }
    }
}

/// The nearest line of the crate `krate` that leads to a value: its own line, or that of a use of it or of the
/// function that it is in. Failing that, the nearest line of any crate.
pub fn nearest_in(krate: &str, value: Value<'_>) -> Option<Place> {
    let mut open = VecDeque::from([value]);
    let mut seen = BTreeSet::new();
    let mut nearest = None;
    while let Some(value) = open.pop_front() {
        let Some(function) = value.function() else {
            open.extend(value.users().into_iter().filter(|&user| seen.insert(user)));
            continue;
        };
        // The optimiser gives line 0 to an instruction that it has merged from several.
        for frame in frames(value).into_iter().filter(|frame| frame.line > 0) {
            if frame.krate == krate {
                return Some(frame);
            }
            nearest.get_or_insert(frame);
        }
        open.extend(seen.insert(function).then_some(function));
    }
    nearest
}

/// `scope` must be a block or a subprogram of this context.
unsafe fn place(context: Handle, scope: Handle, line: u32) -> Place {
    // The C interface has no accessors for these operands of a scope.
    const PARENT: u32 = 1;
    const NAME: u32 = 2;
    const SYMBOL: u32 = 3;
    // SAFETY: a scope is a node, each operand is checked against the count, and any value can be asked for its string.
    unsafe {
        let operand = |node: Handle, index: u32| match index < call!(LLVMGetNumOperands(node)) as u32 {
            true => call!(LLVMGetOperand(node, index)),
            false => std::ptr::null_mut(),
        };
        let string = |node: Handle, index| {
            let mut len = 0;
            let value = operand(node, index);
            (!value.is_null()).then(|| text(call!(LLVMGetMDString(value, &mut len)), len as usize))
        };
        // Blocks, then the function, then its modules, and last the crate.
        let parent = |node| call!(LLVMIsAMDNode(operand(node, PARENT)));
        let scopes = Vec::from_iter(list(call!(LLVMMetadataAsValue(context, scope)), parent));
        let function = scopes.iter().find_map(|&node| string(node, SYMBOL).or_else(|| string(node, NAME)));
        let mut len = 0;
        Place {
            function: crate::rust::demangle(&function.unwrap_or_default()),
            krate: scopes.last().and_then(|&root| string(root, NAME)).unwrap_or_default(),
            file: text(call!(LLVMDIFileGetFilename(call!(LLVMDIScopeGetFile(scope)), &mut len)), len as usize),
            line,
        }
    }
}
