//! Rows of bytes, and reading them from `.npy` files.

use std::fs::File;
use std::io::{BufReader, ErrorKind};
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use npyz::{NpyFile, Order};

/// Rows of equal width.
#[derive(Clone, Debug)]
pub struct Matrix {
    width: usize,
    bytes: Vec<u8>,
}

impl Matrix {
    /// Cuts `bytes` into rows of `width`.
    pub fn new(width: usize, bytes: Vec<u8>) -> Result<Self> {
        ensure!(width > 0, "the rows have no columns");
        ensure!(bytes.len().is_multiple_of(width), "{} bytes do not make rows of {width}", bytes.len());
        Ok(Self { width, bytes })
    }

    /// Reads a `u8` array in C or Fortran order. One with a single axis is one row.
    pub fn read(path: &Path) -> Result<Self> {
        Self::read_npy(path).with_context(|| format!("cannot read {}", path.display()))
    }

    fn read_npy(path: &Path) -> Result<Self> {
        let file = NpyFile::new(BufReader::new(File::open(path)?)).map_err(|error| match error.kind() {
            ErrorKind::UnexpectedEof => anyhow!("it is truncated inside its header"),
            _ => anyhow!("it is not a valid .npy file: {error}"),
        })?;
        let (rows, width) = match *file.shape() {
            [rows, width] => (rows as usize, width as usize),
            [width] => (1, width as usize),
            ref shape => bail!("its shape is {shape:?}, and search takes rows by columns"),
        };
        ensure!(rows.checked_mul(width).is_some(), "its shape, {rows} × {width}, is larger than any file");
        let (order, ty) = (file.order(), file.dtype().descr());
        let Ok(values) = file.data::<u8>() else {
            bail!("its element type is {ty}, and search takes u8 ('|u1')");
        };
        let mut bytes = Vec::new();
        for value in values {
            match value {
                Err(error) if error.kind() == ErrorKind::UnexpectedEof => {
                    bail!("it is truncated: it has {} of {rows} × {width} bytes", bytes.len())
                }
                value => bytes.push(value?),
            }
        }
        if order == Order::Fortran {
            bytes = (0..bytes.len()).map(|i| bytes[i % width * rows + i / width]).collect();
        }
        Self::new(width, bytes)
    }

    /// The bytes in a row.
    pub fn width(&self) -> usize {
        self.width
    }

    /// The rows, in order.
    pub fn rows(&self) -> impl ExactSizeIterator<Item = &[u8]> + Clone {
        self.bytes.chunks(self.width)
    }
}
