//! The Rust side of each twin, written as a user would from the manual. Each times its work on the device's clock.

// It was written for the first release, as a crate of its own, and shows that such a program is fast without a change.
#[allow(unused_attributes, missing_docs)]
#[rustfmt::skip]
pub mod decoder;
pub mod histogram;
pub mod idiomatic_decoder;
pub mod matrix_product;
pub mod softmax;
pub mod sort;
pub mod sparse_product;
pub mod stencil;
