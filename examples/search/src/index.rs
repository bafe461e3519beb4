//! The service for rows of bytes that fit on one block, which answers with no child.

use dwell_gpu::{Block, OnChip, Slice, State, TopK, U8x16, unrolled};

use crate::{PAGE, key};

/// Rows of bytes, on one block.
#[derive(State)]
pub struct Index {
    /// The rows transposed, so that neighbouring lanes read neighbouring chunks.
    columns: OnChip<U8x16>,
    distances: OnChip<u32>,
    top: TopK<PAGE>,
}

#[dwell_gpu::service(lanes = 768)]
impl Index {
    fn init(block: &mut Block) -> Self {
        Self { columns: OnChip::default(), distances: OnChip::default(), top: TopK::new(block) }
    }

    /// Copies `rows` rows of equal width onto the chip.
    pub fn load(&mut self, block: &mut Block, chunks: Slice<U8x16>, rows: u32) {
        let rows = rows as usize;
        let given = chunks.rows(chunks.len() / rows);
        self.columns = block.alloc(chunks.len(), |i| given[i % rows][i / rows]);
        self.distances = block.alloc(rows, |_| 0);
    }

    /// The least `k` keys from `from` on, in order. `k` is at most [`PAGE`].
    pub fn nearest(&mut self, block: &mut Block, from: u64, k: u32, query: &[U8x16]) -> [u64; PAGE] {
        let Self { columns, distances, top } = self;
        let rows = distances.len();
        let columns = columns.rows(rows);
        block.update(distances, |row, _| {
            query.iter().enumerate().map(|(c, chunk)| chunk.squared_distance(columns[c][row])).sum()
        });
        top.select(block, rows, k as usize, |row| key(distances[row], row, from));
        unrolled(|place| top.get(place))
    }
}
