//! The host's side: picks a service, pads rows to whole chunks, and asks for a page of neighbours at a time.

use anyhow::{Context, Result, ensure};
use dwell::{Buffer, Cells, Client, Device, Options};
use dwell_gpu::U8x16;

use crate::index::Index;
use crate::shards::{Page, Shape, Shards, tile_rows};
use crate::{Element, Matrix, PAGE};

const CHUNK: usize = size_of::<U8x16>();
/// The chunks that a packet holds beside the other arguments of either `nearest`.
const INLINE: usize = 125;
/// The most bytes in a row. The distance between two such rows of bytes fits 32 bits.
const WIDEST: usize = 1 << 16;
/// Chunks in one upload, and in a worker's least share.
const PIECE: usize = 1 << 20;
const SHARE: usize = 1 << 11;

/// A row, and its distance from the query.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub struct Neighbour {
    /// The squared Euclidean distance.
    pub distance: f64,
    /// The row's number, from 0.
    pub row: u32,
}

/// Rows on a device, ready for queries.
pub struct Searcher {
    service: Service,
    element: Element,
    rows: usize,
    row_bytes: usize,
    query: Vec<U8x16>,
    found: Vec<Neighbour>,
}

enum Service {
    OneBlock(Client<Index>),
    WholeChip(WholeChip),
}

struct WholeChip {
    shards: Client<Shards>,
    chunks: Buffer<U8x16>,
    long_query: Buffer<U8x16>,
    tiles: u32,
    /// The workers' keys, and the host's copy of each one's least.
    found: Cells<u64>,
    heads: Vec<u64>,
    /// Room for the keys that may be among the least.
    candidates: Vec<u64>,
}

impl Searcher {
    /// The most bytes in a row. The query must fit on chip.
    pub fn widest_row(device: &Device) -> usize {
        WIDEST.min(device.spare_on_chip::<Shards>() / CHUNK * CHUNK)
    }

    /// Starts a service and moves `base` to the device. `progress` hears of each further number of rows.
    pub fn start(device: &Device, base: &Matrix, progress: impl Fn(usize)) -> Result<Self> {
        let rows = base.rows().len();
        let element = base.element();
        let row_bytes = base.width() * base.element().bytes();
        ensure!(rows > 0, "there are no rows to search");
        ensure!(rows <= u32::MAX as usize, "there are {rows} rows, and search takes {} at most", u32::MAX);
        let widest = Self::widest_row(device);
        ensure!(row_bytes <= widest, "a row has {row_bytes} bytes, and search takes {widest} at most on {device}");
        let width = row_bytes.div_ceil(CHUNK);
        let mut chunks = device.zeroed(rows * width).with_context(|| format!("{rows} rows do not fit on {device}"))?;
        let mut rest = base.rows();
        let mut piece = Vec::new();
        let mut done = 0;
        while done < rows {
            piece.clear();
            rest.by_ref().take(PIECE / width).for_each(|row| pad(row, &mut piece));
            chunks.write_at(done * width, &piece)?;
            done += piece.len() / width;
            progress(piece.len() / width);
        }

        let needed = chunks.len() * CHUNK + (rows * size_of::<u32>()).next_multiple_of(CHUNK);
        let service = if element == Element::U8 && width <= INLINE && needed <= device.spare_on_chip::<Index>() {
            let index = device.start_with::<Index>(Options::new().spare_on_chip(needed))?;
            index.load(&chunks, rows as u32)?;
            Service::OneBlock(index)
        } else {
            Service::WholeChip(WholeChip::start(device, chunks, width, element)?)
        };
        Ok(Self { service, element, rows, row_bytes, query: Vec::new(), found: Vec::new() })
    }

    /// The `k` rows nearest to a row's bytes, or all if there are fewer. Ties go to the lower row.
    pub fn nearest(&mut self, query: &[u8], k: usize) -> Result<&[Neighbour]> {
        ensure!(query.len() == self.row_bytes, "the query has {} bytes and a row has {}", query.len(), self.row_bytes);
        self.query.clear();
        pad(query, &mut self.query);
        self.found.clear();
        let mut from = 0;
        while let wanted @ 1.. = (k.min(self.rows) - self.found.len()).min(PAGE) {
            let keys = match &mut self.service {
                Service::OneBlock(index) => index.nearest(from, wanted as u32, &self.query)?,
                Service::WholeChip(chip) => chip.nearest(from, wanted, &self.query)?,
            };
            let distance =
                |bits| if self.element == Element::U8 { f64::from(bits) } else { f32::from_bits(bits).into() };
            let neighbour = |&key| Neighbour { distance: distance((key >> 32) as u32), row: key as u32 };
            self.found.extend(keys[..wanted].iter().map(neighbour));
            from = keys[wanted - 1] + 1;
        }
        Ok(&self.found)
    }
}

impl WholeChip {
    fn start(device: &Device, chunks: Buffer<U8x16>, width: usize, element: Element) -> Result<Self> {
        let rows = chunks.len() / width;
        let workers = chunks.len().div_ceil(SHARE).min(device.spare_workers()).max(1);
        let each = rows.div_ceil(workers);
        let room = device.spare_on_chip::<Shards>() / CHUNK;
        // The query takes the room of one row.
        let resident = each.min((room / width).saturating_sub(1));
        let tile = tile_rows(width);
        let options = Options::new().workers(workers).spare_on_chip((resident + 1) * width * CHUNK);
        let shards = device.start_with::<Shards>(options)?;
        let found = device.mapped(workers * (1 + PAGE))?.into_cells()?;
        let long_query = device.zeroed(width)?;
        let heads = vec![0; workers];
        let tiles = each.div_ceil(tile) as u32;
        let [rows, width, each, resident, tile] = [rows, width, each, resident, tile].map(|number| number as u32);
        shards.load(&chunks, Shape { rows, width, each, resident, tile, floats: (element == Element::F32).into() })?;
        Ok(Self { shards, chunks, long_query, tiles, found, heads, candidates: Vec::new() })
    }

    /// The least `k` keys from `from` on, in order.
    fn nearest(&mut self, from: u64, k: usize, query: &[U8x16]) -> Result<[u64; PAGE]> {
        let page = Page { from, k: k as u32, tiles: self.tiles };
        if query.len() <= INLINE {
            self.shards.nearest(&self.chunks, &self.found, page, query)?;
        } else {
            self.long_query.write(query)?;
            self.shards.nearest_long(&self.chunks, &self.found, page, &self.long_query)?;
        }
        // Only the workers with the `k` least heads can have any of the `k` least keys, so few lists are read.
        self.found.read_at(0, &mut self.heads)?;
        let Self { found, heads, candidates, .. } = self;
        candidates.clone_from(heads);
        candidates.resize(heads.len().max(k), u64::MAX);
        // No wanted key is above the `k`th least head. `u64::MAX` stands for no key.
        let bound = (*candidates.select_nth_unstable(k - 1).1).min(u64::MAX - 1);
        candidates.truncate(k);
        let mut lists = [[u64::MAX; PAGE]; PAGE];
        for ((worker, _), list) in heads.iter().enumerate().filter(|(_, head)| **head <= bound).zip(&mut lists) {
            found.read_at(heads.len() + worker * PAGE + 1, &mut list[..k - 1])?;
        }
        candidates.extend(lists[..k].iter().flat_map(|list| list.iter().take_while(|&&key| key <= bound)));
        candidates.sort_unstable();
        let mut least = [u64::MAX; PAGE];
        least[..k].copy_from_slice(&candidates[..k]);
        Ok(least)
    }
}

/// Adds a row's chunks. Zeros pad the last, and add nothing to a distance.
fn pad(row: &[u8], chunks: &mut Vec<U8x16>) {
    let start = chunks.len();
    chunks.resize(start + row.len().div_ceil(CHUNK), U8x16::default());
    bytemuck::cast_slice_mut(&mut chunks[start..])[..row.len()].copy_from_slice(row);
}
