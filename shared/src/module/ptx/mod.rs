//! PTX as a list of functions and variables. The builder repairs code in this form, and the host cuts one
//! service's code out of a module with it.

mod calls;
mod parse;
mod prune;
mod statement;

use alloc::{string::String, vec::Vec};
use core::fmt;

pub use calls::CallGraph;
pub use statement::{Instruction, Statement};

/// The `u32` variable through which the host tells a recursive service how much stack it may use below its
/// kernel's own frame. Only a service that checks its stack has it.
pub const STACK_BYTES_SYMBOL: &str = "dwell_stack_bytes";

/// A PTX file.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Ptx {
    /// In the file's order. PTX wants each name declared before it is used.
    pub items: Vec<Item>,
}

/// A function, a variable, a declaration of either, or a directive such as `.target`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Item {
    /// Its symbol, which is empty for a directive.
    pub name: String,
    /// All of it but a function's body.
    pub head: String,
    /// The body of a function's definition, without the outer braces.
    pub body: Option<Vec<Statement>>,
}

impl Ptx {
    /// The functions that have a body, kernels included.
    pub fn functions(&self) -> impl Iterator<Item = &Item> {
        self.items.iter().filter(|item| item.body.is_some())
    }

    /// Whether anything has this name.
    pub fn declares(&self, name: &str) -> bool {
        self.items.iter().any(|item| item.name == name)
    }

    /// The rest of the first directive that starts with `keyword`, such as `sm_80` for `.target`.
    pub fn directive(&self, keyword: &str) -> Option<&str> {
        self.items.iter().find_map(|item| item.head.strip_prefix(keyword)).map(str::trim)
    }

    /// Adds declarations after the file's opening directives, and so before any code that uses them.
    pub fn declare(&mut self, declarations: &str) {
        let start = self.items.iter().take_while(|item| item.name.is_empty()).count();
        self.items.splice(start..start, Self::parse(declarations).items);
    }
}

impl Item {
    /// Whether the host launches it.
    pub fn is_kernel(&self) -> bool {
        self.has_word(".entry")
    }

    /// Whether another file must define it.
    pub fn is_external(&self) -> bool {
        self.head.starts_with(".extern")
    }

    /// Whether its head has this word, such as `.shared`, before any parameters or initial value.
    pub fn has_word(&self, word: &str) -> bool {
        self.head.split(['(', '=']).take(1).flat_map(str::split_whitespace).any(|own| own == word)
    }

    /// The instructions of its body.
    pub fn instructions(&self) -> impl Iterator<Item = Instruction<'_>> {
        self.body.iter().flatten().filter_map(Statement::instruction)
    }
}

/// One statement to a line, with no comments. Parsing the text gives the same file again.
impl fmt::Display for Ptx {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for item in &self.items {
            writeln!(f, "{}", item.head)?;
            if let Some(body) = &item.body {
                writeln!(f, "{{")?;
                body.iter().try_for_each(|statement| writeln!(f, "{statement}"))?;
                writeln!(f, "}}")?;
            }
        }
        Ok(())
    }
}

/// The words of `text`: opcodes, directives, registers, symbols and numbers.
pub fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !(c.is_alphanumeric() || matches!(c, '_' | '$' | '%' | '.'))).filter(|word| !word.is_empty())
}
