//! What a handler works with: the block and its warps, arrays, and the state that survives a hand-off.

pub mod array;
pub mod block;
pub mod cells;
pub mod index;
pub mod loops;
pub mod number;
pub mod packed;
pub mod per_lane;
pub mod stages;
pub mod state;
pub mod target;
pub mod tile;
pub mod top_k;
pub mod warp;
