use dwell_gpu::{Block, OnChip};

fn barrier_in_a_lanes_branch(block: &mut Block) {
    block.for_each(64, (), |i, ()| {
        if i == 0 {
            block.now();
        }
    });
}

fn plain_read_while_lanes_write(block: &mut Block, mut table: OnChip<u32, 64>) {
    block.update(&mut table, |i, _| table.get(63 - i));
}

fn lanes_number_escapes(block: &mut Block) {
    let mut number = 0;
    block.each_lane((), |lane, ()| number = lane.index());
}

fn main() {}
