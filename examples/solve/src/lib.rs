//! Jacobi-preconditioned conjugate gradient, with the whole loop on the device.
#![cfg_attr(target_os = "cuda", no_std)]

#[cfg(not(target_os = "cuda"))]
mod market;
#[cfg(not(target_os = "cuda"))]
mod matrix;
#[cfg(not(target_os = "cuda"))]
mod problem;
mod service;
#[cfg(not(target_os = "cuda"))]
mod strips;

pub use service::{Entry, Pair, Progress, Solver, Strip};
#[cfg(not(target_os = "cuda"))]
pub use {matrix::Matrix, problem::Problem, problem::Solution};
