//! Rows of bytes or of floats.

use anyhow::{Result, bail, ensure};

/// The type of a matrix's elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Element {
    /// Bytes, whose distances are exact.
    U8,
    /// Finite floats, in the machine's byte order.
    F32,
}

impl Element {
    pub(crate) fn bytes(self) -> usize {
        if self == Self::U8 { 1 } else { 4 }
    }
}

/// Rows of equal width.
#[derive(Clone, Debug)]
pub struct Matrix {
    element: Element,
    width: usize,
    bytes: Vec<u8>,
    converted_from: Option<&'static str>,
}

impl Matrix {
    /// Cuts the elements in `bytes` into rows of `width`.
    pub fn new(element: Element, width: usize, bytes: Vec<u8>) -> Result<Self> {
        ensure!(width > 0, "the rows have no columns");
        let is_whole = width.checked_mul(element.bytes()).is_some_and(|row| bytes.len().is_multiple_of(row));
        ensure!(is_whole, "{} bytes do not make rows of {width}", bytes.len());
        let mut floats = bytes.as_chunks().0.iter().map(|float| f32::from_ne_bytes(*float)).zip(0..);
        if element == Element::F32
            && let Some((value, at)) = floats.find(|(value, _)| !value.is_finite())
        {
            bail!("row {} has {value} in column {}, so it has no distance", at / width, at % width);
        }
        Ok(Self { element, width, bytes, converted_from: None })
    }

    pub(crate) fn converted(self, from: &'static str) -> Self {
        Self { converted_from: Some(from), ..self }
    }

    /// The type that its file had, if that was `f16` or `f64` and has become `f32`.
    pub fn converted_from(&self) -> Option<&str> {
        self.converted_from
    }

    /// The same values as floats.
    #[must_use]
    pub fn into_floats(self) -> Self {
        if self.element == Element::F32 {
            return self;
        }
        let floats: Vec<_> = self.bytes.iter().map(|&byte| f32::from(byte).to_ne_bytes()).collect();
        Self { element: Element::F32, bytes: floats.into_flattened(), ..self }
    }

    /// The type of its elements.
    pub fn element(&self) -> Element {
        self.element
    }

    /// The elements in a row.
    pub fn width(&self) -> usize {
        self.width
    }

    /// Each row's bytes, in order.
    pub fn rows(&self) -> impl ExactSizeIterator<Item = &[u8]> + Clone {
        self.bytes.chunks(self.width * self.element.bytes())
    }
}
