//! Sharing a matrix's rows out among lanes, so that a long row holds up no other.

use bytemuck::Zeroable;
use dwell_gpu::WARP;

use crate::Matrix;
use crate::service::{DEPTH, Entry, Strip};

/// The matrix's entries, row by row.
pub fn entries(matrix: &Matrix) -> Vec<Entry> {
    let row = |row: usize| {
        let diagonal = matrix.get(row, row);
        let entry = move |at: usize| Entry { value: matrix.values[at] / diagonal, column: matrix.columns[at].into() };
        (matrix.starts[row] as usize..matrix.starts[row + 1] as usize).map(entry)
    };
    (0..matrix.rows()).flat_map(row).collect()
}

/// A strip for each lane. Rows get as many lanes as they need, up to a warp, and those of one width keep their order.
pub fn of(matrix: &Matrix, all_entries: &[Entry]) -> Vec<Strip> {
    let entries = |row: usize| matrix.starts[row] as usize..matrix.starts[row + 1] as usize;
    let width = |row: usize| entries(row).len().div_ceil(DEPTH).next_power_of_two().min(WARP);
    let mut rows = Vec::from_iter(0..matrix.rows());
    rows.sort_by_key(|&row| width(row));

    let mut strips = Vec::new();
    for alike in rows.chunk_by(|&a, &b| width(a) == width(b)) {
        let width = width(alike[0]);
        let blank = Strip { width: width as u32, ..Strip::zeroed() };
        for &row in alike {
            let all = entries(row);
            let rest = all.len().saturating_sub(DEPTH * width).div_ceil(width);
            let rest_of = |lane: usize| (all.start + DEPTH * width + lane * rest).min(all.end) as u32;
            strips.extend((0..width).map(|lane| {
                // Neighbouring lanes take neighbouring entries, whose columns tend to share a line of the cache.
                let entry = |k: usize| Some(all.start + k * width + lane).filter(|at| all.contains(at));
                Strip {
                    values: std::array::from_fn(|k| entry(k).map_or(0.0, |at| all_entries[at].value)),
                    columns: std::array::from_fn(|k| entry(k).map_or(row as u32, |at| matrix.columns[at])),
                    diagonal: if lane == 0 { matrix.get(row, row) } else { 0.0 },
                    row: row as u32,
                    rest: [rest_of(lane), rest_of(lane + 1)],
                    ..blank
                }
            }));
        }
        strips.resize(strips.len().next_multiple_of(WARP), blank);
    }
    strips
}
