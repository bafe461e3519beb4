//! Approximate and half-precision arithmetic, and the least of many keys.

use dwell_gpu::{Block, F16x8, F32x4, Slice, SliceMut, State, TopK, math};

#[derive(State)]
pub struct Numbers {
    top: TopK<32>,
}

#[dwell_gpu::service(lanes = 96)]
impl Numbers {
    fn init(block: &mut Block) -> Self {
        Self { top: TopK::new(block) }
    }

    pub fn functions(&self, x: f32) -> [f32; 4] {
        [math::exp(x), math::sigmoid(x), math::tanh(x), math::mul_add(x, x, -1.0)]
    }

    pub fn more_functions(&self, x: f32) -> [f32; 7] {
        [math::exp2(x), math::sin(x), math::cos(x), math::ln(x), math::log2(x), math::recip(x), math::rsqrt(x)]
    }

    /// `a` as half precision has it, and the products of `a` and `b` in half and in single precision.
    pub fn products(&self, a: [f32; 8], b: [f32; 8]) -> [[f32; 8]; 2] {
        let ([a0, a1], [b0, b1]): ([F32x4; 2], [F32x4; 2]) = (bytemuck::cast(a), bytemuck::cast(b));
        let half = F16x8::from(a).dot(b.into());
        let single = a0.dot(b0) + a1.dot(b1);
        [F16x8::from(a).into(), [half, single, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0]]
    }

    pub fn less_one(&self, x: i16) -> i16 {
        x.wrapping_sub(1)
    }

    pub fn times(&self, x: f64, by: f32) -> f64 {
        x * f64::from(by)
    }

    pub fn least(&mut self, block: &mut Block, keys: Slice<u64>, k: u32, mut out: SliceMut<u64>) {
        self.top.select(block, keys.len(), k as usize, |i| keys.get(i));
        block.update(&mut out, |place, _| self.top.get(place));
    }
}
