//! The host's side: pads rows to whole chunks, and asks for a page of neighbours at a time.

use anyhow::{Result, ensure};
use dwell::{Client, Device, Options};
use dwell_gpu::U8x16;

use crate::Matrix;
use crate::service::{Index, PAGE};

const CHUNK: usize = size_of::<U8x16>();
/// What a request holds beside the other arguments of `nearest`.
const MAX_WIDTH: usize = 2032;

/// A row, and its squared Euclidean distance from the query.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Neighbour {
    /// The squared distance.
    pub distance: u32,
    /// The row's number, from 0.
    pub row: u32,
}

/// Rows on a device, ready for queries.
pub struct Searcher {
    index: Client<Index>,
    rows: usize,
    width: usize,
    query: Vec<U8x16>,
    found: Vec<Neighbour>,
}

impl Searcher {
    /// Starts the service and moves `base` onto the chip.
    pub fn start(device: &Device, base: &Matrix) -> Result<Self> {
        let (rows, width) = (base.rows().len(), base.width());
        ensure!(rows > 0, "there are no rows to search");
        ensure!(width <= MAX_WIDTH, "the rows have {width} columns, and search takes {MAX_WIDTH} at most");
        let needed = rows * width.next_multiple_of(CHUNK) + (rows * size_of::<u32>()).next_multiple_of(CHUNK);
        let room = device.spare_on_chip::<Index>();
        ensure!(needed <= room, "{rows} rows of {width} need {needed} bytes on chip, and {device} has {room} for them");

        let index = device.start_with::<Index>(Options::new().spare_on_chip(needed))?;
        index.load(&device.upload(&base.rows().flat_map(chunks).collect::<Vec<_>>())?, rows as u32)?;
        Ok(Self { index, rows, width, query: Vec::new(), found: Vec::new() })
    }

    /// The `k` nearest rows, or all if there are fewer. Ties go to the lower row.
    pub fn nearest(&mut self, query: &[u8], k: usize) -> Result<&[Neighbour]> {
        ensure!(query.len() == self.width, "the query has {} columns and the rows have {}", query.len(), self.width);
        self.query.clear();
        self.query.extend(chunks(query));
        self.found.clear();
        let mut from = 0;
        while let wanted @ 1.. = (k.min(self.rows) - self.found.len()).min(PAGE) {
            let keys = &self.index.nearest(from, wanted as u32, &self.query)?[..wanted];
            self.found.extend(keys.iter().map(|&key| Neighbour { distance: (key >> 32) as u32, row: key as u32 }));
            from = keys[wanted - 1] + 1;
        }
        Ok(&self.found)
    }
}

/// Zeros pad the last chunk, and add nothing to a distance.
fn chunks(row: &[u8]) -> impl Iterator<Item = U8x16> {
    row.chunks(CHUNK).map(|part| {
        let mut chunk = [0; CHUNK];
        chunk[..part.len()].copy_from_slice(part);
        chunk.into()
    })
}
