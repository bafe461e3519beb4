//! An LSTM whose weights and state stay on one block, in registers and on chip.
#![cfg_attr(target_os = "cuda", no_std)]

#[cfg(not(target_os = "cuda"))]
mod model;
#[cfg(not(target_os = "cuda"))]
mod runner;
mod service;

#[cfg(not(target_os = "cuda"))]
pub use {
    model::{Affine, Layer, Model},
    runner::Runner,
};
