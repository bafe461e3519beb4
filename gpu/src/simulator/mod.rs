//! The simulator: a GPU's blocks, lanes and bus, on the CPU.
//!
//! Each lane is a coroutine, and all the lanes of a service take turns on one thread. The simulator knows nothing of the
//! code that they run, so that code is the same as on a GPU.

mod arithmetic;
pub mod bus;
mod check;
pub mod instructions;
pub mod machine;
mod panics;
mod races;
mod stacks;
mod state;
mod teams;
mod turns;
