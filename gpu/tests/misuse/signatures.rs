#![allow(unused)]
use dwell_gpu::{Block, Replied, Reply, Slice, State, service};

#[derive(State)]
struct S;

#[service(lanes = 100)]
impl S {}

#[service(threads = 32)]
impl S {}

#[service]
impl S {}

#[service]
impl S {
    pub fn no_receiver(x: u32) {}
}

#[service]
impl S {
    pub fn generic<T>(&mut self, x: T) {}
}

#[service]
impl S {
    pub fn slice_first(&mut self, xs: &[u32], y: u32) {}
}

#[service]
impl S {
    pub fn out_parameter(&mut self, xs: &mut [u32]) {}
}

#[service]
impl S {
    pub fn early_with_buffer(&mut self, block: &mut Block, xs: Slice<u32>, reply: Reply<u32>) -> Replied {
        reply.send(block, 0)
    }
}

#[service]
impl S {
    pub fn early_without_proof(&mut self, block: &mut Block, reply: Reply<u32>) {}
}

#[service]
impl S {
    pub fn lane_with_block(&self, block: &mut Block) {}
}

#[service]
impl S {
    pub async fn flow_with_self(&mut self) {}
}

#[service(workers = 1)]
impl S {
    #[child]
    fn uncombined(block: &mut Block, part: dwell_gpu::Part) -> u32 {
        0
    }
}

#[service]
impl S {
    pub fn handler_with_callback(&mut self, host: dwell_gpu::Callback<u32, u32>) {}
}

#[service]
impl S {
    pub async fn flow_with_exclusive_buffer(flow: dwell_gpu::Flow<'_, Self>, out: dwell_gpu::SliceMut<'_, u32>) {}
}

#[service(workers = 1)]
impl S {
    #[keyed]
    pub fn no_key(&mut self, x: u32) {}
}

#[service]
impl S {
    pub async fn flow_borrows_its_packet(flow: dwell_gpu::Flow<'_, Self>, xs: &[u32]) {}
}

#[service(flows = 33)]
impl S {}

#[service(workers = 513)]
impl S {}

#[service(lanes = 80, workers = 1)]
impl S {
    #[keyed]
    pub fn no_further_error(&mut self, _: u64) {}
}

fn main() {}
