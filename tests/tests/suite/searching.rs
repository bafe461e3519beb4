//! The search example's answers are exact.

use anyhow::Result;
use search::{Matrix, Neighbour, Searcher};

use crate::rig::{Rig, Test, assert_says};

pub const TESTS: &[Test] = crate::tests![
    search_matches_brute_force_for_any_shape_and_k,
    search_is_exact_when_the_nearest_rows_crowd_one_warp,
    search_refuses_rows_that_do_not_fit_with_the_numbers,
];

fn check(rig: &Rig, base: &Matrix, query: &[u8], ks: &[usize]) -> Result<()> {
    let distance = |row: &[u8]| row.iter().zip(query).map(|(a, b)| u32::from(a.abs_diff(*b)).pow(2)).sum();
    let mut all: Vec<_> =
        base.rows().zip(0..).map(|(bytes, row)| Neighbour { distance: distance(bytes), row }).collect();
    all.sort();
    let mut searcher = Searcher::start(&rig.device, base)?;
    ks.iter().try_for_each(|&k| searcher.nearest(query, k).map(|found| assert_eq!(found, &all[..k.min(all.len())])))
}

fn search_matches_brute_force_for_any_shape_and_k(rig: &Rig) -> Result<()> {
    let mut rng = fastrand::Rng::with_seed(2);
    for (rows, width, values) in
        [(1, 1, 255), (5, 17, 255), (1500, 64, 16), (110, 2032, 255), (11_000, 3, 1), (700, 16, 0)]
    {
        let mut bytes = |len| (0..len).map(|_| rng.u8(..=values)).collect::<Vec<_>>();
        check(rig, &Matrix::new(width, bytes(rows * width))?, &bytes(width), &[1, 10, 16, 17, 130])?;
    }
    Ok(())
}

/// The first bound then lets more rows through than there are slots for candidates.
fn search_is_exact_when_the_nearest_rows_crowd_one_warp(rig: &Rig) -> Result<()> {
    let bytes = (0..11_000).map(|row| if row % 1024 < 32 { 100 - row / 128 } else { 200 } as u8).collect();
    check(rig, &Matrix::new(1, bytes)?, &[0], &[2, 16, 40])
}

fn search_refuses_rows_that_do_not_fit_with_the_numbers(rig: &Rig) -> Result<()> {
    let start = |rows, width| Searcher::start(&rig.device, &Matrix::new(width, vec![0; rows * width])?).map(drop);
    assert_says(start(4000, 64), &["4000 rows of 64 need 272000 bytes on chip"]);
    assert_says(start(1, 2033), &["2033 columns", "2032"]);
    assert_says(start(0, 8), &["no rows"]);
    Ok(())
}
