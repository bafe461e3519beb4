//! The service for any rows. Each worker has a run of them: the first on chip, the rest in device memory.

use core::iter::zip;
use core::ops::Range;

use bytemuck::{Pod, Zeroable};
use dwell_gpu::{Block, Cells, F32x4, Flow, Inline, Lane, OnChip, Parent, Part, Rows, Slice, State, TopK, U8x16};
use dwell_gpu::{PerLane, WARP, Warp, unhoisted, unrolled};

use crate::{PAGE, key};

/// The most rows in a logical block.
const TILE: usize = 2048;
/// The most chunks in one.
const TILE_CHUNKS: usize = 1 << 17;
/// Loads that a lane keeps in flight.
const DEPTH: usize = 7;
/// The chunks in a cache line.
const LINE: usize = 8;

/// How many rows of `width` chunks make a logical block.
pub fn tile_rows(width: usize) -> usize {
    (TILE_CHUNKS / width).min(TILE)
}

/// How the rows are laid out.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Shape {
    /// The rows in all.
    pub rows: u32,
    /// Chunks in a row.
    pub width: u32,
    /// The rows of each worker, and how many of those are on chip.
    pub each: u32,
    pub resident: u32,
    /// The rows in a logical block, as [`tile_rows`] gives them.
    pub tile: u32,
    /// Whether a chunk is four `f32`s rather than sixteen bytes.
    pub floats: u32,
}

/// What a request wants: the least `k` keys from `from` on. `k` is at most [`PAGE`].
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Page {
    pub from: u64,
    pub k: u32,
    /// The logical blocks that each worker's rows make.
    pub tiles: u32,
}

#[derive(State)]
pub struct Shards {
    pub(crate) shape: Shape,
    resident: OnChip<U8x16>,
    query: OnChip<U8x16>,
    distances: OnChip<u32, TILE>,
    pub(crate) top: TopK<PAGE>,
    /// The least keys of this request's earlier tiles.
    earlier: OnChip<u64, PAGE>,
}

/// Distances as their bits, which order as they do.
trait Metric {
    fn between(a: U8x16, b: U8x16) -> u32;
    fn add(a: u32, b: u32) -> u32;
}

impl Metric for u8 {
    fn between(a: U8x16, b: U8x16) -> u32 {
        a.squared_distance(b)
    }

    fn add(a: u32, b: u32) -> u32 {
        a + b
    }
}

impl Metric for f32 {
    fn between(a: U8x16, b: U8x16) -> u32 {
        F32x4::squared_distance(bytemuck::cast(a), bytemuck::cast(b)).to_bits()
    }

    fn add(a: u32, b: u32) -> u32 {
        (f32::from_bits(a) + f32::from_bits(b)).to_bits()
    }
}

/// The chunks of the query that one lane holds in registers, while it compares them with those of many rows.
type Segment = [U8x16; DEPTH];

/// The run of every row that one segment of the query is compared with.
#[derive(Clone, Copy)]
struct Columns {
    /// The run's first chunk.
    start: u32,
    /// Chunks in a row.
    width: u32,
    /// `1 << levels` neighbouring lanes share a row, so that they read whole cache lines.
    levels: u32,
}

impl Columns {
    /// Which of its row's lanes this is.
    fn sharer(self, lane: Lane) -> u32 {
        lane.in_warp() as u32 % (1 << self.levels)
    }

    /// A lane's chunks of a row. Past the end they are zeros, which add nothing to a distance.
    fn of(self, row: &[U8x16], lane: Lane) -> Segment {
        let own = row.get((self.start + self.sharer(lane)) as usize..).unwrap_or_default();
        unrolled(|i| own.get(i * LINE).copied().unwrap_or_default())
    }
}

/// Adds these columns' part to this warp's share of the distances at `places`, which are those of the first `rows`.
#[inline(always)]
fn measure<M: Metric>(
    warp: &mut Warp<&mut OnChip<u32, TILE>>,
    columns: Columns,
    query: &PerLane<Segment>,
    rows: &[U8x16],
    places: Range<u32>,
) {
    let Columns { start, width, levels } = columns;
    let rows = Rows::new(rows, width);
    let count = places.len() as u32;
    for batch in warp.stride((count << levels).div_ceil(WARP as u32) as usize) {
        let row = |lane: Lane| (batch * WARP + lane.in_warp()) as u32 >> levels;
        // In a step of their own, the loads all start before the first is needed.
        let loaded = warp.each_lane(|lane, _| columns.of(&rows[row(lane).min(count - 1)], lane));
        let mut sums = warp
            .each_lane(|lane, _| zip(loaded.get(lane), query.get(lane)).map(|(a, b)| M::between(a, b)).fold(0, M::add));
        for level in 0..LINE.ilog2() {
            let others = warp.shuffle(&sums, |lane| lane.in_warp() ^ (1 << level));
            sums = warp.each_lane(|lane, _| M::add(sums.get(lane), if level < levels { others.get(lane) } else { 0 }));
        }
        warp.each_lane(|lane, distances| {
            if columns.sharer(lane) == 0 && row(lane) < count {
                let distance = &distances[places.start + row(lane)];
                distance.set(M::add(if start == 0 { 0 } else { distance.get() }, sums.get(lane)));
            }
        });
    }
}

impl Shards {
    #[inline(always)]
    pub(crate) fn empty(block: &mut Block) -> Self {
        let distances = block.on_chip(|_| 0);
        let top = TopK::new(block);
        let earlier = block.on_chip(|_| 0);
        Self { shape: Shape::zeroed(), resident: OnChip::default(), query: OnChip::default(), distances, top, earlier }
    }

    /// This worker's first row, and how many it has.
    fn own(&self, block: &Block) -> (usize, u32) {
        let first = (block.worker().unwrap_or_default() * self.shape.each as usize).min(self.shape.rows as usize);
        (first, self.shape.each.min(self.shape.rows - first as u32))
    }

    /// Copies this worker's first rows onto the chip, and makes room for a query.
    #[inline(always)]
    pub(crate) fn take_rows(&mut self, block: &mut Block, chunks: Slice<U8x16>, shape: Shape) {
        self.shape = shape;
        let (first, rows) = self.own(block);
        let width = shape.width as usize;
        self.resident = block.alloc(rows.min(shape.resident) as usize * width, |i| chunks[first * width + i]);
        self.query = block.alloc(width, |_| U8x16::zeroed());
    }

    /// Measures some of the worker's rows, which start at the row `first`.
    fn measure_tile<M: Metric>(&mut self, block: &mut Block, chunks: Slice<U8x16>, first: usize, tile: Range<usize>) {
        let Self { shape, resident, query, distances, .. } = self;
        let split = (shape.resident as usize).saturating_sub(tile.start).min(tile.len());
        let near = &resident[resident.len().min(tile.start * query.len())..];
        let far = &chunks[(first + tile.start + split) * query.len()..];
        let width = query.len() as u32;
        let levels = width.min(LINE as u32).next_power_of_two().ilog2();
        // Out of plain loops the compiler would move so much that registers spill.
        block.warps(distances, |warp| {
            unhoisted(width.div_ceil((DEPTH * LINE) as u32) as usize, |segment| {
                let columns = Columns { start: (segment * DEPTH * LINE) as u32, width, levels };
                let query = warp.each_lane(|lane, _| columns.of(query, lane));
                // Some warps work on chip while the others wait for device memory.
                unhoisted(2, |turn| {
                    if (warp.index() / 4 + turn) % 2 == 0 {
                        measure::<M>(warp, columns, &query, far, split as u32..tile.len() as u32);
                    } else {
                        measure::<M>(warp, columns, &query, near, 0..split as u32);
                    }
                });
            });
        });
    }

    /// Searches a tile of this worker's rows, and returns whether that was the last. Its least keys are then in `top`.
    #[inline(always)]
    pub(crate) fn search_tile(
        &mut self,
        block: &mut Block,
        part: Part,
        chunks: Slice<U8x16>,
        query: Slice<U8x16>,
        page: Page,
    ) -> bool {
        let tile = if page.tiles == 1 { 0 } else { part.index() as u32 / block.workers() as u32 };
        let (first, rows) = self.own(block);
        let k = page.k as usize;
        if tile == 0 {
            block.update(&mut self.query, |i, _| query[i]);
        }
        let [start, end] = [tile, tile + 1].map(|tile| (tile * self.shape.tile).min(rows) as usize);
        match self.shape.floats {
            0 => self.measure_tile::<u8>(block, chunks, first, start..end),
            _ => self.measure_tile::<f32>(block, chunks, first, start..end),
        }

        let Self { distances, top, earlier, .. } = self;
        let count = end - start;
        let key = |i| if i < count { key(distances[i], first + start + i, page.from) } else { earlier[i - count] };
        top.select(block, count + if tile == 0 { 0 } else { k }, k, key);
        if tile + 1 < page.tiles {
            block.update(earlier, |place, _| top.get(place));
        }
        tile + 1 >= page.tiles
    }
}

#[dwell_gpu::service(lanes = 512, workers = all, flows = 1)]
impl Shards {
    fn init(block: &mut Block) -> Self {
        Self::empty(block)
    }

    #[child]
    fn take(&mut self, block: &mut Block, _: Part, chunks: Slice<U8x16>, shape: Shape) {
        self.take_rows(block, chunks, shape);
    }

    /// Has each worker copy its first rows onto the chip.
    pub async fn load(flow: Flow<'_, Self>, chunks: Slice<'_, U8x16>, shape: Shape) {
        flow.run(Self::child().take(chunks, shape)).await;
    }

    /// Searches a tile of this worker's rows. After the last, it writes its least keys to its part of `found`.
    #[child]
    fn scan(
        &mut self,
        block: &mut Block,
        part: Part,
        chunks: Slice<U8x16>,
        query: Slice<U8x16>,
        found: Cells<u64>,
        page: Page,
    ) {
        if self.search_tile(block, part, chunks, query, page) {
            let worker = block.worker().unwrap_or_default();
            let workers = block.workers();
            block.for_each(page.k as usize, (), |place, ()| {
                found.set(if place == 0 { worker } else { workers + worker * PAGE + place }, self.top.get(place));
            });
        }
    }

    /// Puts each worker's least key at the start of `found`, and after those its others, in a [`PAGE`] each. One request may run at a time.
    pub async fn nearest(
        flow: Flow<'_, Self>,
        chunks: Slice<'_, U8x16>,
        found: Cells<'_, u64>,
        page: Page,
        query: Inline<'_, U8x16>,
    ) {
        flow.run(Self::child().scan(chunks, query, found, page).blocks(page.tiles as usize * flow.workers())).await;
    }

    /// As `nearest`, for a query that is too long for a packet.
    pub async fn nearest_long(
        flow: Flow<'_, Self>,
        chunks: Slice<'_, U8x16>,
        found: Cells<'_, u64>,
        page: Page,
        query: Slice<'_, U8x16>,
    ) {
        Self::nearest(flow, chunks, found, page, query).await;
    }
}
