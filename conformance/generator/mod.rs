//! Random programs in safe Rust, and their reductions. `build.rs` and the binary share this module.
//!
//! No program can panic or loop for long: divisors are constants or checked, indices are reduced, and loops are bounded.

mod expressions;
mod operators;
mod recipe;
mod statements;
#[cfg(test)]
mod tests;
mod tree;
mod types;

pub use recipe::{Recipe, next_round, smallest};

/// How many programs to build.
pub const COUNT_VARIABLE: &str = "DWELL_CONFORMANCE_PROGRAMS";
/// Which series of programs to build.
pub const SEED_VARIABLE: &str = "DWELL_CONFORMANCE_SEED";
/// The absolute path of a file with a program's name on each line, to build instead of a series.
pub const LIST_VARIABLE: &str = "DWELL_CONFORMANCE_LIST";

/// The first `count` programs of a series. Series of up to a million programs do not overlap.
pub fn series(seed: u32, count: u32) -> impl Iterator<Item = Recipe> {
    (0..count).map(move |i| Recipe::whole(u64::from(seed) * 1_000_000 + u64::from(i)))
}
