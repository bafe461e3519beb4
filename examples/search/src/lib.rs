//! Exact nearest neighbours, with the rows held on chip.
//!
//! A row's *key* is its distance above its number, so keys order rows with ties broken.
#![cfg_attr(target_os = "cuda", no_std)]

mod collection;
#[cfg(not(target_os = "cuda"))]
mod files;
mod index;
#[cfg(not(target_os = "cuda"))]
mod matrix;
#[cfg(not(target_os = "cuda"))]
mod searcher;
mod shards;

pub use collection::Collection;
pub use index::Index;
#[cfg(not(target_os = "cuda"))]
pub use {
    matrix::{Element, Matrix},
    searcher::{Neighbour, Searcher},
};

/// The most neighbours that one request finds.
const PAGE: usize = 16;

/// The key, unless it is below `from`.
fn key(distance: u32, row: usize, from: u64) -> u64 {
    Some(u64::from(distance) << 32 | row as u64).filter(|&key| key >= from).unwrap_or(u64::MAX)
}
