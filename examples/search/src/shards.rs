//! The service for any rows. Each worker has a run of them: the first on chip, the rest in device memory.

use core::array::from_fn;
use core::ops::Range;

use bytemuck::{Pod, Zeroable};
use dwell_gpu::{Block, Cells, F32x4, Flow, Inline, Lane, OnChip, Parent, Part, Slice, State, TopK, U8x16, WARP, Warp};

use crate::{PAGE, key};

const LANES: usize = 512;
/// The most rows in a logical block.
pub const TILE: usize = 2048;
/// Loads that a lane keeps in flight.
const DEPTH: usize = 7;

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
    /// The rows in a logical block, up to [`TILE`].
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
    shape: Shape,
    resident: OnChip<U8x16>,
    query: OnChip<U8x16>,
    distances: OnChip<u32, TILE>,
    top: TopK<PAGE>,
    /// The least keys of this request's earlier tiles.
    earlier: OnChip<u64, PAGE>,
}

/// Distances as their bits, which order as they do.
trait Metric {
    fn between(a: U8x16, b: U8x16) -> u32;
    fn add(a: u32, b: u32) -> u32;
}

impl Metric for u8 {
    #[inline(always)]
    fn between(a: U8x16, b: U8x16) -> u32 {
        a.squared_distance(b)
    }

    #[inline(always)]
    fn add(a: u32, b: u32) -> u32 {
        a + b
    }
}

impl Metric for f32 {
    #[inline(always)]
    fn between(a: U8x16, b: U8x16) -> u32 {
        F32x4::squared_distance(bytemuck::cast(a), bytemuck::cast(b)).to_bits()
    }

    #[inline(always)]
    fn add(a: u32, b: u32) -> u32 {
        (f32::from_bits(a) + f32::from_bits(b)).to_bits()
    }
}

/// Sets this warp's share of the distances at `places` to those of the rows that `chunk` reads, from its chunk 0 on.
///
/// Up to eight neighbouring lanes share a row, so they read whole cache lines.
#[inline(always)]
fn measure<M: Metric>(
    warp: &mut Warp<&mut OnChip<u32, TILE>>,
    query: &OnChip<U8x16>,
    places: Range<u32>,
    chunk: impl Fn(u32) -> U8x16 + Sync,
) {
    let width = query.len() as u32;
    let rows = places.len() as u32;
    let levels = width.next_power_of_two().ilog2().min(3);
    let mut done = 0;
    let group = 1 << levels;
    let at_once = WARP as u32 >> levels;
    while done < width {
        let column = |lane: Lane, i: usize| done + (lane.index() as u32 & (group - 1)) + i as u32 * group;
        let mut first = warp.index() as u32 * at_once;
        while first < rows {
            let row = |lane: Lane| first + (lane.in_warp() as u32 >> levels);
            // In a step of their own, the loads all start before the first is needed.
            let loaded = warp.each_lane(|lane, _| {
                let start = row(lane).min(rows - 1) * width;
                from_fn::<_, DEPTH, _>(|i| chunk((start + column(lane, i)).min(start + width - 1)))
            });
            let mut sums = warp.each_lane(|lane, _| {
                let term = |i| {
                    let at = column(lane, i);
                    let loaded = loaded.get(lane)[i];
                    M::between(loaded, query.get(at.min(width - 1) as usize)) & u32::from(at < width).wrapping_neg()
                };
                from_fn::<_, DEPTH, _>(term).into_iter().fold(0, M::add)
            });
            for level in 0..3 {
                let others = warp.shuffle(&sums, |lane| lane.in_warp() ^ (1 << level));
                let mask = u32::from(level < levels).wrapping_neg();
                sums = warp.each_lane(|lane, _| M::add(sums.get(lane), others.get(lane) & mask));
            }
            warp.each_lane(|lane, distances| {
                if (column(lane, 0) == done) & (row(lane) < rows) {
                    let place = (places.start + row(lane)) as usize % TILE;
                    distances.set(place, M::add(sums.get(lane), if done == 0 { 0 } else { distances.get(place) }));
                }
            });
            first += (LANES / WARP) as u32 * at_once;
        }
        done += DEPTH as u32 * group;
    }
}

#[dwell_gpu::service(lanes = 512, workers = all, flows = 1)]
impl Shards {
    fn init(block: &mut Block) -> Self {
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

    #[child]
    fn take(&mut self, block: &mut Block, _: Part, chunks: Slice<U8x16>, shape: Shape) {
        self.shape = shape;
        let (first, rows) = self.own(block);
        let width = shape.width as usize;
        self.resident = block.alloc(rows.min(shape.resident) as usize * width, |i| chunks.get(first * width + i));
        self.query = block.alloc(width, |_| U8x16::zeroed());
    }

    /// Has each worker copy its first rows onto the chip.
    pub async fn load(flow: Flow<'_, Self>, chunks: Slice<'_, U8x16>, shape: Shape) {
        flow.run(Self::child().take(chunks, shape)).await;
    }

    /// Measures the worker's rows from `start` to `end`.
    fn measure_tile<M: Metric>(
        &mut self,
        block: &mut Block,
        chunks: Slice<U8x16>,
        first: usize,
        [start, end]: [u32; 2],
    ) {
        let Self { shape, resident, query, distances, .. } = self;
        let split = shape.resident.max(start).min(end);
        let far = (first + split as usize) * shape.width as usize;
        block.warps(distances, |warp| {
            // Some warps work on chip while the others wait for device memory.
            for turn in 0..2 {
                if (warp.index() / 4 + turn) % 2 == 0 {
                    measure::<M>(warp, query, split - start..end - start, |i| chunks.get(far + i as usize));
                } else {
                    measure::<M>(warp, query, 0..split - start, |i| resident.get((start * shape.width + i) as usize));
                }
            }
        });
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
        let tile = if page.tiles == 1 { 0 } else { part.index() as u32 / block.workers() as u32 };
        let (first, rows) = self.own(block);
        let k = page.k as usize;
        if tile == 0 {
            block.update(&mut self.query, |i, _| query.get(i));
        }
        let bounds = [tile, tile + 1].map(|tile| (tile * self.shape.tile).min(rows));
        match self.shape.floats {
            0 => self.measure_tile::<u8>(block, chunks, first, bounds),
            _ => self.measure_tile::<f32>(block, chunks, first, bounds),
        }

        let Self { distances, top, earlier, .. } = self;
        let first = first + bounds[0] as usize;
        let count = (bounds[1] - bounds[0]) as usize;
        let key =
            |i: usize| if i < count { key(distances.get(i), first + i, page.from) } else { earlier.get(i - count) };
        top.select(block, count + if tile == 0 { 0 } else { k }, k, key);
        if tile + 1 < page.tiles {
            block.update(earlier, |place, _| top.get(place));
        } else {
            let worker = block.worker().unwrap_or_default();
            let workers = block.workers();
            block.for_each(k, (), |place, ()| {
                found.set(if place == 0 { worker } else { workers + worker * PAGE + place }, top.get(place));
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
