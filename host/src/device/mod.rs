//! [`Device`], from which a program gets everything else.

mod buffers;
mod code;
mod open;

pub use self::open::{Device, ordinal};
