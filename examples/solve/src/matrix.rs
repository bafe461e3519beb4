//! Square sparse matrices, in compressed rows.

use anyhow::{Result, bail, ensure};

/// A square matrix that is symmetric and has a positive diagonal.
pub struct Matrix {
    pub(crate) starts: Vec<u32>,
    pub(crate) columns: Vec<u32>,
    pub(crate) values: Vec<f64>,
}

/// The start of the message for any matrix that conjugate gradient cannot solve.
pub(crate) const UNSUITABLE: &str = "the matrix is not symmetric positive definite";

impl Matrix {
    /// Makes one from `(row, column, value)` entries, counted from 0 and below `n`. Repeated entries add up.
    pub(crate) fn new(n: usize, mut entries: Vec<(u32, u32, f64)>) -> Result<Self> {
        ensure!(n > 0, "the matrix has no rows");
        ensure!(n <= entries.len(), "{UNSUITABLE}: it has {n} rows and only {} entries", entries.len());
        ensure!(entries.len() < u32::MAX as usize / 2, "the matrix has {} entries, which is too many", entries.len());
        entries.sort_by_key(|&(row, column, _)| (row, column));
        let mut matrix = Self { starts: vec![0; n + 1], columns: Vec::new(), values: Vec::new() };
        for same in entries.chunk_by(|a, b| (a.0, a.1) == (b.0, b.1)) {
            matrix.starts[same[0].0 as usize + 1] += 1;
            matrix.columns.push(same[0].1);
            matrix.values.push(same.iter().map(|entry| entry.2).sum());
        }
        (0..n).for_each(|row| matrix.starts[row + 1] += matrix.starts[row]);
        matrix.check().map(|()| matrix)
    }

    /// The five-point Laplacian of a square grid.
    pub fn poisson(side: u16) -> Result<Self> {
        let side = u32::from(side);
        ensure!(side <= 8192, "a side of {side} is too large; the most is 8192");
        let row = |i: u32| {
            let near = [
                (!i.is_multiple_of(side), i.wrapping_sub(1)),
                (i % side + 1 < side, i + 1),
                (i >= side, i.wrapping_sub(side)),
                (i + side < side * side, i + side),
            ];
            near.into_iter().filter(|(exists, _)| *exists).map(move |(_, j)| (i, j, -1.0)).chain([(i, i, 4.0)])
        };
        Self::new((side * side) as usize, (0..side * side).flat_map(row).collect())
    }

    /// The number of rows.
    pub fn rows(&self) -> usize {
        self.starts.len() - 1
    }

    /// The product with a vector.
    pub fn times(&self, x: &[f64]) -> Vec<f64> {
        (0..self.rows()).map(|row| self.row(row).map(|(column, value)| value * x[column]).sum()).collect()
    }

    /// A row's entries, as columns and values.
    #[inline]
    pub fn row(&self, row: usize) -> impl Iterator<Item = (usize, f64)> {
        let range = self.starts[row] as usize..self.starts[row + 1] as usize;
        self.columns[range.clone()].iter().map(|&column| column as usize).zip(self.values[range].iter().copied())
    }

    /// One entry.
    pub fn get(&self, row: usize, column: usize) -> f64 {
        let start = self.starts[row] as usize;
        let end = self.starts[row + 1] as usize;
        self.columns[start..end].binary_search(&(column as u32)).map_or(0.0, |at| self.values[start + at])
    }

    fn check(&self) -> Result<()> {
        if let Some(row) = (0..self.rows()).find(|&row| self.get(row, row) <= 0.0) {
            bail!("{UNSUITABLE}: its diagonal has {} in row {}", self.get(row, row), row + 1);
        }
        for (row, (column, value)) in (0..self.rows()).flat_map(|row| self.row(row).map(move |entry| (row, entry))) {
            let mirror = self.get(column, row);
            let scale = self.get(row, row).sqrt() * self.get(column, column).sqrt();
            let i = row + 1;
            let j = column + 1;
            // Files often hold the two halves rounded apart.
            ensure!(
                (value - mirror).abs() <= 1e-12 * scale,
                "{UNSUITABLE}: ({i}, {j}) is {value} and ({j}, {i}) is {mirror}"
            );
        }
        Ok(())
    }
}
