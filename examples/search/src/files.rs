//! Reading a matrix from `.npy`, `.fvecs` and IDX files, gzipped or not.

use std::fs::File;
use std::io::{BufRead, BufReader, ErrorKind, Read};
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use flate2::bufread::MultiGzDecoder;
use half::f16;
use npyz::{NpyHeader, Order};

use crate::{Element, Matrix};

impl Matrix {
    /// Reads a file. An `.fvecs` file is known by its name, and the others by their first bytes.
    pub fn read(path: &Path) -> Result<Self> {
        let open = || Self::read_from(path, File::open(path)?);
        open().with_context(|| format!("cannot read {}", path.display()))
    }

    /// As `read`, from the file's contents.
    pub fn read_from(path: &Path, file: impl Read) -> Result<Self> {
        let mut file = BufReader::with_capacity(1 << 20, file);
        let mut file: Box<dyn BufRead> = match file.fill_buf()? {
            [0x1f, 0x8b, 8, ..] => Box::new(BufReader::new(MultiGzDecoder::new(file))),
            _ => Box::new(file),
        };
        let is_fvecs = path.to_string_lossy().trim_end_matches(".gz").ends_with(".fvecs");
        let matrix = match file.fill_buf()? {
            [] => bail!("it is empty"),
            [0x93, b'N', b'U', b'M', ..] => npy(&mut file),
            _ if is_fvecs => fvecs(&mut file),
            [0, 0, 8..=14, ..] => idx(&mut file),
            _ => bail!("it is not a .npy or IDX file, and its name does not end in .fvecs"),
        }?;
        // This also has a gzipped file's checksum checked.
        ensure!(file.fill_buf()?.is_empty(), "it has more data than its header says");
        Ok(matrix)
    }
}

/// Adds up to `count` bytes, and says whether they were all there. A header's count may be a lie, so
/// it reserves nothing.
fn append(file: &mut dyn BufRead, count: usize, bytes: &mut Vec<u8>) -> Result<bool> {
    match file.take(count as u64).read_to_end(bytes) {
        Err(error) if error.kind() == ErrorKind::UnexpectedEof => Ok(false),
        read => Ok(read? == count),
    }
}

/// The type of a file's elements.
#[derive(Clone, Copy)]
enum Stored {
    U8,
    F16,
    F32,
    F64,
}

impl Stored {
    fn bytes(self) -> usize {
        match self {
            Self::U8 => 1,
            Self::F16 => 2,
            Self::F32 => 4,
            Self::F64 => 8,
        }
    }

    /// Makes a matrix of elements in the machine's byte order. Floats of any size become `f32`.
    fn matrix(self, width: usize, bytes: Vec<u8>) -> Result<Matrix> {
        let (name, floats): (_, Vec<f32>) = match self {
            Self::U8 => return Matrix::new(Element::U8, width, bytes),
            Self::F32 => return Matrix::new(Element::F32, width, bytes),
            Self::F16 => ("f16", bytes.as_chunks().0.iter().map(|half| f16::from_ne_bytes(*half).to_f32()).collect()),
            Self::F64 => {
                let doubles = bytes.as_chunks().0.iter().map(|double| f64::from_ne_bytes(*double));
                let is_too_large = |double: f64| double.is_finite() && (double as f32).is_infinite();
                if let Some((at, double)) = doubles.clone().enumerate().find(|&(_, double)| is_too_large(double)) {
                    bail!("row {} has {double:e} in column {}, which is too large for f32", at / width, at % width);
                }
                ("f64", doubles.map(|double| double as f32).collect())
            }
        };
        Ok(Matrix::new(Element::F32, width, bytemuck::cast_slice(&floats).to_vec())?.converted(name))
    }
}

/// The elements of `rows` rows, in the machine's byte order.
fn body(file: &mut dyn BufRead, element: Stored, [rows, width]: [usize; 2], big_endian: bool) -> Result<Vec<u8>> {
    let count = rows.checked_mul(width).and_then(|count| count.checked_mul(element.bytes()));
    let count = count.with_context(|| format!("its shape, {rows} × {width}, is larger than any file"))?;
    let mut bytes = Vec::new();
    let is_whole = append(file, count, &mut bytes)?;
    ensure!(is_whole, "it is truncated: it has {} of {rows} × {width} elements", bytes.len() / element.bytes());
    if big_endian {
        bytes.chunks_mut(element.bytes()).for_each(<[u8]>::reverse);
    }
    Ok(bytes)
}

/// An array with one axis is one row.
fn npy(file: &mut dyn BufRead) -> Result<Matrix> {
    let header = NpyHeader::from_reader(&mut *file).map_err(|error| match error.kind() {
        ErrorKind::UnexpectedEof => anyhow!("it is truncated inside its header"),
        _ => anyhow!("it is not a valid .npy file: {error}"),
    })?;
    let [rows, width] = match *header.shape() {
        [rows, width] => [rows as usize, width as usize],
        [width] => [1, width as usize],
        ref shape => bail!("its shape is {shape:?}, and search takes rows by columns"),
    };
    let ty = header.dtype().descr();
    let element = match ty.get(2..) {
        Some("u1'") => Stored::U8,
        Some("f2'") => Stored::F16,
        Some("f4'") => Stored::F32,
        Some("f8'") => Stored::F64,
        _ => bail!("its element type is {ty}, and search takes u8, f16, f32 or f64"),
    };
    let mut bytes = body(file, element, [rows, width], ty.starts_with("'>"))?;
    let size = element.bytes();
    if header.order() == Order::Fortran {
        let from = |at: usize| (at / size % width * rows + at / size / width) * size + at % size;
        bytes = (0..bytes.len()).map(|at| bytes[from(at)]).collect();
    }
    element.matrix(width, bytes)
}

/// The axes after the first make a row, as an image's pixels do.
fn idx(file: &mut dyn BufRead) -> Result<Matrix> {
    let mut header = Vec::new();
    let is_whole = append(file, 4, &mut header)? && append(file, 4 * usize::from(header[3]), &mut header)?;
    ensure!(is_whole, "it is truncated inside its header");
    let element = match header[2] {
        0x08 => Stored::U8,
        0x0d => Stored::F32,
        0x0e => Stored::F64,
        code => bail!("its IDX element type is {code:#04x}, and search takes u8 (0x08), f32 (0x0d) or f64 (0x0e)"),
    };
    let shape = Vec::from_iter(header[4..].as_chunks().0.iter().map(|axis| u32::from_be_bytes(*axis) as usize));
    let [rows, _, ..] = shape[..] else { bail!("its shape is {shape:?}, as that of labels is; search takes rows") };
    let width = shape[1..].iter().fold(1usize, |width, &axis| width.saturating_mul(axis));
    element.matrix(width, body(file, element, [rows, width], true)?)
}

/// Each row is its width, then its floats.
fn fvecs(file: &mut dyn BufRead) -> Result<Matrix> {
    let mut width = None;
    let mut bytes = Vec::new();
    let mut head = Vec::new();
    let mut row = 0;
    while !file.fill_buf()?.is_empty() {
        head.clear();
        ensure!(append(file, 4, &mut head)?, "it is truncated in row {row}");
        let own = bytemuck::pod_read_unaligned::<i32>(&head);
        let first = *width.get_or_insert(own);
        ensure!(own > 0, "row {row} says that it has {own} columns");
        ensure!(own == first, "row {row} has {own} columns, and the first has {first}");
        ensure!(append(file, 4 * own as usize, &mut bytes)?, "it is truncated in row {row}");
        row += 1;
    }
    Matrix::new(Element::F32, width.unwrap_or_default() as usize, bytes)
}
