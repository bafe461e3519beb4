//! Approximate arithmetic keeps to its stated errors, and `TopK` agrees with sorting.

use anyhow::Result;
use dwell_tests::services::numbers::Numbers;

use crate::rig::{Rig, Test, assert_says};

pub const TESTS: &[Test] = crate::tests![
    fast_functions_are_within_their_stated_errors,
    logarithms_roots_and_sines_are_within_their_stated_errors,
    half_precision_rounds_to_nearest_and_multiplies_closely,
    top_k_matches_sorting,
];

fn fast_functions_are_within_their_stated_errors(rig: &Rig) -> Result<()> {
    let numbers = rig.device.start::<Numbers>()?;
    let inputs = Vec::from_iter((-8700..8800).map(|i| i as f32 / 100.0));
    for (&x, [exp, sigmoid, tanh, fused]) in inputs.iter().zip(numbers.map().functions(&inputs)?) {
        let [wide, exp, sigmoid, tanh] = [x, exp, sigmoid, tanh].map(f64::from);
        assert!((exp / wide.exp() - 1.0).abs() < 1e-5 && (sigmoid - 1.0 / (1.0 + (-wide).exp())).abs() < 1e-6, "{x}");
        assert!((tanh - wide.tanh()).abs() < 1e-6 && fused == x.mul_add(x, -1.0), "{x}");
    }
    assert_eq!(numbers.functions(-1e30)?[..3], [0.0, 0.0, -1.0]);
    assert_eq!(numbers.functions(1e30)?[..3], [f32::INFINITY, 1.0, 1.0]);
    Ok(())
}

fn logarithms_roots_and_sines_are_within_their_stated_errors(rig: &Rig) -> Result<()> {
    let numbers = rig.device.start::<Numbers>()?;
    let magnitudes = (-3000..3000).map(|i| 1.0273f32.powi(i));
    let inputs = Vec::from_iter((-12_000..12_000).map(|i| i as f32 / 997.0).chain(magnitudes));
    for (&x, results) in inputs.iter().zip(numbers.map().more_functions(&inputs)?) {
        let x = f64::from(x);
        let [exp2, sin, cos, ln, log2, recip, rsqrt] = results.map(f64::from);
        let is_close = |found: f64, exact: f64, least: f64| (found - exact).abs() < 1e-6 * exact.abs().max(least);
        assert!(x.abs() > 125.0 || is_close(exp2, x.exp2(), 0.0), "{x}");
        assert!((sin - x.sin()).abs().max((cos - x.cos()).abs()) < 1e-6 + 2e-7 * x.abs(), "{x}");
        assert!(x == 0.0 || is_close(recip, x.recip(), 0.0), "{x}");
        assert!(x <= 0.0 || is_close(ln, x.ln(), 1.0) && is_close(log2, x.log2(), 1.0), "{x}");
        assert!(x <= 0.0 || is_close(rsqrt, x.sqrt().recip(), 0.0), "{x}");
    }
    assert_eq!(numbers.more_functions(0.0)?[3..], [f32::NEG_INFINITY, f32::NEG_INFINITY, f32::INFINITY, f32::INFINITY]);
    assert_eq!(numbers.more_functions(-1.0)?.map(f32::is_nan), [false, false, false, true, true, false, true]);
    Ok(())
}

fn half_precision_rounds_to_nearest_and_multiplies_closely(rig: &Rig) -> Result<()> {
    let numbers = rig.device.start::<Numbers>()?;
    let mut rng = fastrand::Rng::with_seed(6);
    let [rounded, _] = numbers.products([2049.0, 2051.0, -0.1, 65504.0, 65520.0, 6e-8, 2e-8, 1.0], [0.0; 8])?;
    assert_eq!(rounded, [2048.0, 2052.0, -1638.0 / 16384.0, 65504.0, f32::INFINITY, 2f32.powi(-24), 0.0, 1.0]);
    for _ in 0..200 {
        let [a, b]: [[f32; 8]; 2] = [(); 2].map(|()| std::array::from_fn(|_| rng.f32() * 2.0 - 1.0));
        let [_, [half, single, ..]] = numbers.products(a, b)?;
        let exact = (0..8).map(|i| a[i] * b[i]).sum::<f32>();
        assert!((half - exact).abs() < 5e-3 && (single - exact).abs() < 1e-6, "{half} {single} {exact}");
    }
    Ok(())
}

fn top_k_matches_sorting(rig: &Rig) -> Result<()> {
    let numbers = rig.device.start::<Numbers>()?;
    let mut out = rig.device.mapped(32)?;
    for (len, k) in [(0, 3), (5, 0), (5, 32), (256, 32), (257, 32), (5000, 1), (5000, 3), (5000, 32)] {
        let mut keys =
            Vec::from_iter((0..len).map(|i| if i % 7 == 6 { u64::MAX } else { fastrand::u64(..) << 16 | i }));
        numbers.least(&rig.device.upload(&keys)?, k as u32, &mut out)?;
        keys.sort_unstable();
        keys.truncate(k);
        keys.resize(32, u64::MAX);
        assert_eq!(out.as_slice()?, keys);
    }
    assert_says(numbers.least(&rig.device.zeroed(5000)?, 3, &mut out), &["must differ"]);
    Ok(())
}
