//! What `cargo dwell` shares with the repository's tasks. It is no public interface.
#![doc(hidden)]
#![allow(missing_docs)]

pub mod assembler;
pub mod project;
pub mod slow_lines;
pub mod sources;
