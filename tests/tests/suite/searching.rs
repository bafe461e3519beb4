//! The search example's answers are exact.

use anyhow::Result;
use search::{Element, Matrix, Neighbour, Searcher};

use crate::rig::{Rig, Test, assert_says};

pub const TESTS: &[Test] = crate::tests![
    search_matches_brute_force_for_any_shape_and_k,
    search_is_exact_when_the_nearest_rows_crowd_one_warp,
    search_over_the_whole_chip_matches_brute_force,
    search_orders_floats_by_their_distance,
    search_refuses_what_it_cannot_do_with_the_numbers,
];

fn start(rig: &Rig, base: &Matrix) -> Result<Searcher> {
    Searcher::start(&rig.device, base, drop)
}

fn check(rig: &Rig, base: &Matrix, query: &[u8], ks: &[usize]) -> Result<()> {
    let distance = |row: &[u8]| row.iter().zip(query).map(|(a, b)| u32::from(a.abs_diff(*b)).pow(2)).sum::<u32>();
    let mut all = Vec::from_iter(base.rows().map(distance).zip(0..));
    all.sort_unstable();
    let all = Vec::from_iter(all.into_iter().map(|(distance, row)| Neighbour { distance: distance.into(), row }));
    let mut searcher = start(rig, base)?;
    ks.iter().try_for_each(|&k| searcher.nearest(query, k).map(|found| assert_eq!(found, &all[..k.min(all.len())])))
}

/// Each shape is rows, columns, and the greatest value.
fn check_random(rig: &Rig, shapes: &[(usize, usize, u8)], ks: &[usize]) -> Result<()> {
    let mut rng = fastrand::Rng::with_seed(2);
    shapes.iter().try_for_each(|&(rows, width, greatest)| {
        let mut bytes = |len| (0..len).map(|_| rng.u8(..=greatest)).collect::<Vec<_>>();
        check(rig, &Matrix::new(Element::U8, width, bytes(rows * width))?, &bytes(width), ks)
    })
}

fn search_matches_brute_force_for_any_shape_and_k(rig: &Rig) -> Result<()> {
    let shapes = [(1, 1, 255), (5, 17, 255), (1500, 64, 16), (110, 2000, 255), (11_000, 3, 1), (700, 16, 0)];
    check_random(rig, &shapes, &[1, 10, 16, 17, 130])
}

/// The first bound then lets more rows through than there are slots for candidates.
fn search_is_exact_when_the_nearest_rows_crowd_one_warp(rig: &Rig) -> Result<()> {
    let bytes = (0..11_000).map(|row| if row % 768 < 32 { 100 - row / 128 } else { 200 } as u8).collect();
    check(rig, &Matrix::new(Element::U8, 1, bytes)?, &[0], &[2, 16, 40])
}

/// These spill into device memory, take several tiles, leave workers with no rows, and overflow a packet.
fn search_over_the_whole_chip_matches_brute_force(rig: &Rig) -> Result<()> {
    let scale = if rig.device.is_simulator() { 1 } else { 50 };
    let widest = Searcher::widest_row(&rig.device);
    let shapes =
        [(1201 * scale, 784, 255), (45_000 * scale, 3, 2), (8000 * scale, 40, 255), (7, 2001, 255), (2, widest, 255)];
    check_random(rig, &shapes, &[10, 35])?;
    check(rig, &Matrix::new(Element::U8, widest, vec![255; 12 * widest])?, &vec![0; widest], &[12])
}

fn search_orders_floats_by_their_distance(rig: &Rig) -> Result<()> {
    let mut rng = fastrand::Rng::with_seed(5);
    for (rows, width) in [(3, 1), (2000, 101), (300, 960)] {
        let mut floats = |len| Vec::from_iter((0..len).map(|_| rng.f32() * 2.0 - 1.0));
        let values = floats(rows * width);
        let query = floats(width);
        let distance = |row: &[f32]| row.iter().zip(&query).map(|(&a, &b)| (f64::from(a) - f64::from(b)).powi(2)).sum();
        let exact: Vec<f64> = values.chunks(width).map(distance).collect();
        let mut sorted = exact.clone();
        sorted.sort_by(f64::total_cmp);

        let mut searcher = start(rig, &Matrix::new(Element::F32, width, bytemuck::cast_slice(&values).to_vec())?)?;
        let found = searcher.nearest(bytemuck::cast_slice(&query), 20)?;
        assert!(found.len() == rows.min(20) && found.is_sorted_by(|a, b| a < b));
        for (Neighbour { distance, row }, expected) in found.iter().zip(sorted) {
            assert!([expected, exact[*row as usize]].iter().all(|other| (other / distance - 1.0).abs() < 1e-5));
        }
    }
    Ok(())
}

fn search_refuses_what_it_cannot_do_with_the_numbers(rig: &Rig) -> Result<()> {
    let start = |rows, width| start(rig, &Matrix::new(Element::U8, width, vec![0; rows * width])?);
    assert_says(start(1, 65_537).map(drop), &["65537 bytes", &Searcher::widest_row(&rig.device).to_string()]);
    assert_says(start(0, 8).map(drop), &["no rows"]);
    assert_says(start(1, 8)?.nearest(&[0; 9], 1), &["9 bytes", "has 8"]);
    Ok(())
}
