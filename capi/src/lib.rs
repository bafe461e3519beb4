//! `libdwell.so`. The comments on its functions become those of `include/dwell.h`.
#![allow(clippy::missing_safety_doc, reason = "the header's first lines give the rule for pointers")]

mod arguments;
mod buffers;
mod calls;
mod controls;
mod devices;
mod events;
mod handles;
mod logs;
mod pointers;
mod replies;
mod services;
mod status;
mod tickets;
