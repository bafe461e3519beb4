//! Reads Matrix Market files.
//!
//! The crates for this refuse what real files have: Fortran exponents, either triangle of a symmetric
//! matrix, repeated entries, and comments that are not UTF-8.

use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};

use crate::matrix::{Matrix, UNSUITABLE};

impl Matrix {
    /// Reads a real, integer or pattern matrix in coordinate or array form, gzipped or not.
    pub fn read(path: &Path) -> Result<Self> {
        let read = || {
            let mut bytes = std::fs::read(path)?;
            if bytes.starts_with(&[0x1f, 0x8b]) {
                let packed = std::mem::take(&mut bytes);
                flate2::read::MultiGzDecoder::new(&packed[..]).read_to_end(&mut bytes).context("it does not unzip")?;
            }
            parse(String::from_utf8_lossy(&bytes).trim_start_matches(['\u{feff}', ' ', '\r', '\n']))
        };
        read().with_context(|| format!("cannot use {}", path.display()))
    }
}

fn parse(text: &str) -> Result<Matrix> {
    let banner = text.lines().next().unwrap_or_default().to_lowercase();
    let ["matrixmarket", "matrix", form, field, symmetry] =
        banner.trim_start_matches('%').split_whitespace().collect::<Vec<_>>()[..]
    else {
        bail!("it does not start with `%%MatrixMarket matrix FORM FIELD SYMMETRY`");
    };
    ensure!(matches!(form, "coordinate" | "array"), "its form is `{form}`, not `coordinate` or `array`");
    ensure!(
        matches!(field, "real" | "double" | "integer" | "pattern"),
        "its entries are {field}, and solve takes real ones"
    );
    ensure!(matches!(symmetry, "general" | "symmetric" | "hermitian"), "{UNSUITABLE}: it is {symmetry}");
    let is_dense = form == "array";
    let is_half = symmetry != "general";

    let lines = text.lines().zip(1..).filter(|(line, _)| !line.trim_start().starts_with('%'));
    let mut words = lines.flat_map(|(line, number)| line.split_whitespace().map(move |word| (word, number)));
    let mut next = |what: &str, whole_up_to: Option<u32>| -> Result<f64> {
        let (word, line) = words.next().with_context(|| format!("it is truncated where {what} should be"))?;
        let value = word.replace(['d', 'D'], "e").parse().ok().filter(|value: &f64| value.is_finite());
        let fits =
            |value: &f64| whole_up_to.is_none_or(|most| value.fract() == 0.0 && (1.0..=most.into()).contains(value));
        let range = || whole_up_to.map(|most| format!(" from 1 to {most}")).unwrap_or_default();
        value.filter(fits).with_context(|| format!("line {line} has `{word}` where {what}{} should be", range()))
    };
    let n = next("a count of rows", Some(u32::MAX))? as u32;
    let width = next("a count of columns", Some(u32::MAX))? as u32;
    ensure!(n == width, "{UNSUITABLE}: it is {n} by {width}");

    let mut entries = Vec::new();
    if is_dense {
        for (row, column) in
            (0..n).flat_map(|column| (if is_half { column } else { 0 }..n).map(move |row| (row, column)))
        {
            entries.push((row, column, next("a finite number", None)?));
        }
    } else {
        for _ in 0..next("a count of entries", Some(u32::MAX))? as u32 {
            let row = next("a row", Some(n))? as u32 - 1;
            let column = next("a column", Some(n))? as u32 - 1;
            entries.push((row, column, if field == "pattern" { 1.0 } else { next("a finite number", None)? }));
        }
    }
    if let Some((_, line)) = words.next() {
        bail!("line {line} has more entries than the {} that it announces", entries.len());
    }
    // Some files that call themselves symmetric hold both triangles all the same.
    let side = |below: bool| {
        Vec::from_iter(
            entries.iter().filter(|e| e.0 != e.1 && (e.0 > e.1) == below).map(|e| (e.0.max(e.1), e.0.min(e.1))),
        )
    };
    let [mut below, mut above] = [side(true), side(false)];
    below.sort_unstable();
    above.sort_unstable();
    if is_half && below != above {
        entries.extend(Vec::from_iter(
            entries.iter().filter(|e| e.0 != e.1).map(|&(row, column, value)| (column, row, value)),
        ));
    }
    Matrix::new(n as usize, entries)
}
