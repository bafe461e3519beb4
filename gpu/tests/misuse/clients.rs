#![allow(unused)]
use dwell_gpu::__private::Transport;
use dwell_gpu::{Block, Kept, Slice, SliceMut, State, service};

#[derive(State)]
struct S;

#[service]
impl S {
    fn init(_: &mut Block) -> Self {
        Self
    }

    pub fn copy(&mut self, from: Slice<u32>, to: SliceMut<u32>) {}

    pub fn keep(&mut self, buffer: Kept<u32>) {}
}

fn one_buffer_is_read_and_written<T: Transport<Service = S>>(client: SClient<T>, mut buffer: T::Buffer<u32>) {
    client.copy(&buffer, &mut buffer);
}

fn a_buffer_is_used_after_it_was_given<T: Transport<Service = S>>(client: SClient<T>, buffer: T::Buffer<u32>) {
    client.keep(buffer);
    client.keep(buffer);
}

fn shared_cells_are_read_plainly<T: Transport<Service = S>>(client: SClient<T>, cells: T::Cells<u32>, mut to: T::Buffer<u32>) {
    client.copy(&cells, &mut to);
}

#[derive(State)]
struct Other;

fn a_client_wraps_another_services_handle<T: Transport<Service = Other>>(client: SClient<T>, buffer: T::Buffer<u32>) {
    client.keep(buffer);
}

fn main() {}
