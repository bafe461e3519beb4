//! The benchmarks, which `cargo bench` and the report share.
#![cfg_attr(target_os = "cuda", no_std)]

#[cfg(not(target_os = "cuda"))]
pub mod attached;
#[cfg(not(target_os = "cuda"))]
pub mod buffers;
#[cfg(not(target_os = "cuda"))]
pub mod calls;
#[cfg(not(target_os = "cuda"))]
pub mod cases;
#[cfg(not(target_os = "cuda"))]
pub mod cpu;
#[cfg(not(target_os = "cuda"))]
pub mod figures;
pub mod fleet;
#[cfg(not(target_os = "cuda"))]
pub mod flows;
#[cfg(not(target_os = "cuda"))]
pub mod generating;
#[cfg(not(target_os = "cuda"))]
pub mod jobs;
#[cfg(not(target_os = "cuda"))]
pub mod leases;
pub mod mirror;
#[cfg(not(target_os = "cuda"))]
pub mod programs;
#[cfg(not(target_os = "cuda"))]
pub mod run;
#[cfg(not(target_os = "cuda"))]
pub mod setting;
#[cfg(not(target_os = "cuda"))]
pub mod throughput;
#[cfg(not(target_os = "cuda"))]
pub mod timing;
