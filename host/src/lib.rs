//! Start services that stay resident on a GPU, and call them.
//!
//! ```
//! # use dwell_gpu::{Block, State};
//! #[derive(State)]
//! pub struct Counter {
//!     total: u64,
//! }
//!
//! #[dwell_gpu::service(lanes = 32)]
//! impl Counter {
//!     fn init(_: &mut Block) -> Self {
//!         Self { total: 0 }
//!     }
//!
//!     pub fn add(&mut self, amount: u64) -> u64 {
//!         self.total += amount;
//!         self.total
//!     }
//! }
//!
//! # fn main() -> dwell::Result<()> {
//! let counter = dwell::Device::simulator()?.start::<Counter>()?;
//! counter.add(2)?;
//! assert_eq!(counter.add(3)?, 5);
//! # Ok(()) }
//! ```
//!
//! To run on a GPU, a service lives in a `no_std` library whose `build.rs` calls `dwell_builder::build`.
#![warn(clippy::missing_errors_doc, clippy::missing_panics_doc)]

#[cfg(not(all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64"))))]
compile_error!("dwell needs Linux on x86-64 or AArch64");

/// The hidden lines with which an example starts `counter`, a client of the service that [`Handle`]'s documentation shows.
macro_rules! start_counter {
    () => {
        r#"# mod service { include!(concat!(env!("CARGO_MANIFEST_DIR"), "/doc/counter.rs")); }
# let device = dwell::Device::simulator()?;
# let counter = device.start::<service::Counter>()?;"#
    };
}

// Imports point only to the layers that `xtask/src/layers.rs` lists before a module's own.
mod backend;
mod buffer;
mod cells;
mod client;
mod device;
mod driver;
mod endpoint;
mod error;
mod exit;
mod exported;
mod fork;
mod gpus;
mod interner;
mod kernel;
mod log;
mod mailbox;
mod memory;
mod module;
mod mutex;
mod options;
mod service;
mod sharing;
mod untyped;
mod wait;

pub use buffer::Buffer;
pub use cells::Cells;
pub use client::{
    AsyncStream, Client, Event, Handle, Overflow, Receiver, Request, Stream, Ticket, TrySubmitError, attach,
};
pub use device::Device;
pub use error::{Error, Panic, Result};
pub use kernel::{Kernel, Launch};
pub use module::Module;
pub use options::{Options, Profile, Residency, Wait};
pub use service::{MethodTime, Stats};

/// What the C interface and the tests use. It can change in any release.
#[doc(hidden)]
pub mod __private {
    #[cfg(feature = "cuda")]
    pub use crate::backend::cuda::driver_calls_on_this_thread;
    pub use crate::buffer::into_bytes;
    pub use crate::device::ordinal;
    pub use crate::exported::Exported;
    pub use crate::fork::{FORKED, Generation, check as check_not_forked};
    pub use crate::interner::Interner;
    pub use crate::memory::Memory;
    pub use crate::untyped::{
        Patience, Untyped, UntypedCallback, UntypedReceiver, UntypedReply, UntypedStream, UntypedTicket,
    };
    pub use crate::wait::{Watcher, set_watcher};
}
