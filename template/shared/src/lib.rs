//! The types that host and device share.
#![no_std]

use bytemuck::{Pod, Zeroable};
use dwell_gpu::Describe;

/// What the histogram holds. A type that travels is `Pod`, so it has one layout on both sides.
#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable, Describe)]
#[repr(C)]
pub struct Summary {
    /// How many bytes have been recorded.
    pub total: u32,
    /// How many of the 256 values were among them.
    pub distinct: u32,
}
