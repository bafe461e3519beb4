//! Types that one instruction loads, with arithmetic on all their parts at once.

use bytemuck::{Pod, Zeroable};

use crate::hardware;

/// Sixteen bytes. Its alignment makes reading one a single access.
///
/// ```
/// use dwell_gpu::U8x16;
///
/// let (a, b) = (U8x16::from([3; 16]), U8x16::from([5; 16]));
/// assert_eq!((a.dot(b), a.squared_distance(b)), (240, 64));
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C, align(16))]
pub struct U8x16([u32; 4]);

impl U8x16 {
    /// The sum of the products of matching bytes.
    #[inline(always)]
    pub fn dot(self, other: Self) -> u32 {
        (0..4).fold(0, |sum, i| hardware::dot4(self.0[i], other.0[i], sum))
    }

    /// The sum of the squared differences of matching bytes.
    #[inline(always)]
    pub fn squared_distance(self, other: Self) -> u32 {
        let difference = Self(core::array::from_fn(|i| hardware::abs_diff4(self.0[i], other.0[i])));
        difference.dot(difference)
    }
}

impl From<[u8; 16]> for U8x16 {
    #[inline(always)]
    fn from(bytes: [u8; 16]) -> Self {
        bytemuck::cast(bytes)
    }
}

impl From<U8x16> for [u8; 16] {
    #[inline(always)]
    fn from(packed: U8x16) -> Self {
        bytemuck::cast(packed)
    }
}
