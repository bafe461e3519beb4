//! Untyped memory: where it comes from, who has it on loan, and copies to and from it.

mod allocation;
pub mod copy;
mod range;
mod shared;

pub use self::allocation::Allocation;
pub use self::range::{BufferAccess, Loan, Memory};
pub use self::shared::{PinnedMapping, memory_file};
