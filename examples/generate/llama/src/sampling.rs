//! Choosing a token with one reduction: the greatest of the logits plus some noise is a sample of their softmax.

use dwell_gpu::math::{ln, recip};

/// A number that is greater for a higher score, and at the same score for an earlier token.
pub fn key(score: f32, token: u32) -> u64 {
    let ordered = if score.is_sign_negative() { !score.to_bits() } else { score.to_bits() | 1 << 31 };
    u64::from(ordered) << 32 | u64::from(!token)
}

pub fn token_of(key: u64) -> u32 {
    !key as u32
}

/// A hash in which each bit depends on all, with the constants of SplitMix64.
fn scramble(bits: u64) -> u64 {
    let bits = (bits ^ bits >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let bits = (bits ^ bits >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    bits ^ bits >> 31
}

/// A number of the Gumbel distribution, which does not depend on the worker that asks.
pub fn noise(seed: u64, position: u32, token: u32) -> f32 {
    let bits = scramble(scramble(!seed) ^ (u64::from(position) << 32 | u64::from(token)));
    let uniform = (((bits >> 32) as f32 + 0.5) * recip(u32::MAX as f32)).min(0.999_999);
    // The winners come from the smallest numbers, for which a series is more precise than the logarithm.
    let exponential = if uniform < 0.001 { uniform * (1.0 + 0.5 * uniform) } else { -ln(1.0 - uniform) };
    -ln(exponential)
}
