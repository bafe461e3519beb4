#![allow(unused)]
use dwell_gpu::{Block, Cells, Flow, OnChip, Replied, Reply, Running, Service, Slice, SliceMut};

fn a_view_leaves_its_collective(block: &mut Block, table: &mut OnChip<u32, 4>, keep: &(dyn Fn(Cells<'static, u32>) + Sync)) {
    block.for_each(4, table, |_, cells| keep(cells));
}

fn a_buffer_outlives_its_request(buffer: Slice<'_, u32>) -> Slice<'static, u32> {
    buffer
}

fn a_child_outlives_its_flow(child: Running<'_, u32>) -> Running<'static, u32> {
    child
}

fn one_array_is_two_targets(block: &mut Block, mut out: SliceMut<u32>) {
    block.for_each(4, (&mut out, &mut out), |_, _| ());
}

fn two_replies(block: &mut Block, reply: Reply<u32>) -> Replied {
    let _ = reply.send(block, 1);
    reply.send(block, 2)
}

fn main() {}
