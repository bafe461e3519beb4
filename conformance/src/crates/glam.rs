//! Small linear algebra. The answers are from the crate's tests of `Vec3` and `Mat3`.
//!
//! The features `scalar-math` and `libm` keep the host from using SIMD or its C library, which round differently.

use core::hint::black_box;

use glam::{DMat3, DVec3, I16Vec3, Mat3, Mat4, Quat, Vec3};

use crate::data::{Random, Settle, digest};
use crate::record::Known;

shard! {
    Glam, "glam";

    known_cross_products() => {
        let [x, y, z] = black_box(Vec3::AXES);
        Known(z.cross(x) == y && x.cross(y) == z)
    };
    known_determinants() => {
        let matrices = [Mat3::ZERO, Mat3::IDENTITY, Mat3::from_diagonal(Vec3::splat(2.0))];
        Known(black_box(matrices).map(|matrix| matrix.determinant()) == [0.0, 1.0, 8.0])
    };
    vectors(x: f32, y: f32, z: f32) => {
        let vector = Vec3::new(x, y, z);
        bits(vector.cross(Vec3::new(0.3, -2.0, 7.0)).normalize_or_zero().lerp(vector, 0.25).to_array())
    };
    inverse(seed: u64) => bits(Mat4::from_cols_array(&numbers(seed)).inverse().to_cols_array());
    rotations(seed: u64) => {
        let [x, y, z, angle, share] = numbers(seed);
        let turn = Quat::from_axis_angle(Vec3::new(x, y, z).normalize_or(Vec3::X), angle);
        bits((turn.slerp(Quat::from_rotation_y(x), share / 8.0) * Vec3::new(z, x, y)).to_array())
    };
    solve_in_doubles(seed: u64) => {
        let matrix = DMat3::from_cols_array(&numbers(seed).map(f64::from));
        (matrix.inverse() * DVec3::new(1.0, 2.0, 3.0)).length()
    };
    integer_vectors(x: i16, y: i16, z: i16) => {
        let vector = I16Vec3::new(x, y, z);
        digest(vector.saturating_sub(I16Vec3::new(z, x, y)).max(vector.wrapping_mul(vector)))
    };
}

/// Numbers between -8 and 8.
fn numbers<const N: usize>(seed: u64) -> [f32; N] {
    let mut random = Random(seed);
    core::array::from_fn(|_| random.word() as i32 as f32 / (1 << 28) as f32)
}

fn bits<const N: usize>(values: [f32; N]) -> u64 {
    digest(values.map(|value| value.settled().to_bits()))
}
