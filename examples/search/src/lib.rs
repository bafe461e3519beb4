//! Exact nearest neighbours, with the rows held on chip.
#![cfg_attr(target_os = "cuda", no_std)]

#[cfg(not(target_os = "cuda"))]
mod matrix;
#[cfg(not(target_os = "cuda"))]
mod searcher;
mod service;

#[cfg(not(target_os = "cuda"))]
pub use {matrix::Matrix, searcher::Neighbour, searcher::Searcher};
