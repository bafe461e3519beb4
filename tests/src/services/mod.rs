//! One file for each thing that the suite puts to work.

pub mod astray;
pub mod collectives;
pub mod counter;
pub mod crew;
pub mod deep;
pub mod described;
pub mod echo;
pub mod gated;
pub mod generic;
pub mod ledger;
pub mod limiter;
pub mod numbers;
pub mod raw;
pub mod store;
pub mod stored;
pub mod stream;
pub mod tally;
pub mod team;
pub mod tiles;
pub mod timed;
pub mod unruly;
pub mod vault;
pub mod views;
pub mod witness;
