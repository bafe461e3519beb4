//! Turns a simulated lane's panic into the fault record that a GPU would write.

use core::cell::Cell;
use std::string::{String, ToString};
use std::{boxed::Box, panic, sync::Once, thread_local};

use super::state::{current, in_lane};

thread_local! {
    static LOCATION: Cell<(String, u32)> = Cell::default();
}

/// Only a hook learns where a panic happened. This one passes on every panic but a lane's.
pub fn install_hook() {
    static ONCE: Once = Once::new();
    ONCE.call_once(|| {
        let previous = panic::take_hook();
        panic::set_hook(Box::new(move |info| match info.location() {
            Some(at) if cfg!(panic = "unwind") && in_lane() => {
                LOCATION.set((at.file().to_string(), at.line()));
            }
            _ => previous(info),
        }));
    });
}

/// Runs a lane, and raises a fault if it panics.
pub fn report(lane: impl FnOnce()) {
    if let Err(payload) = panic::catch_unwind(panic::AssertUnwindSafe(lane)) {
        let formatted = payload.downcast_ref::<String>().map(String::as_str);
        let message = formatted.or(payload.downcast_ref::<&str>().copied()).unwrap_or_default();
        let (file, line) = LOCATION.take();
        current().raise(&file, line, message);
    }
}
