//! Mathematical functions. The answers are from the crate's tests of `sin`, `cbrt` and `fma`.

use core::hint::black_box;

use crate::record::Known;

shard! {
    Libm, "libm";

    known_sine_near_pi() => Known(libm::sin(opaque(0x4009_21fb_000f_d5dd)).to_bits() == 0x3ea5_0d15_ced1_a4a2);
    known_cube_root() => Known(libm::cbrt(opaque(0xf7f7_92b2_8f60_0000)).to_bits() == 0xd29c_e686_55d9_62f3);
    known_fma() => Known(libm::fma(black_box(f64::EPSILON - 1.0), f64::MIN, f64::MIN) == -3991680619069439e277);

    sqrt(a: f64) => libm::sqrt(a);
    cbrt(a: f64) => libm::cbrt(a);
    floor(a: f64) => libm::floor(a);
    ceil(a: f64) => libm::ceil(a);
    round(a: f64) => libm::round(a);
    rint(a: f64) => libm::rint(a);
    trunc(a: f64) => libm::trunc(a);
    exp(a: f64) => libm::exp(a);
    exp2(a: f64) => libm::exp2(a);
    expm1(a: f64) => libm::expm1(a);
    log(a: f64) => libm::log(a);
    log2(a: f64) => libm::log2(a);
    log1p(a: f64) => libm::log1p(a);
    sin(a: f64) => libm::sin(a);
    cos(a: f64) => libm::cos(a);
    tan(a: f64) => libm::tan(a);
    asin(a: f64) => libm::asin(a);
    atan(a: f64) => libm::atan(a);
    tanh(a: f64) => libm::tanh(a);
    erf(a: f64) => libm::erf(a);
    tgamma(a: f64) => libm::tgamma(a);
    pow(a: f64, b: f64) => libm::pow(a, b);
    atan2(a: f64, b: f64) => libm::atan2(a, b);
    hypot(a: f64, b: f64) => libm::hypot(a, b);
    fmod(a: f64, b: f64) => libm::fmod(a, b);
    remainder(a: f64, b: f64) => libm::remainder(a, b);
    fma(a: f64, b: f64, c: f64) => libm::fma(a, b, c);

    sqrtf(a: f32) => libm::sqrtf(a);
    floorf(a: f32) => libm::floorf(a);
    roundf(a: f32) => libm::roundf(a);
    expf(a: f32) => libm::expf(a);
    logf(a: f32) => libm::logf(a);
    sinf(a: f32) => libm::sinf(a);
    cosf(a: f32) => libm::cosf(a);
    tanhf(a: f32) => libm::tanhf(a);
    powf(a: f32, b: f32) => libm::powf(a, b);
    atan2f(a: f32, b: f32) => libm::atan2f(a, b);
    fmodf(a: f32, b: f32) => libm::fmodf(a, b);
    fmaf(a: f32, b: f32, c: f32) => libm::fmaf(a, b, c);
}

fn opaque(bits: u64) -> f64 {
    black_box(f64::from_bits(bits))
}
