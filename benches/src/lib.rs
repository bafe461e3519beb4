//! The benchmark cases, shared by `cargo bench` and the report.
#![cfg_attr(target_os = "cuda", no_std)]

#[cfg(not(target_os = "cuda"))]
pub mod buffers;
#[cfg(not(target_os = "cuda"))]
pub mod calls;
#[cfg(not(target_os = "cuda"))]
pub mod cpu;
pub mod fleet;
#[cfg(not(target_os = "cuda"))]
pub mod flows;
#[cfg(not(target_os = "cuda"))]
pub mod jobs;
#[cfg(not(target_os = "cuda"))]
pub mod leases;
#[cfg(not(target_os = "cuda"))]
pub mod throughput;
#[cfg(not(target_os = "cuda"))]
pub mod timing;
