//! The statements of a function's body.

use alloc::{string::String, vec::Vec};
use core::fmt;

/// An instruction, a declaration, a label, or a brace that opens or closes a scope.
///
/// Its text has single spaces, none after a comma, and ends with the statement's own `;` or `:`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Statement {
    pub(super) text: String,
    /// The `.loc` directives before it, each with its newline. Kept here, they do not come between it and its neighbour.
    pub(super) location: String,
}

/// A statement such as `@%p1 st.global.b32 [%rd1],%r2;`, taken apart.
#[derive(Clone, Copy, Debug)]
pub struct Instruction<'a> {
    /// The predicate with the space that follows it, such as `@%p1 `, or nothing.
    pub guard: &'a str,
    /// Such as `st.global.b32`.
    pub opcode: &'a str,
    operands: &'a str,
}

impl Statement {
    /// Its text.
    pub fn text(&self) -> &str {
        &self.text
    }

    /// Its parts, if it is an instruction.
    pub fn instruction(&self) -> Option<Instruction<'_>> {
        let code = self.text.strip_suffix(';').filter(|code| !code.starts_with('.'))?;
        let (guard, rest) = code.split_at(if code.starts_with('@') { code.find(' ')? + 1 } else { 0 });
        let (opcode, operands) = rest.split_at(rest.find([' ', '[', '(', '{']).unwrap_or(rest.len()));
        Some(Instruction { guard, opcode, operands: operands.trim() })
    }
}

impl fmt::Display for Statement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.location, self.text)
    }
}

impl<'a> Instruction<'a> {
    /// The opcode's first part, such as `st`.
    pub fn operation(&self) -> &'a str {
        self.opcode.split_once('.').map_or(self.opcode, |(operation, _)| operation)
    }

    /// The opcode's last part, which for most is a type such as `b32`.
    pub fn suffix(&self) -> &'a str {
        self.opcode.rsplit_once('.').map_or("", |(_, suffix)| suffix)
    }

    /// Its operands. A list in braces or brackets is one operand.
    pub fn operands(&self) -> Vec<&'a str> {
        let mut depth = 0;
        let separates = |c| {
            depth += i32::from(matches!(c, '(' | '{' | '[')) - i32::from(matches!(c, ')' | '}' | ']'));
            c == ',' && depth == 0
        };
        self.operands.split_terminator(separates).map(str::trim).collect()
    }

    /// The words of its operands.
    pub fn words(&self) -> impl Iterator<Item = &'a str> + use<'a> {
        super::words(self.operands)
    }
}
