//! The service that keeps its rows itself. A snapshot then has them, and a caller needs no buffer that lasts.

use dwell_gpu::{Block, Flow, Kept, Parent, Part, SharedBuffer, Slice, State, U8x16};

use crate::PAGE;
use crate::shards::{Page, Shape, Shards, tile_rows};

/// Any rows, in device memory. It needs as many spare bytes on chip as a row has.
#[derive(State)]
pub struct Collection {
    chunks: SharedBuffer<U8x16>,
    shards: Shards,
}

#[dwell_gpu::service(lanes = 512, workers = all, flows = 1)]
impl Collection {
    fn init(block: &mut Block) -> Self {
        Self { chunks: block.shared_buffer(), shards: Shards::empty(block) }
    }

    /// Takes `rows` rows of equal width, once. A chunk is four `f32`s if `floats` is 1, and sixteen bytes if that is 0.
    pub fn load(&mut self, block: &mut Block, chunks: Kept<U8x16>, rows: u32, floats: u32) {
        assert!(self.chunks.is_empty(), "the collection has its rows already");
        let width = chunks.len() / rows as usize;
        let each = rows.div_ceil(block.workers() as u32);
        let tile = tile_rows(width) as u32;
        self.shards.shape = Shape { rows, width: width as u32, each, resident: 0, tile, floats };
        self.chunks.replace(block, chunks);
    }

    #[child]
    fn scan(&mut self, block: &mut Block, part: Part, query: Slice<U8x16>, shape: Shape, page: Page) {
        let chunks = self.chunks.read();
        if self.shards.shape.rows == 0 {
            self.shards.take_rows(block, chunks, shape);
        }
        self.shards.search_tile(block, part, chunks, query, page);
    }

    /// The least key from `from` on, among the `k` that each worker has found.
    #[child(min)]
    fn least(&mut self, _: &mut Block, _: Part, from: u64, k: u32) -> u64 {
        (0..k as usize).map(|place| self.shards.top.get(place)).find(|&key| key >= from).unwrap_or(u64::MAX)
    }

    /// The least `k` keys from `from` on, in order. `k` is at most [`PAGE`].
    pub async fn nearest(flow: Flow<'_, Self>, mut from: u64, k: u32, query: Slice<'_, U8x16>) -> [u64; PAGE] {
        let shape = flow.with(|collection| collection.shards.shape).await;
        let page = Page { from, k, tiles: shape.each.div_ceil(shape.tile) };
        flow.run(Self::child().scan(query, shape, page).blocks(page.tiles as usize * flow.workers())).await;
        let mut keys = [u64::MAX; PAGE];
        for key in &mut keys[..k as usize] {
            *key = flow.run(Self::child().least(from, k)).await;
            from = key.saturating_add(1);
        }
        keys
    }
}
