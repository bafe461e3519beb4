//! Compiles the library for the GPU.

fn main() {
    dwell_builder::build();
}
