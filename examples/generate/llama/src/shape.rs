//! The sizes that the host and the device share.

use bytemuck::{Pod, Zeroable};

/// The numbers in a chunk of weights.
pub const CHUNK: u32 = 8;

/// A model's sizes.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Shape {
    /// Its layers.
    pub layers: u32,
    /// The width of the residual stream.
    pub hidden: u32,
    /// The width inside each feed-forward network.
    pub inner: u32,
    /// The heads of queries.
    pub heads: u32,
    /// The heads of keys and values, each of which serves some neighbouring heads of queries.
    pub kv_heads: u32,
    /// The width of a head.
    pub head_width: u32,
    /// The tokens that it knows.
    pub vocabulary: u32,
    /// What each norm adds to its mean square.
    pub epsilon: f32,
}

impl Shape {
    /// The width of all the queries.
    pub fn queries(self) -> usize {
        (self.heads * self.head_width) as usize
    }

    /// The width of all the keys and values of one position in one layer.
    pub fn entry(self) -> usize {
        (2 * self.kv_heads * self.head_width) as usize
    }

    /// The queries, keys and values together.
    pub fn qkv(self) -> usize {
        self.queries() + self.entry()
    }
}

/// How a worker uses its on-chip memory: the length of each of its arrays, and its stages.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Plan {
    pub(crate) input: u32,
    pub(crate) gathered: u32,
    pub(crate) sums: u32,
    pub(crate) entries: u32,
    /// The most workers that share one head's attention.
    pub(crate) splits: u32,
    pub(crate) piece_len: u32,
    pub(crate) stages: u32,
}
