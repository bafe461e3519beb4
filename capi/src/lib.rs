//! `libdwell.so`. The comments on its functions become those of `include/dwell.h`.
#![allow(clippy::missing_safety_doc, reason = "the header's first lines give the rule for pointers")]

mod buffers;
mod calls;
mod devices;
mod handles;
mod pointers;
mod services;
mod status;
