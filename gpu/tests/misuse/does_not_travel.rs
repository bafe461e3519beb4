#![allow(unused)]
use dwell_gpu::{Block, Replied, Slice, info};

fn a_line_shows_text(name: &str) {
    info!("{name}");
}

fn a_line_lacks_an_argument() {
    info!("{} of {}", 1);
}

fn a_lines_width_is_not_a_literal(width: usize) {
    info!("{:width$}", 1);
}

fn a_read_only_buffer_is_written(block: &mut Block, mut input: Slice<u32>) {
    block.for_each(1, &mut input, |_, _| ());
}

fn a_reply_is_claimed_and_not_sent() -> Replied {
    Replied(core::marker::PhantomData)
}

#[derive(dwell_gpu::State)]
struct S;

#[dwell_gpu::service(workers = 1)]
impl S {
    fn init(_: &mut Block) -> Self {
        Self
    }

    pub fn text_as_an_error(&mut self) -> Result<u32, &'static str> {
        Ok(0)
    }

    #[child]
    fn takes_an_address_on_chip(_: &mut Block, _: dwell_gpu::Part, value: &'static u32) {}
}

fn main() {}
