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

/// The matrices. Each layer has the first four, in this order.
pub mod matrix {
    /// Gives the queries, keys and values. Rows that rotate together are neighbours.
    pub const QKV: u32 = 0;
    /// Takes attention's result.
    pub const OUTPUT: u32 = 1;
    /// The feed-forward network's `gate` and `up`, whose rows alternate.
    pub const INNER: u32 = 2;
    pub const DOWN: u32 = 3;
    pub const LOGITS: u32 = 4;
}

/// One worker's rows of one matrix. They lie in *tiles* of equal height, of which the last is filled up with zeros.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C, align(16))]
pub struct Share {
    /// The chunks in a row.
    pub(crate) columns: u32,
    /// The rows in a tile, which are a multiple of four.
    pub(crate) height: u32,
    /// The lanes that share each four of those.
    pub(crate) ways: u32,
    /// 2¹⁶ over a quarter of the height, rounded up, which divides a lane's number by that.
    pub(crate) reciprocal: u32,
    pub(crate) tiles: u32,
    /// The groups of four rows that are shared out among all the workers, and this one's.
    pub(crate) groups: u32,
    pub(crate) first: u32,
    pub(crate) end: u32,
}

/// What one worker has, and how it uses its on-chip memory.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Plan {
    pub(crate) shares: [Share; 5],
    pub(crate) shape: Shape,
    /// Where its tape starts and ends among the weights.
    pub(crate) tape: [u64; 2],
    /// The first of the layers whose new keys and values it adds to the cache, and the end of those.
    pub(crate) layers: [u32; 2],
    /// The lengths of its arrays.
    pub(crate) input: u32,
    pub(crate) gathered: u32,
    pub(crate) sums: u32,
    pub(crate) entries: u32,
    pub(crate) piece_len: u32,
    pub(crate) stages: u32,
    /// The most workers that share one head's attention.
    pub(crate) splits: u32,
    pub(crate) _padding: [u32; 3],
}
