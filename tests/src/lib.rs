//! Services for the suite and the benchmarks, and CUDA work that knows nothing of dwell.
#![cfg_attr(target_os = "cuda", no_std)]

#[cfg(not(target_os = "cuda"))]
pub mod foreign;
#[allow(missing_docs)]
pub mod services;
