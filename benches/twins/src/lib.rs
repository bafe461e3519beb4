//! Twins: each is one algorithm, written plainly in safe Rust and competently in CUDA C. The ratio of their times is what
//! safety and the framework cost.
#![cfg_attr(target_os = "cuda", no_std)]

#[cfg(not(target_os = "cuda"))]
pub mod code;
#[cfg(not(target_os = "cuda"))]
pub mod decoding;
#[cfg(not(target_os = "cuda"))]
pub mod kernels;
#[cfg(not(target_os = "cuda"))]
pub mod partner;
pub mod services;
#[cfg(not(target_os = "cuda"))]
pub mod timing;
