//! Untyped memory: where it comes from, who has it on loan, and copies to and from it.

mod allocation;
pub mod copy;
mod range;

pub use self::allocation::Allocation;
pub use self::range::{BufferAccess, Loan, Memory};
